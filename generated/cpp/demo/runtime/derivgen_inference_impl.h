// Works out what ATen would have made of each step of a group, and whether the loop can do it.
#pragma once

#include "derivgen_facts_impl.h"

#include <ATen/native/TypeProperties.h>

namespace DERIVGEN_NAMESPACE::fusion {

class Inference {
 public:
  Inference(const Group& group, c10::ArrayRef<Argument> arguments)
      : facts(group.steps.size()),
        numbers(group.steps.size()),
        roundings(group.steps.size()),
        is_needed(group.steps.size()),
        steps_(group.steps),
        arguments_(arguments),
        watches_autograd_(
            !c10::impl::tls_is_dispatch_key_excluded(runtime::Key::AutogradFunctionality)),
        refuses_halves_(group.has_composite &&
                        !c10::impl::tls_is_dispatch_key_excluded(runtime::Key::AutocastCPU)) {
    for (const Argument& argument : arguments) {
      if (argument.kind == Kind::tensor && argument.tensor->defined()) {
        const c10::TensorImpl& tensor = *argument.tensor->unsafeGetTensorImpl();
        is_contiguous = is_contiguous && (!is_plain(tensor) || tensor.is_contiguous());
      }
    }
  }

  // Of `index`, and of just those steps that it depends on. False if the loop cannot compute it.
  bool infer(int index) {
    return is_needed[index] || (is_needed[index] = infer(index, steps_[index], facts[index]));
  }

  // Settles which dimensions make a row, once every output is inferred.
  bool settle_rows() {
    DimSet free_dims = ~0;
    for (size_t index = 0; index < arguments_.size(); ++index) {
      for (int dim = 0; steps_[index].level == Level::row && dim < max_rank; ++dim) {
        free_dims &= ~(DimSet(facts[index].shape.sizes[dim] != 1) << dim);
      }
    }
    row_dims = row_dims ? row_dims : free_dims & -free_dims;
    for (size_t index = 0; index < facts.size(); ++index) {
      if (steps_[index].level == Level::outer &&
          facts[index].shape.with_ones(row_dims).rank > max_rank) {
        return false;
      }
      if (!is_double && roundings[index] == Rounding::float32) {
        roundings[index] = Rounding::none;
      }
    }
    return (row_dims & ~free_dims) == 0 && row_dims < 1 << max_rank;
  }

  c10::SmallVector<Facts, 48> facts;
  c10::SmallVector<double, 48> numbers;
  c10::SmallVector<Rounding, 48> roundings;
  c10::SmallVector<bool, 48> is_needed;
  DimSet row_dims = 0;
  std::optional<Shape> row;  // Of size 1 outside `row_dims`. Set if a row is reduced.
  bool is_double = false;
  bool is_contiguous = true;

 private:
  using Places = std::initializer_list<int>;

