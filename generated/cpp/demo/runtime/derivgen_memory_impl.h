// Lets kernels reuse memory, and hidden values stay views, where no one could tell.
//
// Every op is right with copies, and makes them unless a scope says otherwise. A scope is
// open during one plain eager call or backward of an op, in the thread that runs it.
#pragma once

#include "derivgen_tracing_impl.h"

#include <ATen/SavedTensorHooks.h>
#include <torch/csrc/autograd/forward_grad.h>
#include <torch/csrc/autograd/graph_task.h>

namespace DERIVGEN_NAMESPACE::runtime::memory {

// Whether a transform, a mode or a trace may see or replace the calls.
inline bool is_rewriting() {
  return is_transforming() || c10::impl::TorchDispatchModeTLS::stack_len() > 0 ||
         c10::impl::tls_is_dispatch_key_included(Key::Tracer) ||
         torch::autograd::ForwardADLevel::try_get_by_idx(0);
}

inline bool is_plain(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet others({Key::Python, Key::Functionalize, Key::ZeroTensor,
                                        Key::Conjugate, Key::Negative, Key::Batched,
                                        Key::FuncTorchBatched, Key::FuncTorchGradWrapper});
  return tensor.defined() && !tensor.key_set().has_any(others) && !tensor.is_meta() &&
         tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.has_storage();
}

// Whether one C++ tensor, and no more, leads to this memory.
inline bool is_sole(const at::Tensor& tensor, bool counts_names) {
  if (!is_plain(tensor) || tensor.is_inference()) {
    return false;
  }
  const auto is_alone = [&](const at::TensorBase& item) {
    return releases::num_holders(item.unsafeGetTensorImpl(), item.use_count(), counts_names) == 1;
  };
  const c10::Storage& storage = tensor.storage();
  // No count shows that memory belongs to, say, a NumPy array.
  const bool is_own =
      storage.resizable() || storage.data_ptr().get() == storage.data_ptr().get_context();
  return is_own && is_alone(tensor) && (!tensor.is_view() || is_alone(tensor._base())) &&
         releases::num_holders(storage.unsafeGetStorageImpl(), storage.use_count(), true) ==
             1u + tensor.is_view();
}

class Scope {
 public:
  explicit Scope(const void* owner, const Operator* definition = nullptr, std::string_view name = {})
      : owner(owner), definition(definition), name(name), outer_(std::exchange(current, this)) {}
  ~Scope() { current = outer_; }
  Scope(const Scope&) = delete;

  static inline thread_local Scope* current = nullptr;
  const void* owner;
  const Operator* const definition;  // Null in backward.
  const std::string_view name;       // Of the op whose results `definition` calls its own.
  c10::SmallVector<c10::Storage, 2> offered, taken;

