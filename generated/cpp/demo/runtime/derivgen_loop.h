// A kernel's interface: pointers, sizes, strides and a range of work. It needs nothing of torch's.
#pragma once

#include "derivgen_config.h"

#include <cstddef>
#include <cstdint>

namespace DERIVGEN_NAMESPACE::fusion {

// In the order in which ATen promotes. `none` is an absent tensor's.
enum Dtype : int32_t { none, boolean, int32, int64, float16, bfloat16, float32, float64, other };

struct Buffer {
  char* data;  // Null for an input that reads as zeros, or an output that is not wanted.
  Dtype dtype;
  int32_t element_size;  // In bytes.
  int64_t leading_step;  // From one index of the leading dimensions to the next, in elements.
  int64_t run_step;      // From one run to the next, in bytes.
};

// The leading dimensions of a call may take several runs, if strides keep them apart.
struct Launch {
  const Buffer* buffers;
  const int64_t* integers;
  const double* reals;
  int64_t start, stop, num_runs;
  void* scratch;
  bool is_large;  // Its tensors do not fit in the cache.
};

// False if an index is out of range.
using Kernel = bool (*)(const Launch*);

// Every vector's size in bytes divides this.
inline constexpr int64_t widest_vector = 64;

enum Target { baseline_target, avx2_target, avx512_target, num_targets };

// From ATen's name for the one that it uses, so `ATEN_CPU_CAPABILITY` is honoured.
constexpr Target target_for(const char* capability) {
  const bool is_avx = capability[0] == 'A' && capability[1] == 'V' && capability[2] == 'X';
  return !is_avx ? baseline_target : capability[3] == '2' ? avx2_target : avx512_target;
}

// In a plain call, each vector lies in one piece. Asking that of each takes a quarter of a norm's time.
// `plain_variant` has only float32 ones, and rounds nothing. `bfloat16_variant` may have that type too.
enum Variant { float_variant, double_variant, plain_variant, bfloat16_variant, num_variants };

// `float_variant` serves where a plain one is null.
template <class Function>
using Variants = Function[num_targets][num_variants];

// clang-format off
#if !DERIVGEN_HAS_KERNELS
#define DERIVGEN_VARIANTS(name) {}
#define DERIVGEN_FEW_VARIANTS(name) {}
#elif defined(__x86_64__)
#define DERIVGEN_VARIANTS(name)                             \
  {{baseline_float::name, baseline_double::name},           \
   {avx2_float::name, avx2_double::name, avx2_plain::name}, \
   {avx512_float::name, avx2_double::name, avx512_plain::name, avx512_bfloat16::name}}
// For a kernel that few calls run, and that is not worth the time to compile the rest.
#define DERIVGEN_FEW_VARIANTS(name)               \
  {{baseline_float::name, baseline_double::name}, \
   {avx2_float::name, avx2_double::name},         \
   {avx2_float::name, avx2_double::name}}
#else
#define DERIVGEN_VARIANTS(name) {{baseline_float::name, baseline_double::name}}
#define DERIVGEN_FEW_VARIANTS DERIVGEN_VARIANTS
#endif
// clang-format on

}  // namespace DERIVGEN_NAMESPACE::fusion
