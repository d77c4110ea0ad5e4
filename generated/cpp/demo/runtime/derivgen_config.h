// What every file includes first.
#pragma once

#include "derivgen_namespace.h"

// Spares each file the declarations of every ATen op.
#ifndef AT_PER_OPERATOR_HEADERS
#define AT_PER_OPERATOR_HEADERS
#endif

// The fused loops need GNU vector extensions, which MSVC lacks and clang-cl has. Without the
// loops, the nodes make ATen's calls one by one.
#ifndef DERIVGEN_HAS_KERNELS
#if defined(__GNUC__) || defined(__clang__)
#define DERIVGEN_HAS_KERNELS 1
#else
#define DERIVGEN_HAS_KERNELS 0
#endif
#endif
