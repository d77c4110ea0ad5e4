// What this thread and a tensor are taking part in: autocast, transforms, forward mode.
#pragma once

#include "derivgen_functorch_impl.h"
#include "derivgen_values.h"

#include <c10/core/impl/LocalDispatchKeySet.h>

// Their own header includes all of ATen, which would double the time to compile.
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API void set_autocast_dtype(at::DeviceType device_type, at::ScalarType dtype);
TORCH_API bool is_autocast_cache_enabled();
TORCH_API void set_autocast_cache_enabled(bool enabled);
}  // namespace at::autocast

namespace DERIVGEN_NAMESPACE::runtime {

using Key = c10::DispatchKey;

constexpr std::pair<Key, at::DeviceType> autocast_devices[] = {
    {Key::AutocastCPU, at::kCPU},
    {Key::AutocastCUDA, at::kCUDA},
    {Key::AutocastXPU, at::kXPU},
    {Key::AutocastMPS, at::kMPS},
    {Key::AutocastXLA, at::kXLA},
    {Key::AutocastHPU, at::kHPU},
    {Key::AutocastIPU, at::kIPU},
    {Key::AutocastMTIA, at::kMTIA},
    {Key::AutocastMAIA, at::kMAIA},
    {Key::AutocastPrivateUse1, at::kPrivateUse1},
};

inline bool is_transforming() {
  return c10::impl::tls_is_dispatch_key_included(Key::FuncTorchDynamicLayerBackMode);
}

// The autocast keys that are on. A transform hides them while it handles an op.
inline c10::DispatchKeySet autocast_keys() {
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  if (keys.included_.has(Key::FuncTorchDynamicLayerBackMode) && innermost_layer()) {
    keys = innermost_layer()->outer_keys.value_or(keys);
  }
  return c10::autocast_dispatch_keyset - keys.excluded_;
}

inline bool is_any_autocast_enabled() {
  return autocast_keys().has_any(c10::autocast_dispatch_keyset);
}

// For each of `autocast_devices`, its dtype, or `Undefined` if it is off. Empty if all are.
inline std::vector<int64_t> autocast_state() {
  std::vector<int64_t> state;
  if (const auto keys = autocast_keys(); keys.has_any(c10::autocast_dispatch_keyset)) {
    for (const auto& [key, device] : autocast_devices) {
      state.push_back(static_cast<int64_t>(keys.has(key) ? at::autocast::get_autocast_dtype(device)
                                                         : at::ScalarType::Undefined));
    }
  }
  return state;
}

// Autocast would hand a cast that a kernel made, which has no history, to later ops.
class WithoutAutocastCache {
 public:
  WithoutAutocastCache() { at::autocast::set_autocast_cache_enabled(false); }
  ~WithoutAutocastCache() { at::autocast::set_autocast_cache_enabled(was_enabled_); }

 private:
  bool was_enabled_ = at::autocast::is_autocast_cache_enabled();
};

// Turns on just the autocast that `autocast_state` gave.
class WithAutocast : WithoutAutocastCache {
 public:
  explicit WithAutocast(const std::vector<int64_t>& state) {
    auto keys = c10::impl::tls_local_dispatch_key_set();
    keys.excluded_ = keys.excluded_ | c10::autocast_dispatch_keyset;
    for (size_t index = 0; index < state.size(); ++index) {
      const auto [key, device] = autocast_devices[index];
      if (const auto dtype = at::ScalarType(state[index]); dtype != at::ScalarType::Undefined) {
        keys.excluded_ = keys.excluded_.remove(key);
        dtypes_.emplace_back(device, at::autocast::get_autocast_dtype(device));
        at::autocast::set_autocast_dtype(device, dtype);
      }
    }
    keys_.emplace(keys);
  }
  ~WithAutocast() {
    for (const auto& [device, dtype] : dtypes_) {
      at::autocast::set_autocast_dtype(device, dtype);
    }
  }

 private:
  std::optional<c10::impl::ForceDispatchKeyGuard> keys_;
  std::vector<std::pair<at::DeviceType, at::ScalarType>> dtypes_;
};

inline bool is_differentiable(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.is_floating_point() || tensor.is_complex());
}

inline const at::Tensor& tangent_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor._fw_grad(/*level=*/0) : absent_tensor;
}

inline bool has_tangent(const at::Tensor& tensor) { return tangent_of(tensor).defined(); }

inline bool is_followed(const at::Tensor& tensor) {
  return (tensor.requires_grad() && at::GradMode::is_enabled()) || has_tangent(tensor);
}

}  // namespace DERIVGEN_NAMESPACE::runtime
