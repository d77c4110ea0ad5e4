// Decides whether a call can wait, and what ATen would have made of it.
#pragma once

#include "derivgen_fusion.h"
#include "derivgen_modes_impl.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/where.h>

#include <cfloat>

namespace DERIVGEN_NAMESPACE::fusion {

// A call that is yet to be made. Those of its operands that are too have its shape.
struct Term {
  Primitive primitive;
  c10::SmallVector<Lazy, 3> operands;
  at::DimVector sizes, strides;
  at::ScalarType dtype;         // Of the result.
  at::ScalarType number_dtype;  // Of the numbers in it. `Undefined` if it has only truths.
  int depth = 1;
  at::Tensor result;  // Once it is computed.

  static Term* pending(const Lazy& value) {
    return value.term_ && !value.term_->result.defined() ? value.term_.get() : nullptr;
  }
  static const at::Tensor& known(const Lazy& value) {
    return value.term_ ? value.term_->result : value.tensor_;
  }
  static const at::Scalar* number(const Lazy& value) {
    return value.number_ ? &*value.number_ : nullptr;
  }
};

namespace {

using Operands = c10::ArrayRef<const Lazy*>;
using runtime::Key;

#define DERIVGEN_CASE(name, value) case Primitive::name:

at::Tensor call_aten(Primitive primitive, Operands operands) {
  const auto number = [&](size_t index) { return Term::number(*operands[index]); };
  const auto tensor = [&](size_t index) { return operands[index]->tensor(); };
  switch (primitive) {
#define DERIVGEN_CALL(name, value) \
  case Primitive::name:            \
    return tensor(0).name();
    DERIVGEN_UNARY(DERIVGEN_CALL)
    DERIVGEN_TESTS(DERIVGEN_CALL)
    DERIVGEN_NEGATIONS(DERIVGEN_CALL)
#undef DERIVGEN_CALL
#define DERIVGEN_CALL(name, value) \
  case Primitive::name:            \
    return number(1) ? tensor(0).name(*number(1)) : tensor(0).name(tensor(1));
    DERIVGEN_BINARY(DERIVGEN_CALL)
    DERIVGEN_COMPARISONS(DERIVGEN_CALL)
#undef DERIVGEN_CALL
#define DERIVGEN_CALL(name, value) \
  case Primitive::name:            \
    return tensor(0).name(tensor(1));
    DERIVGEN_PAIRS(DERIVGEN_CALL)
    DERIVGEN_LOGIC(DERIVGEN_CALL)
#undef DERIVGEN_CALL
    case Primitive::rsub:
      return number(1) ? at::rsub(tensor(0), *number(1)) : at::rsub(tensor(0), tensor(1));
    case Primitive::pow:
      return number(0)   ? at::pow(*number(0), tensor(1))
             : number(1) ? tensor(0).pow(*number(1))
                         : tensor(0).pow(tensor(1));
    case Primitive::cube:
      return tensor(0).pow(3);
    case Primitive::inverse_square:
      return tensor(0).pow(-2);
    case Primitive::clamp:
      return tensor(0).clamp(*number(1), *number(2));
    case Primitive::where:
      return number(1)   ? at::where(tensor(0), *number(1), tensor(2))
             : number(2) ? at::where(tensor(0), tensor(1), *number(2))
                         : at::where(tensor(0), tensor(1), tensor(2));
    case Primitive::masked_fill:
      return tensor(0).masked_fill(tensor(1), *number(2));
    case Primitive::masked_fill_:
      return tensor(0).masked_fill_(tensor(1), *number(2));
  }
  TORCH_INTERNAL_ASSERT(false);
}

// Whether nothing is watching for ops on `tensor`, and its memory is just its numbers.
bool is_plain(const at::Tensor& tensor, const c10::impl::LocalDispatchKeySet& local) {
  constexpr c10::DispatchKeySet plain(
      {Key::CPU, Key::ADInplaceOrView, Key::AutogradCPU, Key::AutocastCPU});
  if (!tensor.defined() || !tensor.key_set().has(Key::CPU) ||
      !plain.isSupersetOf(tensor.key_set())) {
    return false;
  }
  const bool is_recorded = tensor.requires_grad() && at::GradMode::is_enabled();
  return local.excluded_.has(Key::AutogradFunctionality) ||
         !(is_recorded || runtime::has_tangent(tensor));
}

bool is_narrow(at::ScalarType dtype) { return dtype == at::kHalf || dtype == at::kBFloat16; }

enum class Kind { number, truth, either };

Kind operand_kind(Primitive primitive, size_t index) {
  switch (primitive) {
    DERIVGEN_LOGIC(DERIVGEN_CASE)
    DERIVGEN_NEGATIONS(DERIVGEN_CASE)
    return Kind::truth;
    case Primitive::mul:
      return Kind::either;
    case Primitive::where:
      return index == 0 ? Kind::truth : Kind::number;
    case Primitive::masked_fill:
    case Primitive::masked_fill_:
      return index == 1 ? Kind::truth : Kind::number;
    default:
      return Kind::number;
  }
}

bool gives_truth(Primitive primitive) {
  switch (primitive) {
    DERIVGEN_TESTS(DERIVGEN_CASE)
    DERIVGEN_COMPARISONS(DERIVGEN_CASE)
    DERIVGEN_LOGIC(DERIVGEN_CASE)
    DERIVGEN_NEGATIONS(DERIVGEN_CASE)
    return true;
    default:
      return false;
  }
}

#undef DERIVGEN_CASE

// Whether rounding an operand can change the result by more than rounding.
bool has_jumps(Primitive primitive) {
  using enum Primitive;
  return gives_truth(primitive) || primitive == ceil || primitive == floor || primitive == round ||
         primitive == trunc || primitive == sgn || primitive == sign;
}

// ATen raises for some numbers that do not fit, and treats a NaN bound in its own way.
bool is_ordinary(const at::Scalar& number, at::ScalarType dtype) {
  if (number.isComplex() || number.isSymbolic() || number.isBoolean()) {
    return false;
  }
  const double size = std::abs(number.toDouble());
  const double largest = dtype == at::kDouble ? DBL_MAX : dtype == at::kHalf ? 65504 : 3.38e38;
  return size <= largest || std::isinf(size);
}

// Sets the dtypes of `term`. False if there would be a promotion, or anything unusual.
bool find_dtypes(Term& term, Operands operands) {
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  if (!c10::default_included_set.isSupersetOf(local.included_)) {
    return false;
  }
  term.number_dtype = at::ScalarType::Undefined;
  bool has_numbers = false, needs_numbers = false;
  for (size_t index = 0; index < operands.size(); ++index) {
    const Lazy& operand = *operands[index];
    const Kind kind = operand_kind(term.primitive, index);
    needs_numbers |= kind != Kind::truth;
    if (Term::number(operand)) {
      continue;
    }
    const Term* pending = Term::pending(operand);
    if (!pending && !is_plain(Term::known(operand), local)) {
      return false;
    }
    const at::ScalarType dtype = operand.scalar_type();
    const bool is_number = dtype == at::kFloat || dtype == at::kDouble || is_narrow(dtype);
    if (is_number ? kind == Kind::truth : dtype != at::kBool || kind == Kind::number) {
      return false;
    }
    has_numbers |= is_number;
    const at::ScalarType inner = pending     ? pending->number_dtype
                                 : is_number ? dtype
                                             : at::ScalarType::Undefined;
    if (inner != at::ScalarType::Undefined) {
      if (term.number_dtype != at::ScalarType::Undefined && term.number_dtype != inner) {
        return false;
      }
      term.number_dtype = inner;
    }
  }
  term.dtype = gives_truth(term.primitive) ? at::kBool : term.number_dtype;
  return has_numbers == needs_numbers && std::ranges::all_of(operands, [&](const Lazy* operand) {
           return !Term::number(*operand) ||
                  is_ordinary(*Term::number(*operand), term.number_dtype);
         });
}

struct Shape {
  at::IntArrayRef sizes, strides;

