// The primitives in `at::vec`, compiled once for each instruction set.
#pragma once

#include "derivgen_primitives.h"

#include <ATen/cpu/vec/vec.h>

namespace DERIVGEN_NAMESPACE::fusion {
namespace {

template <class Vector>
Vector log_add_exp(const Vector& a, const Vector& b) {
  const Vector sum = at::vec::maximum(a, b) + (a - b).abs().neg().exp().log1p();
  const Vector infinity(std::numeric_limits<typename Vector::value_type>::infinity());
  return Vector::blendv(sum, a, (a == b) & (a.abs() == infinity));  // Or `a - b` is NaN.
}

template <class T>
void apply(Primitive primitive, T* result, const T* first, const T* second, const T* third,
           int64_t length) {
  using Vector = at::vec::Vectorized<T>;
  constexpr int64_t width = Vector::size();
  static_assert(run_multiple % width == 0);
  switch (primitive) {
#define DERIVGEN_CASE(name, value)                                     \
  case Primitive::name:                                                \
    for (int64_t index = 0; index < length; index += width) {          \
      [[maybe_unused]] const Vector a = Vector::loadu(first + index),  \
                                    b = Vector::loadu(second + index), \
                                    c = Vector::loadu(third + index);  \
      Vector(value).store(result + index);                             \
    }                                                                  \
    return;
    DERIVGEN_PRIMITIVES(DERIVGEN_CASE)
#undef DERIVGEN_CASE
  }
}

// Not through `at::vec`, whose conversions put vectors into a `std::tuple`. That is compiled
// for the baseline, and cannot hold them.
template <class From, class To>
void convert(const From* __restrict source, To* __restrict target, int64_t length) {
  for (int64_t start = 0; start < length; start += run_multiple) {
    for (int64_t index = start; index < start + run_multiple; ++index) {
      target[index] = source[index];
    }
  }
}

#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
void convert(const c10::Half* source, float* target, int64_t length) {
  for (int64_t index = 0; index < length; index += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + index));
    _mm256_storeu_ps(target + index, _mm256_cvtph_ps(halves));
  }
}

void convert(const float* source, c10::Half* target, int64_t length) {
  for (int64_t index = 0; index < length; index += 8) {
    const __m128i halves =
        _mm256_cvtps_ph(_mm256_loadu_ps(source + index), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target + index), halves);
  }
}
#endif

void widen(bool is_bfloat16, const void* source, float* target, int64_t length) {
  is_bfloat16 ? convert(static_cast<const c10::BFloat16*>(source), target, length)
              : convert(static_cast<const c10::Half*>(source), target, length);
}

void narrow(bool is_bfloat16, const float* source, void* target, int64_t length) {
  is_bfloat16 ? convert(source, static_cast<c10::BFloat16*>(target), length)
              : convert(source, static_cast<c10::Half*>(target), length);
}

constexpr InstructionSet instruction_set{apply<float>, apply<double>, widen, narrow};

}  // namespace
}  // namespace DERIVGEN_NAMESPACE::fusion
