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

namespace DERIVGEN_NAMESPACE::fusion {

struct Table {
  Variants<Kernel> variants;
};

// A library that is compiled for one kind of call names its instruction set and its type. What
// the table then leaves out is not compiled.
constexpr Table needed(const Table& all) {
#ifdef DERIVGEN_CAPABILITY
  Table some{};
  const Target target = target_for(DERIVGEN_CAPABILITY);
  for (int variant = 0; variant < num_variants; ++variant) {
    if ((variant == double_variant) == DERIVGEN_IS_DOUBLE) {
      some.variants[target][variant] = all.variants[target][variant];
    }
  }
  return some;
#else
  return all;
#endif
}

}  // namespace DERIVGEN_NAMESPACE::fusion