  bool infer(int index, const Step& step, Facts& result) {
    const auto [a, b, c, d] = step.operands;
    switch (step.rule) {
      case Rule::argument:
        return argument(index, result);
      case Rule::single:
        return argument(index, result) && result.shape.numel() == 1;
      case Rule::real_constant:
        return as_number(at::kDouble, step.constant, result);
      case Rule::integer_constant:
        return as_number(at::kLong, step.constant, result);
      case Rule::truth_constant:
        return as_number(at::kBool, step.constant, result);
      case Rule::choose:
        return arguments_[a].kind == Kind::truth && (numbers[a] = arguments_[a].number, true) &&
               copy(arguments_[a].number ? b : c, result);
      case Rule::only_if:
      case Rule::unless:
        return arguments_[b].kind == Kind::truth &&
               (arguments_[b].number != 0) == (step.rule == Rule::only_if) && copy(a, result);
      case Rule::where:
        return join({a, b, c}, result) && facts[a].dtype == at::kBool &&
               lay_out({a, b, c}, result) && promote({b, c}, result);
      case Rule::promote:
        return infer(a) && infer(b) &&
               is_supported(result.dtype = c10::promoteTypes(facts[a].dtype, facts[b].dtype));
      case Rule::refuse:
        return false;
      case Rule::rounded:
        return rounded(index, a, b, result);
      case Rule::cast:
        return copy(a, result) && infer(b) && cast(index, facts[b].dtype, result) &&
               (result.dtype == facts[a].dtype || lay_out({a}, result));
      case Rule::filled:
        return copy(a, result) && infer(b) && cast(index, facts[b].dtype, result) &&
               expand(b, result) && lay_out({b}, result);
      case Rule::expand:
        return copy(a, result) && infer(b) && expand(b, result);
      case Rule::contiguous:
        return copy(a, result) && lay_out({}, result);
      case Rule::unsqueeze:
        return copy(a, result) && unsqueeze(b, result);
      case Rule::squeeze:
        return copy(a, result) && use_rows(dims_of(arguments_[b], result.shape.rank), result) &&
               result.shape == result.shape.reduced(row_dims) &&
               (result.shape = result.shape.without(row_dims), lay_out({}, result));
      case Rule::sum:
      case Rule::mean:
      case Rule::extreme:
        return copy(a, result) && reduce(step, dims_of(arguments_[b], result.shape.rank), result);
      case Rule::sum_to:
        return copy(a, result) && infer(b) && sum_to(index, step, facts[b].shape, result);
      case Rule::first:
        return copy(a, result) && reduce(step, dims_of(arguments_[b], result.shape.rank), result) &&
               (result.dtype = at::kLong, result.bound = double(row->numel())) <= largest_integer;
      case Rule::gather:
        return join({a, c}, result) && index_into(a, b, c, result) &&
               reduce(step, row_dims, result);
      case Rule::scatter:
        return join({a, c, d}, result) && index_into(a, b, c, result) && is_real(result.dtype) &&
               (facts[d].is_number
                    ? fits(facts[d], result.dtype)
                    : facts[d].shape == facts[c].shape && facts[d].dtype == result.dtype) &&
               lay_out({}, result);
      default:
        return b < 0 ? element_wise(step.rule, {a}, result)
                     : element_wise(step.rule, {a, b}, result);
    }
  }

  bool argument(int index, Facts& result) {
    const Argument& argument = arguments_[index];
    switch (argument.kind) {
      case Kind::tensor:
        result.reads = uint64_t{1} << index;
        result.uses_rows = steps_[index].level != Level::element;
        return tensor(*argument.tensor, result);
      case Kind::truth:
        return as_number(at::kBool, numbers[index] = argument.number, result);
      case Kind::integer:
        return as_number(at::kLong, numbers[index] = argument.number, result);
      case Kind::real:
        return as_number(at::kDouble, numbers[index] = argument.number, result);
      case Kind::dtype:
        return is_supported(result.dtype = argument.dtype);
      default:
        const auto sizes = list_of(argument);
        return sizes && result.shape.assign(*sizes);
    }
  }

  bool tensor(const at::Tensor& tensor, Facts& result) const {
    if (!tensor.defined() || !is_plain(*tensor.unsafeGetTensorImpl()) ||
        (watches_autograd_ && ((tensor.requires_grad() && at::GradMode::is_enabled()) ||
                               runtime::has_tangent(tensor)))) {
      return false;
    }
    result.dtype = tensor.scalar_type();
    result.bound = result.dtype == at::kBool ? 1 : largest_input;
    result.is_number = tensor.unsafeGetTensorImpl()->is_wrapped_number();
    if (!result.shape.assign(tensor.sizes())) {
      return false;
    }
    result.strides = strides_of(tensor);
    return is_supported(result.dtype) &&
           !(refuses_halves_ && c10::isReducedFloatingType(result.dtype));
  }

  bool copy(int operand, Facts& result) {
    if (!infer(operand)) {
      return false;
    }
    result = facts[operand];
    return true;
  }

