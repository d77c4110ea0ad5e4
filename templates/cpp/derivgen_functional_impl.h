// Tracing cannot hold an op that returns what it overwrote, so it gets a copying twin.
// That returns the new value of each mutated argument, then the other returns.
#pragma once

#include "derivgen_entry_impl.h"

#include <ATen/FunctionalTensorWrapper.h>

namespace DERIVGEN_NAMESPACE::runtime {

// `copy_` would put an op with no derivative into a traced graph.
inline void replace_values(const at::Tensor& target, const at::Tensor& value) {
  namespace functional = at::functionalization::impl;
  if (!functional::isFunctionalTensor(target)) {
    target.copy_(value);
    return;
  }
  functional::replace_(target, functional::from_functional_tensor(value));
  functional::commit_update(target);
  functional::sync(target);
}

// The twin's kernel.
inline void run_on_copies(const Entry& entry, Values given, Stack& results) {
  const Signature& signature = entry.signature;
  Stack arguments = given.vec();
  change_tensors(arguments.data(), signature.mutated,
                 [](const at::Tensor& tensor) { return tensor.clone(); });
  Stack outputs = arguments;
  entry.callee.find().callBoxed(outputs);
  for (const size_t position : signature.mutated) {
    results.push_back(arguments[position]);
  }
  for (size_t position = 0; position < outputs.size(); ++position) {
    signature.written[position] ? void() : results.push_back(outputs[position]);
  }
}

// Does what the op with `signature` does, through its twin.
inline void call_twin(const Signature& signature, const Entry& twin, Stack& stack) {
  const Values arguments = signature.arguments_on(stack);
  Stack values = arguments.vec(), results;
  twin.callee.find().callBoxed(values);
  size_t next = 0;
  for (const size_t position : signature.mutated) {
    const std::vector<at::Tensor> targets = flatten(arguments, {position}),
                                  updated = flatten(values, {next++});
    for (size_t index = 0; index < targets.size(); ++index) {
      if (targets[index].defined()) {
        replace_values(targets[index], updated[index]);
      }
    }
  }
  for (size_t position = 0; position < signature.schema.returns().size(); ++position) {
    results.push_back(signature.written[position] ? arguments[signature.sources[position]]
                                                  : values[next++]);
  }
  replace_top(stack, signature.num_arguments, std::move(results));
}

}  // namespace DERIVGEN_NAMESPACE::runtime
