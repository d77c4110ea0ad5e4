// The loops for one instruction set and one type, after all that they call.

// clang-format off
#include "derivgen_vector.h"
#include "derivgen_lanes.h"
#include "derivgen_reductions.h"
#include "derivgen_buffers.h"
#include "derivgen_components.h"
#include "derivgen_coefficients.h"
#include "derivgen_exponentials.h"
#include "derivgen_angles.h"
#include "derivgen_scans.h"
#include DERIVGEN_LOOPS
// clang-format on

#undef DERIVGEN_REAL_BITS
