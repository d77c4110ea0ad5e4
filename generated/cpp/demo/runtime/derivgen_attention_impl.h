// Attention by the kernel that autograd would use, with what that kernel's backward reads.
#pragma once

#include "derivgen_formulas.h"
#include "derivgen_modes_impl.h"

#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/ops/_fused_sdp_choice_ops.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/where.h>

namespace DERIVGEN_NAMESPACE::formulas {
namespace attention {

using at::SDPBackend;

struct Operands {
  at::Tensor query, key, value;
  std::optional<at::Tensor> mask;
};

// In autocast's dtype, and with a mask that is added to the scores.
inline Operands as_kernels_take(const Operands& given) {
  const at::DeviceType device = given.query.device().type();
  const c10::DispatchKey key = given.query.is_cpu() ? c10::DispatchKey::AutocastCPU : c10::DispatchKey::AutocastCUDA;
  const auto cast = [&](const at::Tensor& tensor) {
    const bool is_cast = !c10::impl::tls_is_dispatch_key_excluded(key) &&
                         tensor.is_floating_point() && tensor.scalar_type() != at::kDouble;
    return is_cast ? tensor.to(at::autocast::get_autocast_dtype(device)) : tensor;
  };
  Operands taken{cast(given.query), cast(given.key), cast(given.value), std::nullopt};
  if (given.mask && given.mask->defined()) {
    const at::Tensor zero = taken.query.new_zeros({});
    const bool is_boolean = given.mask->scalar_type() == at::kBool;
    taken.mask = is_boolean ? at::where(*given.mask, zero, zero - INFINITY) : cast(*given.mask);
  }
  return taken;
}

// The memory-efficient kernel takes a mask only if its strides are multiples of 16.
inline at::Tensor aligned_mask(const Operands& operands) {
  if (!operands.mask) {
    return {};
  }
  const c10::SymInt size = operands.mask->sym_size(-1);
  Shape sizes = operands.query.sym_sizes().vec();
  sizes.back() = operands.key.sym_size(-2);
  const at::Tensor padded = at::constant_pad_nd_symint(*operands.mask, {0, (16 - size % 16) % 16});
  return padded.contiguous().slice_symint(-1, 0, size).expand_symint(sizes);
}

// Plain maths where ATen would pad or repeat, or might choose otherwise for a gradient.
inline SDPBackend kernel_for(const Operands& operands, bool is_causal, bool enable_gqa) {
  const auto& [query, key, value, mask] = operands;
  const bool is_alike = !mask || mask->scalar_type() == query.scalar_type();
  if (!is_alike && mask->scalar_type() != at::kFloat) {
    return SDPBackend::math;
  }
  // Through the dispatcher, this raises under vmap and has another answer for fake tensors.
  const c10::DispatchKeySet keys(query.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA);
  const auto kernel = static_cast<SDPBackend>(at::_ops::_fused_sdp_choice::redispatch(
      keys, query, key, value, mask, 0.0, is_causal, std::nullopt, enable_gqa));
  const c10::SymInt width = query.sym_size(-1);
  bool fits;
  if (query.is_cpu()) {
    fits = true;
  } else if (kernel == SDPBackend::flash_attention) {
    fits = width % 8 == 0 && width <= 192;
  } else if (kernel == SDPBackend::efficient_attention) {
    const bool is_whole = !mask || mask->sym_size(-1) == key.sym_size(-2);
    fits = is_whole && is_alike && key.sym_size(1) == query.sym_size(1);
  } else {
    fits = kernel == SDPBackend::cudnn_attention && !mask && width <= 128 && query.sym_size(2) > 1;
  }
  return fits ? kernel : SDPBackend::math;
}

}  // namespace attention

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> attention_forward(
    const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
    const std::optional<at::Tensor>& attn_mask, double dropout_p, bool is_causal,
    std::optional<double> scale, bool enable_gqa) {
  using at::SDPBackend;
  attention::Operands operands{queries, keys, values, attn_mask};
  SDPBackend kernel = SDPBackend::math;
  const bool has_kernels = queries.is_cpu() || (queries.is_cuda() && at::hasCUDA());
  if (has_kernels && dropout_p == 0 && !queries.is_nested() && queries.sym_numel() != 0) {
    operands = attention::as_kernels_take(operands);
    kernel = attention::kernel_for(operands, is_causal, enable_gqa);
  }
  const auto& [query, key, value, mask] = operands;
  const at::TensorOptions options = at::dtype(query.dtype()).device(query.device());
  const auto name = [&] { return at::empty({0, static_cast<int64_t>(kernel)}, options); };
  const auto of_flash = [&](const auto& found) {
    return std::tuple(std::get<0>(found), name(), std::get<1>(found), std::get<6>(found), std::get<7>(found));
  };
  if (kernel == SDPBackend::math) {
    return {at::scaled_dot_product_attention(queries, keys, values, attn_mask, dropout_p, is_causal, scale, enable_gqa),
            name(), name(), name(), name()};
  }
  if (query.is_cpu()) {
    const auto [result, logsumexp] =
        at::_scaled_dot_product_flash_attention_for_cpu(query, key, value, 0.0, is_causal, mask, scale);
    return {result, name(), logsumexp, name(), name()};
  }
  if (kernel == SDPBackend::flash_attention) {
    return of_flash(at::_scaled_dot_product_flash_attention(query, key, value, 0.0, is_causal, false, scale));
  }
  if (kernel == SDPBackend::efficient_attention) {
    const auto [result, logsumexp, seed, offset] = at::_scaled_dot_product_efficient_attention(
        query, key, value, optional(attention::aligned_mask(operands)), true, 0.0, is_causal, scale);
    return {result, name(), logsumexp, seed, offset};
  }
  return of_flash(at::_scaled_dot_product_cudnn_attention(query, key, value, std::nullopt, true, 0.0, is_causal, false, scale));
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> attention_backward(
    const at::Tensor& grad, const at::Tensor& queries, const at::Tensor& keys,
    const at::Tensor& values, const std::optional<at::Tensor>& attn_mask, const at::Tensor& result,
    const at::Tensor& name, const at::Tensor& logsumexp, const at::Tensor& seed,
    const at::Tensor& offset, bool is_causal, std::optional<double> scale) {
  const attention::Operands operands = attention::as_kernels_take({queries, keys, values, attn_mask});
  const auto& [query, key, value, mask] = operands;
  if (query.is_cpu()) {
    // This raises if a compiled forward has run under another `sdpa_kernel`.
    const at::Tensor totals = logsumexp.expand_symint(query.sym_sizes().slice(0, 3));
    return at::_scaled_dot_product_flash_attention_for_cpu_backward(
        grad, query, key, value, result, totals, 0.0, is_causal, mask, scale);
  }
  const auto kernel = static_cast<at::SDPBackend>(name.sym_size(1).guard_int(__FILE__, __LINE__));
  if (kernel == at::SDPBackend::flash_attention) {
    return at::_scaled_dot_product_flash_attention_backward_symint(
        grad, query, key, value, result, logsumexp, {}, {}, query.sym_size(2), key.sym_size(2), 0.0,
        is_causal, seed, offset, scale);
  }
  if (kernel == at::SDPBackend::efficient_attention) {
    const auto found = at::_scaled_dot_product_efficient_attention_backward(
        grad, query, key, value, attention::aligned_mask(operands), result, logsumexp, seed, offset,
        0.0, {true, true, true, false}, is_causal, scale);
    return {std::get<0>(found), std::get<1>(found), std::get<2>(found)};
  }
  return at::_scaled_dot_product_cudnn_attention_backward_symint(
      grad, query, key, value, result, logsumexp, seed, offset, {}, {}, {}, query.sym_size(2),
      key.sym_size(2), 0.0, is_causal, scale);
}

}  // namespace DERIVGEN_NAMESPACE::formulas
