// What a loop needs to know of a dtype, an argument or a step.
#pragma once

#include "derivgen_fusion.h"
#include "derivgen_group.h"
#include "derivgen_modes_impl.h"
#include "derivgen_shapes_impl.h"

#include <cfloat>

namespace DERIVGEN_NAMESPACE::fusion {

using Kind = Argument::Kind;

// A loop holds integers as reals. Up to here `float` has them all.
inline constexpr double largest_integer = 1 << 24;
// Of an integer tensor's elements. It is checked as they are read.
inline constexpr double largest_input = largest_integer / 4;

inline bool is_real(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kDouble || dtype == at::kBFloat16 ||
         dtype == at::kHalf;
}

inline bool is_supported(at::ScalarType dtype) {
  return is_real(dtype) || dtype == at::kBool || dtype == at::kLong || dtype == at::kInt;
}

inline Rounding rounding_to(at::ScalarType dtype) {
  return dtype == at::kFloat      ? Rounding::float32
         : dtype == at::kHalf     ? Rounding::float16
         : dtype == at::kBFloat16 ? Rounding::bfloat16
         : dtype == at::kBool     ? Rounding::boolean
                                  : Rounding::none;
}

// What is known of one step.
struct Facts {
  Shape shape;
  Dims strides;  // Only if some argument is not contiguous.
  at::ScalarType dtype = at::ScalarType::Undefined;
  bool is_number = false;
  bool is_reduced = false;  // It depends on a whole row.
  bool uses_rows = false;
  double bound = 1;    // On the size of a number or an integer.
  uint64_t reads = 0;  // The tensor arguments whose values it depends on.
};

// Whether its memory is just its numbers.
inline bool is_plain(const c10::TensorImpl& tensor) {
  using runtime::Key;
  constexpr c10::DispatchKeySet plain(
      {Key::CPU, Key::ADInplaceOrView, Key::AutogradCPU, Key::AutocastCPU});
  return tensor.key_set().has(Key::CPU) && plain.isSupersetOf(tensor.key_set());
}

// For a few numbers, setting a loop up takes longer than one ATen call for each gradient.
bool is_trivial(const Group& group, c10::ArrayRef<Argument> arguments) {
  const auto is_gradient = [](const Output& output) { return output.finish == Finish::gradient; };
  const auto is_tiny = [](const Argument& item) {
    return item.kind != Kind::tensor ||
           (is_plain(*item.tensor->unsafeGetTensorImpl()) && item.tensor->numel() <= 16);
  };
  return group.steps.size() <= arguments.size() + group.outputs.size() &&
         std::ranges::all_of(group.outputs, is_gradient) &&
         std::ranges::all_of(arguments, is_tiny);
}

inline std::optional<at::IntArrayRef> list_of(const Argument& argument) {
  if (argument.kind == Kind::sizes) {
    return c10::asIntArrayRefSlowOpt(*argument.sizes);
  }
  return argument.kind == Kind::dims ? std::optional<at::IntArrayRef>(*argument.dims)
                                     : std::nullopt;
}

// None or an empty list stands for all. Empty if ATen would raise.
inline DimSet dims_of(const Argument& argument, int rank) {
  const int64_t single = argument.kind == Kind::integer ? int64_t(argument.number) : 0;
  const auto listed = argument.kind == Kind::integer ? at::IntArrayRef(single) : list_of(argument);
  if (!listed || listed->empty()) {
    return listed || argument.kind == Kind::none ? (1 << rank) - 1 : 0;
  }
  DimSet dims = 0;
  for (const int64_t dim : *listed) {
    if (dim < -rank || dim >= rank) {
      return 0;
    }
    dims |= 1 << (dim < 0 ? -dim - 1 : rank - dim - 1);
  }
  return std::popcount(dims) == std::ssize(*listed) ? dims : 0;
}

inline bool as_number(at::ScalarType dtype, double value, Facts& result) {
  result.dtype = dtype;
  result.is_number = true;
  result.bound = std::abs(value);
  return true;
}

// ATen raises for some numbers that a dtype cannot hold.
inline bool fits(const Facts& facts, at::ScalarType dtype) {
  const double size = facts.bound;
  const double largest = dtype == at::kDouble     ? DBL_MAX
                         : dtype == at::kFloat    ? FLT_MAX
                         : dtype == at::kBFloat16 ? 0x1.fep127
                         : dtype == at::kHalf     ? 65504
                                                  : largest_integer;
  return !facts.is_number || size <= largest || !std::isfinite(size);
}

}  // namespace DERIVGEN_NAMESPACE::fusion
