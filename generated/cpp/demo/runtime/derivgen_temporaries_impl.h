// When a spare tensor is overwritten.
#pragma once

#include "derivgen_formulas.h"
#include "derivgen_memory_impl.h"

#include <ATen/ScalarOps.h>
#include <ATen/ops/add.h>
#include <ATen/ops/div.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/result_type.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/select_backward.h>
#include <ATen/ops/slice_backward.h>
#include <ATen/ops/sub.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

namespace DERIVGEN_NAMESPACE::formulas {
namespace {

// Whether nothing records, replaces or traces the calls.
bool is_unobserved() { return !at::GradMode::is_enabled() && !runtime::memory::is_rewriting(); }

at::Tensor tensor_of(Spare::Operand& operand) {
  return operand.spare ? in_place(std::move(*operand.spare)) : std::move(operand.tensor);
}

template <class Other>
at::Tensor combined(Spare::Operator which, const at::Tensor& left, const Other& right) {
  using enum Spare::Operator;
  return which == add        ? left.add(right)
         : which == subtract ? left.sub(right)
         : which == multiply ? left.mul(right)
                             : left.div(right);
}

void combine_into(at::Tensor& target, Spare::Operator which, const at::Tensor& left,
                  const at::Tensor& right) {
  using enum Spare::Operator;
  which == add        ? at::add_out(target, left, right)
  : which == subtract ? at::sub_out(target, left, right)
  : which == multiply ? at::mul_out(target, left, right)
                      : at::div_out(target, left, right);
}

// As ATen passes a number on, so that it has no say in the dtype.
at::Tensor wrapped(const at::Scalar& number) { return at::native::wrapped_scalar_tensor(number); }

Spare scattered(const at::Tensor& values, c10::SymIntArrayRef sizes, const Tensors& indices,
                Spare::Addition add, c10::function_ref<at::Tensor(const at::Tensor&)> added) {
  const auto is_plain = [](const at::Tensor& item) {
    return !item.defined() || runtime::memory::is_plain(item);
  };
  if (is_unobserved() && is_plain(values) && std::ranges::all_of(indices, is_plain)) {
    return Spare(values.options(), sizes, std::move(add), /*is_scattered=*/true);
  }
  return Spare(added(values.new_zeros_symint(sizes)));
}

bool is_shielded(const at::Tensor& tensor) {
  return is_differentiating() || !tensor.dim() || !tensor.is_floating_point();
}

}  // namespace

Spare::operator at::Tensor() && {
  if (add_) {
    tensor_ = at::zeros_symint(sizes_, options_);
    std::exchange(add_, nullptr)(tensor_);
  }
  return std::move(tensor_);
}

bool Spare::is_writable(const at::Tensor& tensor) {
  return is_unobserved() && runtime::memory::is_plain(tensor) && tensor.is_floating_point() &&
         tensor.is_non_overlapping_and_dense() && tensor.storage().use_count() == 1 &&
         // Autocast widens the operands of some functions, but not in place.
         (tensor.itemsize() >= 4 ||
          c10::impl::tls_local_dispatch_key_set().excluded_.has_all(c10::autocast_dispatch_keyset));
}

bool Spare::is_plain(const Operand& other) {
  return other.tensor.defined() ? runtime::memory::is_plain(other.tensor)
                                : !other.number.isComplex() && !other.number.isSymbolic();
}

bool Spare::fits(const at::Tensor& tensor, const Operand& operand) {
  const at::Tensor& other = operand.tensor;
  if (!is_plain(operand) || !other.defined()) {
    return is_plain(operand);
  }
  if (other.device() != tensor.device() || other.dim() > tensor.dim() ||
      (other.dtype() != tensor.dtype() && at::result_type(tensor, other) != tensor.scalar_type())) {
    return false;
  }
  c10::SmallVector<std::pair<int64_t, int64_t>, 6> strides;
  for (int64_t dim = -other.dim(); dim < 0; ++dim) {
    if (other.size(dim) != 1 && other.size(dim) != tensor.size(dim)) {
      return false;
    }
    if (other.size(dim) > 1 && other.stride(dim)) {
      strides.emplace_back(tensor.stride(dim), other.stride(dim));
    }
  }
  std::ranges::sort(strides);
  return std::ranges::is_sorted(strides, {}, &std::pair<int64_t, int64_t>::second);
}

bool Spare::goes_into(const at::Tensor& total) const {
  return is_writable(total) && total.sym_sizes().equals(sizes_) &&
         total.dtype() == options_.dtype() && total.device() == options_.device() &&
         // Small terms that come one by one would be lost beside a large half.
         (!is_scattered_ || (total.itemsize() >= 4 && total.is_contiguous()));
}

Spare Spare::apply(Operator which, Operand left, Operand right) {
  if (which == Operator::add && left.spare && right.spare) {
    const auto [total, part] =
        right.spare->add_ ? std::pair(left.spare, right.spare) : std::pair(right.spare, left.spare);
    total->tensor_ = in_place(std::move(*total));
    if (part->add_ && part->goes_into(total->tensor_)) {
      std::exchange(part->add_, nullptr)(total->tensor_);
      return std::move(*total);
    }
  }
  // The caller holds its arguments until the end of the statement, and these go sooner.
  at::Tensor first = tensor_of(left), second = tensor_of(right);
  const auto has_room = [](const at::Tensor& own, const at::Tensor& other, const Operand& given) {
    return is_writable(own) && fits(own, other.defined() ? Operand(other) : given);
  };
  at::Tensor* const target = left.spare && has_room(first, second, right)    ? &first
                             : right.spare && has_room(second, first, left) ? &second
                                                                            : nullptr;
  if (target) {
    combine_into(*target, which, first.defined() ? first : wrapped(left.number),
                 second.defined() ? second : wrapped(right.number));
    return Spare(std::move(*target));
  }
  if (!first.defined()) {  // Only a difference starts with a number.
    return Spare(at::rsub(second, left.number));
  }
  return Spare(second.defined() ? combined(which, first, second)
                                : combined(which, first, right.number));
}

Spare Spare::of_view(Operand values, c10::SymIntArrayRef sizes,
                     std::function<at::Tensor(const at::Tensor&)> view,
                     c10::function_ref<at::Tensor(const at::Tensor&)> backward) {
  if (values.spare && values.spare->add_) {
    Spare& inner = *values.spare;
    const auto add = [inner, view](const at::Tensor& whole) mutable {
      const at::Tensor part = view(whole);
      part.sym_sizes().equals(inner.sizes_) ? inner.add_(part)
                                            : void(part.add_(in_place(std::move(inner))));
    };
    inner.add_ = nullptr;
    return Spare(inner.options_, sizes, add, inner.is_scattered_);
  }
  const at::Tensor tensor = tensor_of(values);
  if (!is_unobserved() || !runtime::memory::is_plain(tensor)) {
    return Spare(backward(tensor));
  }
  const auto add = [tensor, view](const at::Tensor& whole) { view(whole).add_(tensor); };
  return Spare(tensor.options(), sizes, add, /*is_scattered=*/false);
}

Spare slice_backward(Spare::Operand values, c10::SymIntArrayRef sizes, int64_t dim,
                     const c10::SymInt& start, const c10::SymInt& end, const c10::SymInt& step) {
  return Spare::of_view(
      std::move(values), sizes,
      [=](const at::Tensor& whole) { return whole.slice_symint(dim, start, end, step); },
      [&](const at::Tensor& part) {
        return at::slice_backward_symint(part, sizes, dim, start, end, step);
      });
}

Spare select_backward(Spare::Operand values, c10::SymIntArrayRef sizes, int64_t dim,
                      const c10::SymInt& index) {
  return Spare::of_view(
      std::move(values), sizes,
      [=](const at::Tensor& whole) { return whole.select_symint(dim, index); },
      [&](const at::Tensor& part) { return at::select_backward_symint(part, sizes, dim, index); });
}

Spare gather_backward(at::Tensor given, c10::SymIntArrayRef sizes, int64_t dim,
                      const at::Tensor& index) {
  const at::Tensor values = std::move(given);
  return scattered(
      values, sizes, {index},
      [=](const at::Tensor& whole) { whole.scatter_add_(dim, index, values); },
      [&](const at::Tensor& zeros) { return zeros.scatter_add(dim, index, values); });
}

Spare index_select_backward(at::Tensor given, c10::SymIntArrayRef sizes, int64_t dim,
                            const at::Tensor& index) {
  const at::Tensor values = std::move(given);
  return scattered(
      values, sizes, {index},
      [=](const at::Tensor& whole) { whole.index_add_(dim, index, values); },
      [&](const at::Tensor& zeros) { return zeros.index_add(dim, index, values); });
}

Spare index_backward(at::Tensor given, c10::SymIntArrayRef sizes, const Tensors& indices) {
  const at::Tensor values = std::move(given);
  return scattered(
      values, sizes, indices,
      [=](const at::Tensor& whole) { whole.index_put_(optionals(indices), values, true); },
      [&](const at::Tensor& zeros) { return zeros.index_put(optionals(indices), values, true); });
}

at::Tensor shield(const at::Tensor& condition, const at::Tensor& tensor, const at::Scalar& filler) {
  return is_shielded(tensor) ? at::where(condition, tensor, filler) : tensor;
}

at::Tensor shield(const at::Tensor& condition, const at::Scalar& filler, const at::Tensor& tensor) {
  return is_shielded(tensor) ? at::where(condition, filler, tensor) : tensor;
}

}  // namespace DERIVGEN_NAMESPACE::formulas
