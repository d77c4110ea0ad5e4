// What this thread and a tensor are taking part in: autocast, transforms, forward mode.
#pragma once

#include "derivgen_functorch_impl.h"
#include "derivgen_values.h"

#include <c10/core/impl/LocalDispatchKeySet.h>

// Their own header includes all of ATen, which would double the time to compile.
namespace at::autocast {
TORCH_API bool is_autocast_enabled(at::DeviceType device_type);
TORCH_API void set_autocast_enabled(at::DeviceType device_type, bool enabled);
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

inline bool is_autocast_enabled(at::DeviceType device) {
  for (const auto& [key, type] : autocast_devices) {
    if (type == device) {
      return autocast_keys().has(key);
    }
  }
  return false;
}

// Autocast would hand a cast that a kernel made, which has no history, to later ops.
class WithoutAutocastCache {
 public:
  WithoutAutocastCache() { at::autocast::set_autocast_cache_enabled(false); }
  ~WithoutAutocastCache() { at::autocast::set_autocast_cache_enabled(was_enabled_); }

 private:
  bool was_enabled_ = at::autocast::is_autocast_cache_enabled();
};

class WithAutocast : WithoutAutocastCache {
 public:
  WithAutocast(at::DeviceType device, at::ScalarType dtype) : device_(device) {
    at::autocast::set_autocast_enabled(device, true);
    at::autocast::set_autocast_dtype(device, dtype);
  }
  ~WithAutocast() {
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_dtype(device_, dtype_);
  }

 private:
  at::DeviceType device_;
  bool was_enabled_ = at::autocast::is_autocast_enabled(device_);
  at::ScalarType dtype_ = at::autocast::get_autocast_dtype(device_);
};

inline bool is_differentiable(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.is_floating_point() || tensor.is_complex());
}

inline const at::Tensor& tangent_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor._fw_grad(/*level=*/0) : absent_tensor;
}

inline bool has_tangent(const at::Tensor& tensor) { return tangent_of(tensor).defined(); }

}  // namespace DERIVGEN_NAMESPACE::runtime
