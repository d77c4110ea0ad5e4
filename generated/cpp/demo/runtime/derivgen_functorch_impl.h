// The stack of torch.func transforms.
//
// PyTorch's header for it includes a JSON library that the wheels leave out, so this
// declares the little that is needed. `DynamicLayer` has to match PyTorch's layout, which
// is the same in every supported release, and which `innermost_layer` checks.
#pragma once

#include "derivgen_releases.h"

#include <ATen/functorch/BatchedTensorImpl.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <variant>

namespace at::functorch {

enum class RandomnessType : int;
enum class TransformType { Torch, Vmap, Grad, Jvp, Functionalize };

struct DynamicLayer {
  struct Vmap {
    c10::SymInt batch_size;
    RandomnessType randomness;
  };
  struct Flags {
    bool first, second;
  };

  TransformType type;
  int64_t level;
  // Set while the layer is handling an op: the keys of the code that called that op.
  mutable std::optional<c10::impl::LocalDispatchKeySet> outer_keys;
  std::shared_ptr<bool> is_alive;
  std::variant<int64_t, Flags, Flags, Vmap, Flags> details;
};

// Its first field, which is all that is read.
struct TensorWrapper : c10::TensorImpl {
  Tensor value;
};

TORCH_API TensorWrapper* maybeGetTensorWrapper(const Tensor& tensor);
TORCH_API Tensor unwrapIfDead(const Tensor& tensor);
TORCH_API int64_t initAndPushDynamicLayer(TransformType type, std::optional<c10::SymInt> batch_size,
                                          std::optional<RandomnessType> randomness,
                                          std::optional<bool> grad_mode = {},
                                          std::optional<bool> forward_grad_mode = {},
                                          std::optional<bool> adds_back_views = {}
                                              DERIVGEN_LATER_LAYER_PARAMETERS);
TORCH_API DynamicLayer popDynamicLayerAndDeleteMetadata();
TORCH_API const std::vector<DynamicLayer>& getDynamicLayerStack();
TORCH_API std::tuple<Tensor, std::optional<int64_t>> unwrapTensorAtLevel(const Tensor& tensor,
                                                                         int64_t level);

}  // namespace at::functorch

namespace DERIVGEN_NAMESPACE::runtime {

namespace functorch = at::functorch;

// Null outside any transform. A push may move the layers.
inline const functorch::DynamicLayer* innermost_layer() {
  const auto& layers = functorch::getDynamicLayerStack();
  TORCH_CHECK(layers.empty() || layers.back().level == static_cast<int64_t>(layers.size()),
              "derivgen's nodes do not support vmap in this release of torch");
  return layers.empty() ? nullptr : &layers.back();
}

inline const at::Tensor& without_transforms(const at::Tensor& tensor) {
  if (const auto* const wrapper = functorch::maybeGetTensorWrapper(tensor)) {
    return without_transforms(wrapper->value);
  }
  const auto* const batched = functorch::maybeGetBatchedImpl(tensor);
  return batched ? without_transforms(batched->value()) : tensor;
}

}  // namespace DERIVGEN_NAMESPACE::runtime
