// One instruction set's loops. Nothing in them has linkage, so the linker cannot hand other
// files a function that runs only on some machines.

namespace DERIVGEN_NAMESPACE::fusion {
namespace {

// clang-format off
namespace DERIVGEN_FLOAT_VARIANT {
constexpr bool is_plain = false, has_halves = true;
#define DERIVGEN_REAL_BITS 32
#include "derivgen_variant.h"
}

#ifdef DERIVGEN_DOUBLE_VARIANT
namespace DERIVGEN_DOUBLE_VARIANT {
constexpr bool is_plain = false, has_halves = true;
#define DERIVGEN_REAL_BITS 64
#include "derivgen_variant.h"
}
#endif

#ifdef DERIVGEN_PLAIN_VARIANT
namespace DERIVGEN_PLAIN_VARIANT {
constexpr bool is_plain = true, has_halves = false;
#define DERIVGEN_REAL_BITS 32
#include "derivgen_variant.h"
}
#endif

#ifdef DERIVGEN_BFLOAT16_VARIANT
namespace DERIVGEN_BFLOAT16_VARIANT {
constexpr bool is_plain = true, has_halves = true;
#define DERIVGEN_REAL_BITS 32
#include "derivgen_variant.h"
}
#endif
// clang-format on

}  // namespace
}  // namespace DERIVGEN_NAMESPACE::fusion

#undef DERIVGEN_VECTOR_BITS
#undef DERIVGEN_FLOAT_VARIANT
#undef DERIVGEN_DOUBLE_VARIANT
#undef DERIVGEN_PLAIN_VARIANT
#undef DERIVGEN_BFLOAT16_VARIANT
