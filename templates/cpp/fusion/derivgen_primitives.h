// The element-wise primitives, each with its value on the vectors `a`, `b` and `c`.
//
// In a fused loop a truth value is 1 or 0, in the loop's floating type.
#pragma once

#include "derivgen_config.h"

#include <cstdint>

// clang-format off
// Each is a method of `at::Tensor`.
#define DERIVGEN_UNARY(X)                             \
  X(abs, a.abs())                                     \
  X(acos, a.acos())                                   \
  X(asin, a.asin())                                   \
  X(atan, a.atan())                                   \
  X(ceil, a.ceil())                                   \
  X(cos, a.cos())                                     \
  X(cosh, a.cosh())                                   \
  X(erf, a.erf())                                     \
  X(erfc, a.erfc())                                   \
  X(exp, a.exp())                                     \
  X(exp2, a.exp2())                                   \
  X(expm1, a.expm1())                                 \
  X(floor, a.floor())                                 \
  X(lgamma, a.lgamma())                               \
  X(log, a.log())                                     \
  X(log10, a.log10())                                 \
  X(log1p, a.log1p())                                 \
  X(log2, a.log2())                                   \
  X(neg, a.neg())                                     \
  X(reciprocal, Vector(1) / a)                        \
  X(relu, at::vec::clamp_min(a, Vector(0)))           \
  X(round, a.round())                                 \
  X(rsqrt, Vector(1) / a.sqrt())                      \
  X(sgn, a.gt(Vector(0)) - a.lt(Vector(0)))           \
  X(sigmoid, Vector(1) / (Vector(1) + a.neg().exp())) \
  X(sign, a.gt(Vector(0)) - a.lt(Vector(0)))          \
  X(sin, a.sin())                                     \
  X(sinh, a.sinh())                                   \
  X(sqrt, a.sqrt())                                   \
  X(square, a* a)                                     \
  X(tan, a.tan())                                     \
  X(tanh, a.tanh())                                   \
  X(trunc, a.trunc())

// From numbers to a truth value.
#define DERIVGEN_TESTS(X)            \
  X(isfinite, (a - a).eq(Vector(0))) \
  X(isnan, a.ne(a))

#define DERIVGEN_COMPARISONS(X) \
  X(eq, a.eq(b))                \
  X(ne, a.ne(b))                \
  X(lt, a.lt(b))                \
  X(le, a.le(b))                \
  X(gt, a.gt(b))                \
  X(ge, a.ge(b))

// Each is a method that takes a tensor or a number.
#define DERIVGEN_BINARY(X)             \
  X(add, a + b)                        \
  X(sub, a - b)                        \
  X(mul, a * b)                        \
  X(div, a / b)                        \
  X(clamp_min, at::vec::maximum(a, b)) \
  X(clamp_max, at::vec::minimum(a, b))

// Each is a method that takes a tensor.
#define DERIVGEN_PAIRS(X)            \
  X(atan2, a.atan2(b))               \
  X(hypot, a.hypot(b))               \
  X(logaddexp, log_add_exp(a, b))    \
  X(maximum, at::vec::maximum(a, b)) \
  X(minimum, at::vec::minimum(a, b))

// On truth values.
#define DERIVGEN_LOGIC(X)              \
  X(bitwise_and, a * b)                \
  X(logical_and, a * b)                \
  X(bitwise_or, (a + b).ne(Vector(0))) \
  X(logical_or, (a + b).ne(Vector(0)))

#define DERIVGEN_NEGATIONS(X)   \
  X(bitwise_not, Vector(1) - a) \
  X(logical_not, Vector(1) - a)

#define DERIVGEN_OTHERS(X)                              \
  X(rsub, b - a)                                        \
  X(pow, a.pow(b))                                      \
  X(clamp, at::vec::minimum(at::vec::maximum(a, b), c)) \
  X(cube, a * a * a)                                    \
  X(inverse_square, Vector(1) / (a * a))                \
  X(where, Vector::blendv(b, c, a == Vector(0)))        \
  X(masked_fill, Vector::blendv(c, a, b == Vector(0)))  \
  X(masked_fill_, Vector::blendv(c, a, b == Vector(0)))

#define DERIVGEN_PRIMITIVES(X)                                                   \
  DERIVGEN_UNARY(X) DERIVGEN_TESTS(X) DERIVGEN_COMPARISONS(X) DERIVGEN_BINARY(X) \
  DERIVGEN_PAIRS(X) DERIVGEN_LOGIC(X) DERIVGEN_NEGATIONS(X) DERIVGEN_OTHERS(X)
// clang-format on

namespace DERIVGEN_NAMESPACE::fusion {

#define DERIVGEN_NAME(name, value) name,
enum class Primitive : uint8_t { DERIVGEN_PRIMITIVES(DERIVGEN_NAME) };
#undef DERIVGEN_NAME

// A run's length is a multiple of this, which every vector's length divides.
constexpr int64_t run_multiple = 32;

// The primitives on runs of numbers, for one instruction set.
struct InstructionSet {
  template <class T>
  using Apply = void (*)(Primitive, T* result, const T* a, const T* b, const T* c, int64_t length);

  Apply<float> on_floats;
  Apply<double> on_doubles;
  void (*widen)(bool is_bfloat16, const void* source, float* target, int64_t length);
  void (*narrow)(bool is_bfloat16, const float* source, void* target, int64_t length);
};

// Null where the compiler cannot make them.
extern const InstructionSet* const baseline;
extern const InstructionSet* const avx2;
extern const InstructionSet* const avx512;

}  // namespace DERIVGEN_NAMESPACE::fusion