  // As an operand of a result with `rank` dimensions. 0 says nothing of their order.
  int64_t stride(size_t dim, at::IntArrayRef whole) const {
    const size_t missing = whole.size() - sizes.size();
    return dim < missing || sizes[dim - missing] != whole[dim] ? 0 : strides[dim - missing];
  }
};

// ATen orders a result's dimensions as the first operand that has a say orders them.
at::DimVector result_strides(at::IntArrayRef sizes, c10::ArrayRef<Shape> shapes) {
  at::DimVector order(sizes.size());  // Innermost first.
  std::iota(order.rbegin(), order.rend(), 0);
  const auto compare = [&](int64_t first, int64_t second) {
    for (const Shape& shape : shapes) {
      const int64_t one = shape.stride(first, sizes), other = shape.stride(second, sizes);
      if (one != 0 && other != 0 && (one != other || sizes[first] > sizes[second])) {
        return one < other ? -1 : 1;
      }
    }
    return 0;
  };
  for (size_t next = 1; next < order.size(); ++next) {
    size_t place = next;
    for (size_t before = next; before-- > 0;) {
      const int verdict = compare(order[before], order[place]);
      if (verdict < 0) {
        break;
      }
      if (verdict > 0) {
        std::swap(order[before], order[place]);
        place = before;
      }
    }
  }
  at::DimVector strides(sizes.size());
  int64_t stride = 1;
  for (const int64_t dim : order) {
    strides[dim] = stride;
    stride *= sizes[dim];
  }
  return strides;
}

// Sets the shape of `term`. False if it is empty, or if ATen would raise.
bool find_shape(Term& term, Operands operands) {
  c10::SmallVector<Shape, 3> shapes;
  for (const Lazy* operand : operands) {
    if (const Term* pending = Term::pending(*operand)) {
      shapes.push_back({pending->sizes, pending->strides});
    } else if (!Term::number(*operand)) {
      shapes.push_back({Term::known(*operand).sizes(), Term::known(*operand).strides()});
    }
  }
  term.sizes.assign(shapes[0].sizes.begin(), shapes[0].sizes.end());
  for (const Shape& shape : shapes) {
    if (shape.sizes != at::IntArrayRef(term.sizes)) {
      if (!at::are_expandable(shape.sizes, term.sizes)) {
        return false;
      }
      term.sizes = at::infer_size_dimvector(shape.sizes, term.sizes);
    }
  }
  if (term.primitive == Primitive::masked_fill_) {
    term.strides.assign(shapes[0].strides.begin(), shapes[0].strides.end());
    return shapes[0].sizes == at::IntArrayRef(term.sizes) && Term::pending(*operands[0]);
  }
  if (term.primitive == Primitive::rsub) {
    std::ranges::reverse(shapes);
  }
  // These make a contiguous result, whatever their operands.
  const bool is_contiguous = term.primitive == Primitive::masked_fill ||
                             (term.primitive == Primitive::pow && Term::number(*operands[0]));
  term.strides = result_strides(term.sizes, is_contiguous ? c10::ArrayRef<Shape>() : shapes);
  return std::ranges::count(term.sizes, 0) == 0;
}

// ATen has quicker ways to these powers. Its roots treat -inf otherwise than its `pow`
// does, and it takes none in float16.
std::optional<Primitive> simple_power(const Lazy& exponent, at::ScalarType dtype) {
  using enum Primitive;
  constexpr std::pair<double, Primitive> known[] = {
      {2, square}, {3, cube}, {0.5, sqrt}, {-1, reciprocal}, {-0.5, rsqrt}, {-2, inverse_square}};
  for (const auto& [power, primitive] : known) {
    const bool is_taken = dtype != at::kHalf || std::abs(power) != 0.5;
    if (is_taken && Term::number(exponent) && Term::number(exponent)->toDouble() == power) {
      return primitive;
    }
  }
  return std::nullopt;
}

// Far more than a formula needs, and it bounds the recursion over terms.
constexpr int max_depth = 64;

}  // namespace

Lazy::Lazy() = default;
Lazy::Lazy(at::Tensor tensor) : tensor_(std::move(tensor)) {}
Lazy::Lazy(const at::Scalar& number) : number_(number) {}
Lazy::Lazy(const Lazy&) = default;
Lazy::Lazy(Lazy&&) noexcept = default;
Lazy::~Lazy() = default;

Lazy& Lazy::operator=(Lazy other) noexcept {
  std::swap(tensor_, other.tensor_);
  std::swap(number_, other.number_);
  std::swap(term_, other.term_);
  return *this;
}

Lazy Lazy::call(Primitive primitive, const Lazy* a, const Lazy* b, const Lazy* c) {
  const Lazy* given[] = {a, b, c};
  Operands operands(given, 1 + (b != nullptr) + (c != nullptr));
  auto term = std::make_shared<Term>();
  term->primitive = primitive;
  if (!find_dtypes(*term, operands) || !find_shape(*term, operands)) {
    return call_aten(primitive, operands);
  }
  if (const auto simpler =
          primitive == Primitive::pow ? simple_power(*b, term->dtype) : std::nullopt) {
    term->primitive = *simpler;
    operands = operands.slice(0, 1);
  }
  for (const Lazy* operand : operands) {
    if (const Term* pending = Term::pending(*operand)) {
      // A broadcast operand would be computed many times over.
      const bool must_round = has_jumps(primitive) && is_narrow(pending->dtype);
      if (must_round || pending->sizes != term->sizes || pending->depth >= max_depth) {
        compute({operand});
      } else {
        term->depth = std::max(term->depth, pending->depth + 1);
      }
    }
    term->operands.push_back(*operand);
  }
  Lazy result;
  result.term_ = std::move(term);
  return result;
}

at::Tensor Lazy::tensor() const {
  compute({this});
  return Term::known(*this);
}

at::ScalarType Lazy::scalar_type() const { return term_ ? term_->dtype : tensor_.scalar_type(); }

Lazy Lazy::conj() const {
  return term_ ? *this : tensor_.conj();  // A term is never complex.
}

}  // namespace DERIVGEN_NAMESPACE::fusion

namespace DERIVGEN_NAMESPACE::formulas {

fusion::Lazy zero_unless(bool is_present, const fusion::Lazy& product) {
  return is_present ? product : zero_unless(false, product.tensor());
}

fusion::Lazy match_domain(const fusion::Lazy& gradient, bool is_complex) {
  return fusion::Term::pending(gradient) ? gradient : match_domain(gradient.tensor(), is_complex);
}

}  // namespace DERIVGEN_NAMESPACE::formulas
