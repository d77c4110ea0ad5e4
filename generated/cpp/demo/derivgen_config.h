// What every file includes first.
#pragma once

#include "derivgen_namespace.h"

// Spares each file the declarations of every ATen op.
#ifndef AT_PER_OPERATOR_HEADERS
#define AT_PER_OPERATOR_HEADERS
#endif

#include <torch/version.h>

#if !(TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR >= 13 && TORCH_VERSION_MINOR <= 14)
#ifndef DERIVGEN_ALLOW_ANY_TORCH
#error "These nodes support torch 2.13 and 2.14. Generate them with a derivgen that supports this torch, or define DERIVGEN_ALLOW_ANY_TORCH and run `derivgen verify`."
#endif
#endif
