// Lets a formula overwrite the tensors that it made and no longer needs.
//
// `in_place(spare(a * b) * c + d)` is `a * b * c + d`. The generator has proved that nothing
// else reads what it calls spare. Each step still asks whether the result would have that
// tensor's shape, dtype and strides, and makes a new tensor if not.
#pragma once

#include "derivgen_values.h"

#include <functional>

namespace DERIVGEN_NAMESPACE::formulas {

template <class... T>
void release(T&... values) {
  ((values = T()), ...);
}

// Each step takes the tensor with it, so none waits for the end of the statement.
class Spare {
 public:
  // Adds some values to a few places of a tensor, in place.
  using Addition = std::function<void(const at::Tensor&)>;

  explicit Spare(at::Tensor tensor) : tensor_(std::move(tensor)) {}
  // Zeros of `sizes` but for a few places. As a term of a sum, it needs no memory of its own.
  Spare(at::TensorOptions options, c10::SymIntArrayRef sizes, Addition add, bool is_scattered)
      : options_(options), sizes_(sizes.vec()), add_(std::move(add)), is_scattered_(is_scattered) {}

  operator at::Tensor() &&;

  enum class Operator { add, subtract, multiply, divide };
  // One side of an operator. A temporary goes as soon as it has been read.
  struct Operand {
    Operand(Spare&& spare) : spare(&spare) {}
    Operand(at::Tensor&& tensor) : tensor(std::move(tensor)) {}
    Operand(const at::Tensor& tensor) : tensor(tensor) {}
    Operand(const at::Scalar& number) : number(number) {}
    Operand(double number) : number(number) {}
    Operand(int64_t number) : number(number) {}
    Operand(int number) : number(number) {}
    Operand(const c10::SymInt& number) : number(number) {}
    Spare* spare = nullptr;
    at::Tensor tensor;
    at::Scalar number;
  };
  static Spare apply(Operator which, Operand left, Operand right);
  static Spare of_view(Operand values, c10::SymIntArrayRef sizes,
                       std::function<at::Tensor(const at::Tensor&)> view,
                       c10::function_ref<at::Tensor(const at::Tensor&)> backward);

#define DERIVGEN_METHOD(name, can_write)                                   \
  template <class... Arguments>                                            \
  Spare name(const Arguments&... arguments) && {                           \
    const at::Tensor tensor = std::move(*this);                            \
    return Spare(can_write ? at::Tensor(tensor.name##_(arguments...))      \
                           : tensor.name(arguments...));                   \
  }
#define DERIVGEN_UNARY(name) DERIVGEN_METHOD(name, is_writable(tensor))
  DERIVGEN_UNARY(neg) DERIVGEN_UNARY(abs) DERIVGEN_UNARY(sgn) DERIVGEN_UNARY(sign)
  DERIVGEN_UNARY(square) DERIVGEN_UNARY(sqrt) DERIVGEN_UNARY(rsqrt) DERIVGEN_UNARY(reciprocal)
  DERIVGEN_UNARY(pow) DERIVGEN_UNARY(exp) DERIVGEN_UNARY(exp2) DERIVGEN_UNARY(expm1)
  DERIVGEN_UNARY(log) DERIVGEN_UNARY(log2) DERIVGEN_UNARY(log10) DERIVGEN_UNARY(log1p)
  DERIVGEN_UNARY(sigmoid) DERIVGEN_UNARY(erf) DERIVGEN_UNARY(sin) DERIVGEN_UNARY(cos)
  DERIVGEN_UNARY(tan) DERIVGEN_UNARY(tanh) DERIVGEN_UNARY(atan) DERIVGEN_UNARY(floor)
  DERIVGEN_UNARY(round) DERIVGEN_UNARY(relu) DERIVGEN_UNARY(clamp) DERIVGEN_UNARY(clamp_min)
  DERIVGEN_UNARY(clamp_max) DERIVGEN_UNARY(nan_to_num)
  // Out of place, these give a contiguous result.
#define DERIVGEN_CONTIGUOUS(name, test) \
  DERIVGEN_METHOD(name, is_writable(tensor) && tensor.is_contiguous() && (test && ...))
  DERIVGEN_CONTIGUOUS(masked_fill, fits(tensor, arguments))
  DERIVGEN_CONTIGUOUS(index_add, is_plain(arguments))
  DERIVGEN_CONTIGUOUS(scatter_add, is_plain(arguments))
#undef DERIVGEN_CONTIGUOUS
#undef DERIVGEN_UNARY
#undef DERIVGEN_METHOD

#define DERIVGEN_OPERATOR(mark, which)                                                  \
  template <class Left, class Right>                                                    \
    requires(std::is_same_v<Left, Spare> || std::is_same_v<Right, Spare>)               \
  friend Spare operator mark(Left&& left, Right&& right) {                              \
    return apply(Operator::which, std::forward<Left>(left), std::forward<Right>(right)); \
  }
  DERIVGEN_OPERATOR(+, add)
  DERIVGEN_OPERATOR(-, subtract)
  DERIVGEN_OPERATOR(*, multiply)
  DERIVGEN_OPERATOR(/, divide)
#undef DERIVGEN_OPERATOR

  Spare operator-() && { return std::move(*this).neg(); }

 private:
  static bool is_writable(const at::Tensor& tensor);
  static bool is_plain(const Operand& other);
  // Whether element-wise work on both gives a tensor just like `tensor`.
  static bool fits(const at::Tensor& tensor, const Operand& other);
  bool goes_into(const at::Tensor& total) const;

  at::Tensor tensor_;
  at::TensorOptions options_;
  std::vector<c10::SymInt> sizes_;
  Addition add_;  // Empty once there is a tensor.
  bool is_scattered_ = false;
};

inline Spare spare(at::Tensor tensor) { return Spare(std::move(tensor)); }
inline at::Tensor in_place(Spare&& value) { return std::move(value); }
inline at::Tensor in_place(at::Tensor tensor) { return tensor; }

Spare slice_backward(Spare::Operand values, c10::SymIntArrayRef sizes, int64_t dim,
                     const c10::SymInt& start, const c10::SymInt& end, const c10::SymInt& step);
Spare select_backward(Spare::Operand values, c10::SymIntArrayRef sizes, int64_t dim,
                      const c10::SymInt& index);
Spare gather_backward(at::Tensor values, c10::SymIntArrayRef sizes, int64_t dim,
                      const at::Tensor& index);
Spare index_select_backward(at::Tensor values, c10::SymIntArrayRef sizes, int64_t dim,
                            const at::Tensor& index);
Spare index_backward(at::Tensor values, c10::SymIntArrayRef sizes,
                     const std::vector<at::Tensor>& indices);

// A `where` that only a higher derivative needs, since a later one has its mask.
at::Tensor shield(const at::Tensor& condition, const at::Tensor& tensor, const at::Scalar& filler);
at::Tensor shield(const at::Tensor& condition, const at::Scalar& filler, const at::Tensor& tensor);

}  // namespace DERIVGEN_NAMESPACE::formulas
