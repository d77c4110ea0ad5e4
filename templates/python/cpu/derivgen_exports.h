// What a library of kernels shows to Python.
#pragma once

#include "derivgen_loop.h"

#if !DERIVGEN_HAS_KERNELS
#error "the kernels need g++, clang or clang-cl: name one in CXX"
#endif

#ifdef _WIN32
#define DERIVGEN_EXPORT extern "C" __declspec(dllexport)
#else
#define DERIVGEN_EXPORT extern "C" __attribute__((visibility("default")))
#endif

// A library for one kind of call has one instruction set, and one type. Nothing else is compiled.
#ifdef DERIVGEN_ONLY_BITS
#if DERIVGEN_IS_DOUBLE && DERIVGEN_ONLY_BITS == 128
#define DERIVGEN_ROW(name) {nullptr, baseline_double::name}
#elif DERIVGEN_IS_DOUBLE
#define DERIVGEN_ROW(name) {nullptr, avx2_double::name}
#elif DERIVGEN_ONLY_BITS == 128
#define DERIVGEN_ROW(name) {baseline_float::name}
#elif DERIVGEN_ONLY_BITS == 256
#define DERIVGEN_ROW(name) {avx2_float::name, nullptr, avx2_plain::name}
#elif DERIVGEN_HAS_BFLOAT16
#define DERIVGEN_ROW(name) {avx512_float::name, nullptr, nullptr, avx512_bfloat16::name}
#else
#define DERIVGEN_ROW(name) {avx512_float::name, nullptr, avx512_plain::name}
#endif
#undef DERIVGEN_VARIANTS
#undef DERIVGEN_FEW_VARIANTS
#define DERIVGEN_VARIANTS(name) {DERIVGEN_ROW(name), DERIVGEN_ROW(name), DERIVGEN_ROW(name)}
#define DERIVGEN_FEW_VARIANTS DERIVGEN_VARIANTS
#endif

namespace DERIVGEN_NAMESPACE::fusion {

struct Table {
  Variants<Kernel> variants;
};

}  // namespace DERIVGEN_NAMESPACE::fusion
