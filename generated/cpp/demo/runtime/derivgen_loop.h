// What a compiled loop and the code that runs it agree on. It needs nothing of torch's.
//
// A loop sees only runs of `float` or `double`. Whatever else a tensor holds, and however it is
// laid out, reaches the loop through a buffer that stays in the cache.
#pragma once

#include "derivgen_config.h"

#include <cstddef>
#include <cstdint>

namespace DERIVGEN_NAMESPACE::fusion {

// One tensor's part of a block.
struct Operand {
  void* data = nullptr;  // Null for an output that is not wanted.
  int64_t row_step = 0;  // In elements.
  // Zero for an input that is the same all along a row. A row is then one vector of copies.
  int64_t column_mask = -1;
  bool adds = false;  // Whether an output is added to what is there.
};

// The type that a value is rounded to, where that is narrower than the loop's own.
enum class Rounding : uint8_t { none, float32, float16, bfloat16, boolean };

// Memory that a later row or block will need, laid out as this block's elements are.
struct Ahead {
  uintptr_t address;  // It may lie past its tensor's end.
  int64_t item_size;
};

struct Block {
  int64_t num_rows, length;
  const Operand* operands;  // The inputs, and then the outputs.
  // These three have an item for each step of the group.
  const double* numbers;
  const Rounding* roundings;
  const bool* is_needed;
  void* scratch;  // Rows in which one pass leaves costly values for a later one.
  const Ahead *ahead = nullptr, *ahead_end = nullptr;
};

// False if an index is out of range.
using Loop = bool (*)(const Block&);

// Every vector's size in bytes divides this.
inline constexpr int64_t widest_vector = 64;

enum Target { baseline_target, avx2_target, avx512_target, num_targets };

// A plain block is of `float`, in rows of whole vectors. It has nothing to round, and no input
// is the same all along a row. Asking that of each vector takes a quarter of a norm's time.
enum Variant { float_variant, double_variant, plain_variant, num_variants };

template <class Function>
using Variants = Function[num_targets][num_variants];

// clang-format off
#if !DERIVGEN_HAS_KERNELS
#define DERIVGEN_VARIANTS(name) {}
#elif defined(__x86_64__)
#define DERIVGEN_VARIANTS(name)                                         \
  {{baseline_float::name, baseline_double::name, baseline_float::name}, \
   {avx2_float::name, avx2_double::name, avx2_plain::name},             \
   {avx512_float::name, avx512_double::name, avx512_plain::name}}
#else
#define DERIVGEN_VARIANTS(name) {{baseline_float::name, baseline_double::name, baseline_float::name}}
#endif
// clang-format on

// Moves runs between a tensor and a loop's buffer.
struct Transfers {
  // Each gives how many of the first elements it has converted.
  int64_t (*widen)(Rounding type, const void* source, void* target, int64_t length);
  int64_t (*narrow)(Rounding type, const void* source, void* target, int64_t length);
  void (*add)(const void* source, double* target, int64_t length);
  double (*sum)(const void* source, int64_t length);
};

extern const Variants<const Transfers*> transfers;

}  // namespace DERIVGEN_NAMESPACE::fusion
