// Fuses the element-wise part of a formula into one pass over memory.
//
// A call on a `Lazy` is only noted, and all that was noted runs as one loop when a tensor
// is asked for. Where that would hide something, such as a call from autograd or from a
// dispatch mode, or where the operands do not suit it, ATen is called at once instead.
#pragma once

#include "derivgen_formulas.h"
#include "derivgen_primitives.h"

namespace DERIVGEN_NAMESPACE::fusion {

struct Term;

// A tensor, a number, or a tensor that is yet to be computed.
class Lazy {
 public:
  Lazy();
  Lazy(at::Tensor tensor);
  Lazy(const at::Scalar& number);
  template <class Number>
    requires std::is_constructible_v<at::Scalar, Number>
  Lazy(Number number) : Lazy(static_cast<const at::Scalar&>(at::Scalar(number))) {}
  // Out of line, since they would be most of the time to compile a formula.
  Lazy(const Lazy&);
  Lazy(Lazy&&) noexcept;
  Lazy& operator=(Lazy) noexcept;
  ~Lazy();

  at::Tensor tensor() const;
  at::ScalarType scalar_type() const;

#define DERIVGEN_METHOD(name, value) \
  Lazy name() const { return call(Primitive::name, this); }
  DERIVGEN_UNARY(DERIVGEN_METHOD)
  DERIVGEN_TESTS(DERIVGEN_METHOD)
  DERIVGEN_NEGATIONS(DERIVGEN_METHOD)
#undef DERIVGEN_METHOD
#define DERIVGEN_METHOD(name, value) \
  Lazy name(const Lazy& other) const { return call(Primitive::name, this, &other); }
  DERIVGEN_BINARY(DERIVGEN_METHOD)
  DERIVGEN_PAIRS(DERIVGEN_METHOD)
  DERIVGEN_LOGIC(DERIVGEN_METHOD)
  DERIVGEN_METHOD(rsub, )
  DERIVGEN_METHOD(pow, )
#undef DERIVGEN_METHOD
#define DERIVGEN_OPERATOR(symbol, name)                              \
  friend Lazy operator symbol(const Lazy& left, const Lazy& right) { \
    return call(Primitive::name, &left, &right);                     \
  }
  DERIVGEN_OPERATOR(+, add)
  DERIVGEN_OPERATOR(-, sub)
  DERIVGEN_OPERATOR(*, mul)
  DERIVGEN_OPERATOR(/, div)
  DERIVGEN_OPERATOR(==, eq)
  DERIVGEN_OPERATOR(!=, ne)
  DERIVGEN_OPERATOR(<, lt)
  DERIVGEN_OPERATOR(<=, le)
  DERIVGEN_OPERATOR(>, gt)
  DERIVGEN_OPERATOR(>=, ge)
#undef DERIVGEN_OPERATOR

  Lazy conj() const;
  Lazy clamp(const Lazy& lowest, const Lazy& highest) const {
    return call(Primitive::clamp, this, &lowest, &highest);
  }
  // This is the condition.
  Lazy where(const Lazy& then, const Lazy& otherwise) const {
    return call(Primitive::where, this, &then, &otherwise);
  }
  Lazy masked_fill(const Lazy& mask, const Lazy& value) const {
    return call(Primitive::masked_fill, this, &mask, &value);
  }
  // Only for a value that nothing else holds.
  Lazy masked_fill_(const Lazy& mask, const Lazy& value) const {
    return call(Primitive::masked_fill_, this, &mask, &value);
  }

  // Computes, in one pass for each shape, those that are yet to be.
  static void compute(std::initializer_list<const Lazy*> values);

 private:
  friend struct Term;
  friend class Program;
  static Lazy call(Primitive primitive, const Lazy* a, const Lazy* b = nullptr,
                   const Lazy* c = nullptr);

  at::Tensor tensor_;
  std::optional<at::Scalar> number_;
  std::shared_ptr<Term> term_;
};

}  // namespace DERIVGEN_NAMESPACE::fusion

namespace DERIVGEN_NAMESPACE::formulas {

fusion::Lazy zero_unless(bool is_present, const fusion::Lazy& product);
fusion::Lazy match_domain(const fusion::Lazy& gradient, bool is_complex);

}  // namespace DERIVGEN_NAMESPACE::formulas