 private:
  Scope* const outer_;
};

inline bool is_taken(const at::Tensor& tensor) {
  return Scope::current && tensor.has_storage() &&
         std::ranges::any_of(Scope::current->taken, [&](const c10::Storage& storage) {
           return storage.is_alias_of(tensor.storage());
         });
}

// A copy that autocast made of an argument is the op's own.
inline void offer_cast(const Signature& signature, const at::Tensor& cast) {
  if (Scope::current && Scope::current->owner == &signature) {
    Scope::current->offered.push_back(cast.storage());
  }
}

// The results of the op `name` that no caller sees.
inline Positions lent_results(std::string_view name) {
  const Scope* const scope = Scope::current;
  if (!scope || !scope->definition || !scope->definition->lent) {
    return {};
  }
  return scope->definition->lent(name == scope->name ? "" : name.substr(name.find("::") + 2));
}

// `tensor` with the version of `owner`, so that backward notices a write to that.
inline at::Tensor lend(const at::Tensor& tensor, const at::Tensor& owner) {
  if (owner.is_inference() || tensor.is_inference()) {
    return c10::InferenceMode::is_enabled() ? tensor.variable_data() : tensor.clone();
  }
  at::Tensor alias = tensor.variable_data();
  torch::autograd::impl::set_version_counter(alias, torch::autograd::impl::version_counter(owner));
  return alias;
}

// Leaves a tensor whose every read raises.
inline void give_up(const at::TensorBase& tensor, const std::string& message) {
  const c10::Storage emptied(c10::Storage::use_byte_size_t(), tensor.storage().nbytes(),
                             at::DataPtr(nullptr, tensor.device()));
  emptied.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(message);
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(emptied);
}

// Runs `call` on the arguments on `stack`. Unless it `hides` results, a compiled graph may
// be calling.
inline void call_forward(const Operator& definition, const Signature& signature, size_t count,
                         Stack& stack, bool hides, c10::function_ref<void()> call) {
  if (!(definition.reused || definition.lent) ||
      (Scope::current && Scope::current->owner == &signature) || is_rewriting()) {
    return call();
  }
  const MutableValues arguments = top(stack, count);
  const Values values(arguments, count);
  if (any_tensor(values, signature.tensors, std::not_fn(is_plain)) ||
      !(hides || any_tensor(values, signature.tensors, is_followed))) {
    return call();
  }
  Scope scope(&signature, &definition, signature.schema.name());
  // A hook or a checkpoint may come back to a tensor that it does not hold.
  const bool may_consume = at::GradMode::is_enabled() &&
                           !at::SavedTensorDefaultHooks::get_hooks().has_value() &&
                           !torch::autograd::get_current_node();
  c10::SmallVector<std::pair<at::Tensor, size_t>, 2> given;
  for (const size_t position : may_consume ? definition.reused : Positions()) {
    const at::Tensor& tensor = unbox_tensor(arguments[position]);
    if (!tensor.defined()) {
      continue;
    }
    const at::TensorBase& whole = tensor.is_view() ? tensor._base() : tensor;
    if (!tensor.is_contiguous()) {
      arguments[position] = tensor.contiguous();
      scope.offered.push_back(arguments[position].toTensor().storage());
    } else if (!tensor.is_leaf() && !whole.is_leaf() && whole.nbytes() == tensor.nbytes() &&
               is_sole(tensor, /*counts_names=*/false)) {
      scope.offered.push_back(tensor.storage());
      given.emplace_back(tensor, position);
    }
  }
  const auto finish = c10::make_scope_exit([&] {
    for (const auto& [tensor, position] : given) {
      if (is_taken(tensor)) {
        const std::string message = c10::str(
            "this is a tensor that ", definition.title, " consumed as `",
            signature.schema.arguments()[position].name(),
            "`; use it before that call, or pass the op a clone");
        tensor.is_view() ? give_up(tensor._base(), message) : void();
        give_up(tensor, message);
      }
    }
  });
  call();
}

// A subclass or a batch may have a kernel run several times on the other tensors.
inline bool may_repeat(const at::Tensor& tensor) { return tensor.defined() && !is_plain(tensor); }

inline bool may_reuse_in_backward(const Node* node, const std::vector<at::Tensor>& gradients) {
  return !at::GradMode::is_enabled() && !is_rewriting() &&
         torch::autograd::get_current_node().get() == node &&
         std::ranges::none_of(gradients, may_repeat);
}

inline void close_unless_plain(const Node* node, const at::Tensor& tensor) {
  if (Scope::current && Scope::current->owner == node && may_repeat(tensor)) {
    Scope::current->owner = nullptr;
    Scope::current->offered.clear();
  }
}

inline void offer_gradient(Scope& scope, at::Tensor& gradient) {
  if (is_plain(gradient) && !gradient.is_contiguous()) {
    gradient = gradient.contiguous();
  }
  if (is_sole(gradient, /*counts_names=*/true)) {
    scope.offered.push_back(gradient.storage());
  }
}

}  // namespace DERIVGEN_NAMESPACE::runtime::memory

namespace DERIVGEN_NAMESPACE::formulas {

at::Tensor reusable(const at::Tensor& tensor) {
  namespace memory = runtime::memory;
  memory::Scope* const scope = memory::Scope::current;
  if (scope && memory::is_plain(tensor) && tensor.is_non_overlapping_and_dense()) {
    const auto found = std::ranges::find_if(scope->offered, [&](const c10::Storage& storage) {
      return storage.is_alias_of(tensor.storage());
    });
    if (found != scope->offered.end()) {
      scope->taken.push_back(*found);
      scope->offered.erase(found);
      return tensor.variable_data();
    }
  }
  return copy(tensor);
}

}  // namespace DERIVGEN_NAMESPACE::formulas
