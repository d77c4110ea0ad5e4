// What a user's kernel needs beyond the dispatcher: casts, a loop for vmap, a check of `fake`.
#pragma once

#include "derivgen_batching_impl.h"

#include <ATen/ops/empty_strided.h>
#include <ATen/ops/stack.h>

namespace DERIVGEN_NAMESPACE::runtime {

// The kernel for `autocast`. The caller's dtype is that of the first tensor that it casts.
inline void call_with_casts(const Entry& entry, c10::DeviceType device,
                            const c10::OperatorHandle& op, Stack& stack) {
  check_schema(entry, op);
  const Signature& signature = entry.signature;
  const Operator& definition = entry.definition;
  const c10::impl::ExcludeDispatchKeyGuard without(c10::autocast_dispatch_keyset);
  std::optional<at::ScalarType> given;
  for (const size_t position : signature.tensors - signature.mutated) {
    change_tensors(top(stack, signature.num_arguments), {position}, [&](const at::Tensor& tensor) {
      if (!tensor.is_floating_point() || tensor.scalar_type() == at::kDouble ||
          tensor.device().type() != device) {
        return tensor;
      }
      given = given.value_or(tensor.scalar_type());
      at::Tensor cast = tensor.to(*definition.autocast);
      if (definition.reused[position] && !cast.is_same(tensor)) {
        memory::offer_cast(signature, cast);
      }
      return cast;
    });
  }
  op.callBoxed(stack);
  change_tensors(top(stack, signature.schema.returns().size()),
                 given ? definition.cast_back : Positions(), [&](const at::Tensor& tensor) {
                   return tensor.scalar_type() == definition.autocast ? tensor.to(*given) : tensor;
                 });
}

// PyTorch's own loop refuses lists, None, numbers and most writes.
inline bool needs_own_loop(const Signature& signature) {
  const auto is_tensor = [](const c10::Argument& item) {
    return item.type()->kind() == c10::TypeKind::TensorType;
  };
  return !signature.views && (signature.lists || signature.mutated ||
                              !std::ranges::all_of(signature.schema.returns(), is_tensor));
}

// One result of every sample, as one of the batch.
inline c10::IValue joined(const Stack& values, int64_t level, const char* title) {
  const c10::IValue& first = values[0];
  if (std::ranges::all_of(values, [](auto& item) { return unbox_tensor(item).defined(); })) {
    TensorVector tensors;
    std::ranges::transform(values, std::back_inserter(tensors), unbox_tensor);
    return functorch::addBatchDim(at::stack(tensors), 0, level);
  }
  for (const c10::IValue& item : values) {
    const bool is_same =
        item.isTensor() || first.isTensor()
            ? !unbox_tensor(item).defined() && !unbox_tensor(first).defined()
        : item.isList() && first.isList() ? item.toListRef().size() == first.toListRef().size()
                                          : item == first;
    TORCH_CHECK(is_same, "under vmap, ", title,
                " must return the same numbers, and leave out the same tensors, for every sample");
  }
  if (!first.isList()) {
    return first;
  }
  c10::impl::GenericList items = first.toList().copy();
  for (size_t index = 0; index < items.size(); ++index) {
    Stack column;
    for (const c10::IValue& item : values) {
      column.push_back(item.toListRef()[index]);
    }
    items.set(index, joined(column, level, title));
  }
  return items;
}

inline void looping_rule(const Entry& entry, Stack& stack) {
  const Signature& signature = entry.signature;
  const BelowVmap vmap;
  const Values arguments = signature.arguments_on(stack);
  const auto is_batched = [&](const at::Tensor& tensor) {
    return std::get<1>(functorch::unwrapTensorAtLevel(tensor, vmap.level)).has_value();
  };
  if (!any_tensor(arguments, signature.tensors, is_batched)) {
    return entry.callee.find().callBoxed(stack);
  }
  TORCH_CHECK(!any_tensor(arguments, signature.mutated, std::not_fn(is_batched)), "under vmap, ",
              entry.definition.title, " would overwrite one tensor for every sample; ",
              "make that tensor from a batched one, as with `new_zeros`");
  const auto size = formulas::convert<int64_t>(vmap.batch_size);
  TORCH_CHECK(size > 0, "vmap cannot run ", entry.definition.title, " on an empty batch");
  std::vector<Stack> columns(signature.schema.returns().size());
  for (int64_t index = 0; index < size; ++index) {
    Stack sample = arguments.vec();
    change_tensors(sample.data(), signature.tensors, [&](const at::Tensor& tensor) {
      const auto [plain, dim] = functorch::unwrapTensorAtLevel(tensor, vmap.level);
      return dim ? plain.select(*dim, index) : plain;
    });
    entry.callee.find().callBoxed(sample);
    for (size_t position = 0; position < columns.size(); ++position) {
      columns[position].push_back(sample[position]);
    }
  }
  Stack results;
  for (size_t position = 0; position < columns.size(); ++position) {
    results.push_back(signature.written[position]
                          ? arguments[signature.sources[position]]
                          : joined(columns[position], vmap.level, entry.definition.title));
  }
  replace_top(stack, signature.num_arguments, std::move(results));
}

inline Positions number_outputs(const Signature& signature) {
  const size_t count = signature.schema.returns().size();
  return Positions::of((uint64_t{1} << count) - 1) - signature.tensor_outputs;
}

// A traced graph holds the numbers that `fake` gave, whatever the kernel then returns.
inline void check_numbers(const Entry& entry, Values arguments, const Stack& results) {
  const Signature& signature = entry.signature;
  // An eager node keeps the kernel's own.
  const Positions seen = number_outputs(signature) - memory::lent_results(signature.schema.name());
  if (!entry.is_traced || !seen) {
    return;
  }
  Stack outlines = arguments.vec(), promised;
  change_tensors(outlines.data(), signature.tensors, [](const at::Tensor& tensor) {
    return at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(at::kMeta));
  });
  entry.definition.fake(outlines, promised);
  for (const size_t position : seen) {
    // As text, since equal numbers may be boxed as plain or as symbolic ones.
    const std::string actual = c10::str(results[position]), expected = c10::str(promised[position]);
    TORCH_CHECK(actual == expected, entry.definition.title, " returned ", actual,
                " where its `fake` gives ", expected, ", and a compiled graph uses that; ",
                "make `fake` compute the number, or return it in a tensor");
  }
}

}  // namespace DERIVGEN_NAMESPACE::runtime
