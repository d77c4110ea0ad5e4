// Compiles the header DERIVGEN_LOOPS for each instruction set, on `float` and on `double`.
// The file that includes this one needs no compiler flags of its own.
#include "derivgen_config.h"

#if !DERIVGEN_HAS_KERNELS
#include "derivgen_host.h"
#else

// A formula's `a * b + c` rounds twice, as ATen's does, and so gives the same bits in every
// pass that computes it.
#ifdef __clang__
#pragma clang fp contract(off)
#else
#pragma GCC optimize("fp-contract=off")
#endif

#include "derivgen_host.h"

#include <cmath>
#include <utility>
#ifdef __x86_64__
#include <immintrin.h>
#endif
#ifdef __aarch64__
#include <arm_neon.h>
#endif

#define DERIVGEN_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define DERIVGEN_BEGIN_TARGET(features) \
  DERIVGEN_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define DERIVGEN_END_TARGET DERIVGEN_PRAGMA(clang attribute pop)
#else
#define DERIVGEN_BEGIN_TARGET(features) \
  DERIVGEN_PRAGMA(GCC push_options) DERIVGEN_PRAGMA(GCC target(features))
#define DERIVGEN_END_TARGET DERIVGEN_PRAGMA(GCC pop_options)
#endif

#ifdef __OPTIMIZE__
#define DERIVGEN_INLINE [[gnu::always_inline]] inline
#else
#define DERIVGEN_INLINE inline
#endif
#define DERIVGEN_CALLED [[gnu::noinline]] inline

// A library for one kind of call defines DERIVGEN_FOR_ and ATen's name for the instruction set.
// It then has only the variants that `derivgen_exports.h` asks for.
#if defined(DERIVGEN_FOR_AVX512) && !DERIVGEN_IS_DOUBLE
#define DERIVGEN_ONLY_BITS 512
#elif defined(DERIVGEN_FOR_AVX512) || defined(DERIVGEN_FOR_AVX2)
#define DERIVGEN_ONLY_BITS 256
#elif defined(DERIVGEN_IS_DOUBLE)
#define DERIVGEN_ONLY_BITS 128
#endif

#if !defined(DERIVGEN_ONLY_BITS) || DERIVGEN_ONLY_BITS == 128
#define DERIVGEN_VECTOR_BITS 128
#define DERIVGEN_FLOAT_VARIANT baseline_float
#define DERIVGEN_DOUBLE_VARIANT baseline_double
#include "derivgen_variants.h"
#endif

// The features are those that PyTorch asks of a machine for each.
#if defined(__x86_64__) && (!defined(DERIVGEN_ONLY_BITS) || DERIVGEN_ONLY_BITS == 256)
DERIVGEN_BEGIN_TARGET("avx2,fma,f16c")
#define DERIVGEN_VECTOR_BITS 256
#define DERIVGEN_FLOAT_VARIANT avx2_float
#define DERIVGEN_DOUBLE_VARIANT avx2_double
#define DERIVGEN_PLAIN_VARIANT avx2_plain
#include "derivgen_variants.h"
DERIVGEN_END_TARGET
#endif

#if defined(__x86_64__) && (!defined(DERIVGEN_ONLY_BITS) || DERIVGEN_ONLY_BITS == 512)
DERIVGEN_BEGIN_TARGET("avx512f,avx512bw,avx512vl,avx512dq,fma,f16c")
#define DERIVGEN_VECTOR_BITS 512
#define DERIVGEN_FLOAT_VARIANT avx512_float
#if !defined(DERIVGEN_ONLY_BITS) || !DERIVGEN_HAS_BFLOAT16
#define DERIVGEN_PLAIN_VARIANT avx512_plain
#endif
#if !defined(DERIVGEN_ONLY_BITS) || DERIVGEN_HAS_BFLOAT16
#define DERIVGEN_BFLOAT16_VARIANT avx512_bfloat16
#endif
#include "derivgen_variants.h"
DERIVGEN_END_TARGET
#endif

#endif  // DERIVGEN_HAS_KERNELS