  bool lay_out(Places operands, Facts& result) const {
    if (!is_contiguous) {
      c10::SmallVector<Strided, 3> strided;
      c10::SmallVector<Dims, 3> copies;
      for (const int operand : operands) {
        Strided& item =
            strided.emplace_back(Strided{&facts[operand].shape, &facts[operand].strides});
        // ATen copies an operand to promote it.
        if (is_real(result.dtype) && facts[operand].dtype != result.dtype) {
          item.strides = &copies.emplace_back(result_strides(*item.shape, {&item, 1}));
        }
      }
      result.strides = result_strides(result.shape, {strided.data(), strided.size()});
    }
    return true;
  }

  bool join(Places operands, Facts& result) {
    for (const int operand : operands) {
      if (!infer(operand) || !result.shape.broadcast(facts[operand].shape)) {
        return false;
      }
      result.reads |= facts[operand].reads;
      result.is_reduced |= facts[operand].is_reduced;
      result.uses_rows |= facts[operand].uses_rows;
    }
    return true;
  }

  at::ScalarType common_dtype(Places operands) const {
    at::native::ResultTypeState state;
    for (const int operand : operands) {
      const Facts& item = facts[operand];
      at::ScalarType& seen = item.is_number    ? state.wrappedResult
                             : item.shape.rank ? state.dimResult
                                               : state.zeroResult;
      const at::ScalarType dtype = item.is_number && item.dtype == at::kDouble
                                       ? c10::get_default_dtype_as_scalartype()
                                       : item.dtype;
      seen = seen == at::ScalarType::Undefined || seen == dtype ? dtype
                                                                : c10::promoteTypes(seen, dtype);
    }
    return at::native::result_type(state);
  }

  bool promote(Places operands, Facts& result) {
    result.dtype = common_dtype(operands);
    is_double |= result.dtype == at::kDouble;
    for (const int operand : operands) {
      result.bound = std::max(result.bound, facts[operand].bound);
      if (!fits(facts[operand], result.dtype)) {
        return false;
      }
    }
    return is_supported(result.dtype);
  }

  bool element_wise(Rule rule, Places operands, Facts& result) {
    if (!join(operands, result) || !promote(operands, result) || !lay_out(operands, result)) {
      return false;
    }
    const Facts &first = facts[*operands.begin()], &last = facts[*std::prev(operands.end())];
    if (rule == Rule::comparing || rule == Rule::logical) {
      result.dtype = at::kBool;
    } else if (rule == Rule::real && !is_real(result.dtype)) {
      result.dtype = c10::get_default_dtype_as_scalartype();
      is_double |= result.dtype == at::kDouble;
    }
    result.is_number = first.is_number && last.is_number;
    result.dtype = result.is_number && is_real(result.dtype) ? at::kDouble : result.dtype;
    result.bound = result.dtype == at::kBool      ? 1
                   : rule == Rule::additive       ? first.bound + last.bound
                   : rule == Rule::multiplicative ? first.bound * last.bound
                                                  : result.bound;
    return is_real(result.dtype)       ? rule != Rule::bitwise
           : result.dtype == at::kBool ? rule != Rule::additive && rule != Rule::real_only
                                       : rule != Rule::bitwise && rule != Rule::real_only &&
                                             result.bound <= largest_integer;
  }

  // To its own dtype or to the one that it is compared in, whichever is narrower.
  bool rounded(int index, int operand, int other, Facts& result) {
    if (!copy(operand, result) || !infer(other)) {
      return false;
    }
    const at::ScalarType common = common_dtype({operand, other});
    const bool keeps_own = !result.is_number && is_real(result.dtype) &&
                           c10::elementSize(result.dtype) < c10::elementSize(common);
    const at::ScalarType dtype = keeps_own ? result.dtype : common;
    roundings[index] = is_real(dtype) ? rounding_to(dtype) : Rounding::none;
    return true;
  }

