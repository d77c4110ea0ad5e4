// The functions on tensors that formulas call.
#pragma once

#include "derivgen_formulas.h"
#include "derivgen_memory_impl.h"
#include "derivgen_modes_impl.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/einsum.h>
#include <ATen/ops/einsum_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/linalg_multi_dot.h>
#include <ATen/ops/linalg_multi_dot_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/real.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/forward_grad.h>
#include <torch/csrc/autograd/graph_task.h>

namespace DERIVGEN_NAMESPACE::formulas {

void not_implemented(const char* message) { TORCH_CHECK_NOT_IMPLEMENTED(false, message); }

Metadata metadata(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return {};
  }
  return {true, tensor.sym_sizes().vec(), tensor.scalar_type(), tensor.layout(), tensor.device()};
}

std::vector<Metadata> metadata(const Tensors& tensors) {
  return map_items(tensors, [](const at::Tensor& tensor) { return metadata(tensor); });
}

std::vector<Metadata> metadata(const std::optional<Tensors>& tensors) {
  return metadata(tensors.value_or(Tensors()));
}

bool has_complex(const std::optional<Tensors>& tensors) {
  const auto test = [](const at::Tensor& tensor) { return has_complex(tensor); };
  return tensors && std::ranges::any_of(*tensors, test);
}

bool any_present(const std::optional<Tensors>& tensors) {
  return tensors && std::ranges::any_of(*tensors, &at::Tensor::defined);
}

at::Tensor or_zeros(const at::Tensor& tensor, const Metadata& like) {
  if (tensor.defined() || !like.is_present) {
    return tensor;
  }
  return at::zeros_symint(like.sizes, like.dtype, like.layout, like.device, std::nullopt);
}

Tensors or_zeros(const std::optional<Tensors>& tensors, const std::vector<Metadata>& likes) {
  Tensors filled = tensors.value_or(Tensors());
  for (size_t index = 0; index < filled.size(); ++index) {
    filled[index] = or_zeros(filled[index], likes.at(index));
  }
  return filled;
}

at::Tensor stand_in(const Metadata& like) {
  if (!like.is_present) {
    return {};
  }
  return at::zeros({}, like.dtype, at::kStrided, like.device, std::nullopt).expand_symint(like.sizes);
}

at::Tensor fitted_gradient(const at::Tensor& gradient, const Metadata& like) {
  if (!gradient.defined() || !at::isFloatingType(like.dtype)) {
    return {};
  }
  const bool fits = gradient.sym_sizes().equals(like.sizes);
  return (fits ? gradient : gradient.sum_to_size_symint(like.sizes)).to(like.dtype);
}

at::Tensor fitted_tangent(at::Tensor tangent, const Metadata& like) {
  const bool is_complex = at::isComplexType(like.dtype);
  if (!tangent.defined() || !like.is_present || !(is_complex || at::isFloatingType(like.dtype))) {
    return {};
  }
  if (tangent.scalar_type() != like.dtype) {
    tangent = match_domain(tangent, is_complex).to(like.dtype);
  }
  const bool fits = tangent.is_nested() || tangent.sym_sizes().equals(like.sizes);
  return fits ? tangent : tangent.expand_symint(like.sizes);
}

at::Tensor zero_unless(bool is_present, at::Tensor product) {
  return is_present || !product.defined() ? product : at::zeros_like(product);
}

at::Tensor add_present(const at::Tensor& first, const at::Tensor& second) {
  if (!first.defined() || !second.defined()) {
    return first.defined() ? first : second;
  }
  return first + second;
}

at::Tensor add_gradients(const at::Tensor& gradient, const at::Tensor& more) {
  if (!gradient.defined() || !more.defined()) {
    return add_present(gradient, more);
  }
  return gradient.sum_to_size_symint(more.sym_sizes()) + more;
}

Shape broadcast_shapes(Shape first, Shape second) {
  if (first.size() < second.size()) {
    first.swap(second);
  }
  for (size_t back = 1; back <= second.size(); ++back) {
    if (c10::SymInt& size = first[first.size() - back]; size == 1) {
      size = second[second.size() - back];
    }
  }
  return first;
}

