// What every file includes first.
#pragma once

#include "derivgen_namespace.h"

// Spares each file the declarations of every ATen op.
#ifndef AT_PER_OPERATOR_HEADERS
#define AT_PER_OPERATOR_HEADERS
#endif