  bool cast(int index, at::ScalarType dtype, Facts& result) {
    const bool is_whole = !is_real(result.dtype) || (result.is_number && result.bound == 0);
    const bool is_possible =
        is_real(dtype) || dtype == at::kBool || (is_whole && result.bound <= largest_integer);
    const bool overflows = result.is_number && !fits(facts[steps_[index].operands.first], dtype);
    roundings[index] = dtype == result.dtype ? Rounding::none : rounding_to(dtype);
    is_double |= dtype == at::kDouble || (dtype == at::kBool && result.dtype == at::kDouble);
    result.dtype = dtype;
    result.is_number = false;
    return is_possible && !overflows;
  }

  bool expand(int target, Facts& result) const {
    const Shape& whole = facts[target].shape;
    for (int dim = 0; dim < max_rank && !is_contiguous; ++dim) {
      result.strides[dim] = Strided{&result.shape, &result.strides}.stride(dim, whole);
    }
    const bool is_possible = result.shape.expands_to(whole);
    result.shape = whole;
    return is_possible;
  }

  // Every step of a call must mean the same dimensions by a row.
  bool use_rows(DimSet dims, Facts& result) {
    result.uses_rows = true;
    row_dims = row_dims ? row_dims : dims;
    return dims != 0 && dims == row_dims;
  }

  bool unsqueeze(int dims, Facts& result) {
    const auto listed = list_of(arguments_[dims]);
    const int rank = result.shape.rank + (listed ? static_cast<int>(listed->size()) : 1);
    if (rank > max_rank || rank == result.shape.rank ||
        !use_rows(dims_of(arguments_[dims], rank), result)) {
      return false;
    }
    result.shape = result.shape.with_ones(row_dims);
    return lay_out({}, result);
  }

  bool take_row(const Shape& shape, Facts& result) {
    Shape own = shape.reduced(~row_dims);
    own.rank = std::bit_width(row_dims);
    result.is_reduced = true;
    row = row.value_or(own);
    return row == own;
  }

  bool reduce(const Step& step, DimSet dims, Facts& result) {
    if (!use_rows(dims, result) || !take_row(result.shape, result)) {
      return false;
    }
    is_double |= result.dtype == at::kDouble;
    if (!is_real(result.dtype) && (step.rule == Rule::sum || step.rule == Rule::sum_to)) {
      result.dtype = at::kLong;
      result.bound *= static_cast<double>(row->numel());
    }
    result.shape = result.shape.reduced(row_dims);
    return lay_out({}, result) &&
           (is_real(result.dtype) || (step.rule != Rule::mean && result.bound <= largest_integer));
  }

  // A sum along the row, or else nothing at all. The step's number tells the loop which.
  bool sum_to(int index, const Step& step, const Shape& target, Facts& result) {
    DimSet dims = 0;
    for (int dim = 0; dim < max_rank; ++dim) {
      dims |= DimSet(result.shape.sizes[dim] != target.sizes[dim]) << dim;
    }
    numbers[index] = dims != 0;
    if (dims == 0) {
      // Only the first column counts, which is right if the row holds copies.
      return target == result.shape && use_rows(row_dims ? row_dims : 1, result) &&
             target == target.reduced(row_dims);
    }
    return reduce(step, (dims & ~row_dims) == 0 ? row_dims : dims, result) &&
           result.shape == target;
  }

  // With one index for each row.
  bool index_into(int source, int dim, int index, Facts& result) {
    const Shape& shape = facts[source].shape;
    result.dtype = facts[source].dtype;
    result.bound = facts[source].bound;
    is_double |= result.dtype == at::kDouble;
    return use_rows(dims_of(arguments_[dim], shape.rank), result) && take_row(shape, result) &&
           facts[index].dtype == at::kLong && facts[index].shape == shape.reduced(row_dims) &&
           row->numel() <= largest_integer;
  }

  std::span<const Step> steps_;
  c10::ArrayRef<Argument> arguments_;
  bool watches_autograd_, refuses_halves_;
};

}  // namespace DERIVGEN_NAMESPACE::fusion
