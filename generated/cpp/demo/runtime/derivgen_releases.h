// All that differs between the releases of PyTorch that these nodes run on.
#pragma once

#include "derivgen_config.h"

#include <torch/version.h>

#define DERIVGEN_TORCH (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR)

#if DERIVGEN_TORCH < 208 && !defined(DERIVGEN_ALLOW_ANY_TORCH)
#error "These nodes need torch 2.8 or later. To try this one anyway, define DERIVGEN_ALLOW_ANY_TORCH and run `derivgen verify`."
#endif

#if DERIVGEN_TORCH >= 213
#include <torch/csrc/autograd/node.h>
#else
#include <torch/csrc/autograd/function.h>
#endif
#include <torch/csrc/autograd/variable.h>

// The parameters of `initAndPushDynamicLayer` that come after the first six.
#if DERIVGEN_TORCH >= 212
#define DERIVGEN_LATER_LAYER_PARAMETERS , std::optional<bool> inference_mode = {}
#else
#define DERIVGEN_LATER_LAYER_PARAMETERS
#endif

namespace DERIVGEN_NAMESPACE::runtime::releases {

#ifdef DERIVGEN_ALLOW_ANY_TORCH
inline constexpr bool is_unknown = false;
#else
inline constexpr bool is_unknown = DERIVGEN_TORCH > 216;
#endif

#if DERIVGEN_TORCH >= 213

template <class T>
using Pointer = c10::intrusive_ptr<T>;

template <class T>
Pointer<T> make_node() {
  return c10::make_intrusive<T>();
}

struct Node : torch::autograd::TraceableFunction {
  virtual void release() {}
  // A weak reference keeps the object, which must not keep its tensors.
  void release_resources() final {
    TraceableFunction::release_resources();
    release();
  }
};

#else

template <class T>
using Pointer = std::shared_ptr<T>;

template <class T>
Pointer<T> make_node() {
  return Pointer<T>(new T(), torch::autograd::deleteNode);  // It frees a long chain in a loop.
}

struct Node : torch::autograd::TraceableFunction {
  virtual void release() {}
};

#endif

// Gives the node that `tensor`'s history now ends in, which for a view wraps the edge's.
inline Pointer<torch::autograd::Node> rebase_history(const at::Tensor& tensor,
                                                     torch::autograd::Edge edge) {
#if DERIVGEN_TORCH >= 214
  return torch::autograd::impl::rebase_history(tensor, std::move(edge));
#else
  torch::autograd::impl::rebase_history(tensor, std::move(edge));
  return {};
#endif
}

// The dtype that the engine casts a gradient to, if any.
template <class Metadata>
std::optional<at::ScalarType> gradient_dtype(const Metadata& expected) {
  if constexpr (requires { expected.grad_dtype(); }) {
    return expected.grad_dtype();
  } else {
    return c10::typeMetaToScalarType(expected.options().dtype());
  }
}

// The Python object of a subclass's tensor.
template <class Slot>
void* python_object(const Slot* slot) {
  if constexpr (requires { slot->load_pyobj(); }) {
    return slot->load_pyobj();
  } else {
    return slot->_unchecked_untagged_pyobj();
  }
}

// How many hold a tensor or a storage. Its Python object counts only with `counts_names`, and
// if something names it.
template <class Object>
size_t num_holders(Object* object, size_t use_count, bool counts_names) {
  auto& slot = *object->pyobj_slot();
  if constexpr (requires { slot.has_unique_reference(); }) {
    return use_count - (counts_names ? slot.has_unique_reference() : slot.load_pyobj() != nullptr);
  } else {  // Here an object with no name holds nothing, and is held instead.
    return use_count - (!counts_names && python_object(&slot) && !slot.owns_pyobj());
  }
}

template <class T>
void announce([[maybe_unused]] const Pointer<T>& node) {
#if DERIVGEN_TORCH >= 214
  torch::autograd::fire_node_creation_hooks(node);
#endif
}

}  // namespace DERIVGEN_NAMESPACE::runtime::releases
