// One instruction set's loops. Nothing in them has linkage, so the linker cannot hand other
// files a function that runs only on some machines.

namespace DERIVGEN_NAMESPACE::fusion {
namespace {

// clang-format off
namespace DERIVGEN_FLOAT_VARIANT {
#define DERIVGEN_REAL_BITS 32
#include "derivgen_vector.h"
#include "derivgen_rows.h"
#include "derivgen_coefficients.h"
#include "derivgen_exponentials.h"
#include "derivgen_angles.h"
#include DERIVGEN_LOOPS
#undef DERIVGEN_REAL_BITS
}

namespace DERIVGEN_DOUBLE_VARIANT {
#define DERIVGEN_REAL_BITS 64
#include "derivgen_vector.h"
#include "derivgen_rows.h"
#include "derivgen_coefficients.h"
#include "derivgen_exponentials.h"
#include "derivgen_angles.h"
#include DERIVGEN_LOOPS
#undef DERIVGEN_REAL_BITS
}
// clang-format on

}  // namespace
}  // namespace DERIVGEN_NAMESPACE::fusion

#undef DERIVGEN_VECTOR_BITS
#undef DERIVGEN_FLOAT_VARIANT
#undef DERIVGEN_DOUBLE_VARIANT
