// The 16-bit types, one number at a time, for the totals that a launch adds up.
#pragma once

#include "derivgen_config.h"

#include <bit>
#include <cstdint>

namespace DERIVGEN_NAMESPACE::fusion {

// Drops the last `count` bits, and rounds to the nearest. A tie goes to the even one.
inline uint32_t without_bits(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float x) : bits(x != x ? 0x7fc0 : without_bits(std::bit_cast<uint32_t>(x), 16)) {}
  operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }
};

struct Half {
  uint16_t bits = 0;

  Half() = default;
  explicit Half(float x) {
    const uint32_t own = std::bit_cast<uint32_t>(x), rest = own & 0x7fffffff;
    const float size = std::bit_cast<float>(rest);
    // Adding 0.5 rounds to the spacing of the subnormals.
    bits = (own >> 16 & 0x8000) | (x != x            ? 0x7e00
                                   : size >= 65520   ? 0x7c00
                                   : size < 0x1p-14f ? std::bit_cast<uint32_t>(size + 0.5f) & 0x7ff
                                                     : without_bits(rest - (112 << 23), 13));
  }
  operator float() const {
    const uint32_t rest = bits & 0x7fff, bias = rest >= 0x7c00 ? 224 : 112;
    const float size = rest < 0x400 ? rest * 0x1p-24f : std::bit_cast<float>((rest << 13) + (bias << 23));
    return bits >> 15 ? -size : size;
  }
};

}  // namespace DERIVGEN_NAMESPACE::fusion