Shape reduced_shape(const Shape& sizes, const std::optional<std::vector<int64_t>>& dims,
                    bool keepdim) {
  Shape reduced;
  for (int64_t dim = 0; dim < length(sizes); ++dim) {
    const auto is_here = [&](int64_t other) { return other == dim || other + length(sizes) == dim; };
    if (dims && !dims->empty() && std::ranges::none_of(*dims, is_here)) {
      reduced.push_back(sizes[dim]);
    } else if (keepdim) {
      reduced.emplace_back(1);
    }
  }
  return reduced;
}

Shape unsqueezed_shape(Shape sizes, int64_t dim) {
  sizes.emplace(sizes.begin() + checked_index(dim, length(sizes) + 1), 1);
  return sizes;
}

at::Tensor uncast_matmul(const at::Tensor& left, const at::Tensor& right) {
  const at::ScalarType dtype = c10::promoteTypes(left.scalar_type(), right.scalar_type());
  const c10::impl::ExcludeDispatchKeyGuard without(c10::autocast_dispatch_keyset);
  return left.to(dtype).matmul(right.to(dtype));
}

// That vmap refuses a call on a list, but takes the calls that it is made of.
static bool has_batched_gradient(at::TensorList tensors) {
  return std::ranges::any_of(tensors, [](const at::Tensor& tensor) {
    return tensor.key_set().has(c10::DispatchKey::Batched);
  });
}

at::Tensor einsum(std::string_view equation, at::TensorList tensors, at::OptionalIntArrayRef path) {
  return has_batched_gradient(tensors)
             ? at::compositeimplicitautograd::einsum(equation, tensors, path)
             : at::einsum(equation, tensors, path);
}

at::Tensor linalg_multi_dot(at::TensorList tensors) {
  return has_batched_gradient(tensors) ? at::compositeimplicitautograd::linalg_multi_dot(tensors)
                                       : at::linalg_multi_dot(tensors);
}

bool is_surely(const at::Tensor& mask) {
  return !at::isTensorSubclassLike(mask) && !mask.is_meta() && mask.all().item<bool>();
}

int64_t block_size(const Tensors& tensors) {
  if (runtime::memory::is_rewriting() ||
      !std::all_of(tensors.begin(), tensors.end(), runtime::memory::is_plain)) {
    return 0;
  }
  if (const char* const size = std::getenv("DERIVGEN_BLOCK_SIZE"); size && *size) {
    const std::string_view digits = size;
    TORCH_CHECK_VALUE(digits.size() < 19 && digits.find_first_not_of("0123456789") == digits.npos,
                      "DERIVGEN_BLOCK_SIZE is `", size, "`, not a whole number below 10^18");
    return std::stoll(size);
  }
  return tensors[0].is_cpu() ? 1 << 20 : 1 << 26;
}

at::Tensor match_domain(at::Tensor gradient, bool is_complex) {
  return !is_complex && has_complex(gradient) ? at::real(gradient) : gradient;
}

Tensors match_domains(Tensors gradients, const std::vector<Metadata>& likes) {
  for (size_t index = 0; index < std::min(gradients.size(), likes.size()); ++index) {
    gradients[index] = match_domain(gradients[index], at::isComplexType(likes[index].dtype));
  }
  return gradients;
}

bool is_differentiating() {
  return at::GradMode::is_enabled() || runtime::is_transforming() ||
         torch::autograd::ForwardADLevel::try_get_by_idx(0);
}

bool is_tracked(const at::Tensor& tensor) {
  return runtime::is_differentiable(tensor) && is_differentiating();
}

bool retains_graph() { return torch::autograd::get_current_graph_task_keep_graph(); }

c10::List<std::optional<at::Tensor>> optionals(const Tensors& tensors) {
  c10::List<std::optional<at::Tensor>> items;
  for (const at::Tensor& tensor : tensors) {
    items.push_back(optional(tensor));
  }
  return items;
}

}  // namespace DERIVGEN_NAMESPACE::formulas
