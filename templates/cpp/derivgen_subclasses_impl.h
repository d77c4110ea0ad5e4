// DTensor and jagged tensors, which take only the ops that they have a rule for.
#pragma once

#include "derivgen_entry_impl.h"

namespace DERIVGEN_NAMESPACE::runtime::subclasses {

inline bool are_among(const Entry& entry, Stack& stack) {
  const Signature& signature = entry.signature;
  return any_tensor(signature.arguments_on(stack), signature.tensors, [](const at::Tensor& tensor) {
    if (!tensor.key_set().has(Key::Python)) {
      return false;
    }
    void* const object = releases::python_object(tensor.unsafeGetTensorImpl()->pyobj_slot());
    return tensor.is_nested() || (object && python::has_attribute(object, "placements"));
  });
}

// Hands them the calls in `forward`, unless the user has given DTensor a rule.
inline void call(const Entry& entry, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                 Stack& stack) {
  const auto succeeds = [&](bool is_whole) {
    try {
      Stack own = stack;
      is_whole ? op.redispatchBoxed(keys, &own) : run_inlined(entry, own);
      stack = std::move(own);
      return true;
    } catch (const std::exception& error) {
      if (!python::take_error("sharding strategy", error)) {
        throw;
      }
      entry.lacks_rule = is_whole;
      return false;
    }
  };
  const bool can_inline = entry.is_made_of_ops();
  const bool is_jagged = any_tensor(entry.signature.arguments_on(stack), entry.signature.tensors,
                                    std::mem_fn(&at::Tensor::is_nested));
  const bool skips_whole = can_inline && (is_jagged || entry.lacks_rule);
  const c10::OperatorName& name = op.operator_name();
  TORCH_CHECK_NOT_IMPLEMENTED(
      (!skips_whole && succeeds(true)) || (can_inline && succeeds(false)),
      "DTensor has no sharding strategy for ", entry.definition.title,
      " or for a kernel in it; add one with ",
      "torch.distributed.tensor.experimental.register_sharding(torch.ops.",
      std::string(name.name).replace(name.name.find("::"), 2, "."), ".",
      name.overload_name.empty() ? "default" : name.overload_name, ")");
}

}  // namespace DERIVGEN_NAMESPACE::runtime::subclasses
