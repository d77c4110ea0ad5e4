// A registered op, and its kernels below autograd.
#pragma once

#include "derivgen_memory_impl.h"
#include "derivgen_shapes_impl.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

namespace DERIVGEN_NAMESPACE::runtime {

using Function = std::function<void(Values arguments, Stack& results)>;

struct Entry {
  Entry(const Operator& definition, c10::FunctionSchema schema, Function kernel)
      : definition(definition), signature(std::move(schema)), kernel(std::move(kernel)) {}

  // Whether the kernel is made of other ops, which something may need to see.
  bool is_made_of_ops() const { return kernel && !definition.is_opaque; }
  bool is_formula() const { return is_made_of_ops() && !signature.mutated; }

  // The arguments or the outputs that the derivatives of any dispatch key track.
  Positions tracked(Positions Derivatives::*which) const {
    Positions positions;
    for (const Derivatives& derivatives : definition.derivatives) {
      positions = positions | derivatives.*which;
    }
    return positions;
  }

  const Operator definition;
  const Signature signature;
  const Function kernel;  // Empty for an op that is defined elsewhere.
  const Callee callee{signature.schema.name().c_str(), signature.schema.overload_name().c_str(),
                      definition.title};
  const Entry* sample = nullptr;  // The op that this one runs on a batch, if it does.
  CompilerNotice* notice = nullptr;
  const Callee* inlined = nullptr;  // The op of `inlined_schema`.
  // The compiler refuses an op that returns both what it overwrote and something new.
  std::function<void(Stack&)> call_functionally;
  mutable std::atomic<bool> lacks_rule = false;  // Whether DTensor has been seen to.
  mutable std::atomic<bool> is_traced = false;   // Whether a graph has its `fake`'s numbers.
  mutable std::atomic<bool> is_schema_checked = false;
};

// The user's library may be loaded after this one, so this waits for the first call.
inline void check_schema(const Entry& entry, const c10::OperatorHandle& op) {
  if (!entry.kernel && !entry.is_schema_checked.load(std::memory_order_relaxed)) {
    TORCH_CHECK(!entry.signature.differs_from(op.schema()), entry.definition.title, " is `",
                entry.signature.schema, "` in the spec, but is defined as `", op.schema(), "`");
    entry.is_schema_checked = true;
  }
}

inline void check_dtypes(const Entry& entry, Values arguments) {
  const uint64_t dtypes = entry.definition.dtypes;
  for (const size_t position : dtypes ? entry.signature.tensors : Positions()) {
    for_each_tensor(arguments, {position}, [&](const at::Tensor& tensor) {
      const auto dtype = tensor.defined() ? c10::toRealValueType(tensor.scalar_type()) : at::kLong;
      if (!c10::isFloatingType(dtype) || (dtypes & dtype_set({dtype}))) {
        return;
      }
      std::string names;
      for (const at::ScalarType each : {at::kDouble, at::kFloat, at::kHalf, at::kBFloat16}) {
        if (dtypes & dtype_set({each})) {
          names += c10::str(names.empty() ? "" : ", ", each);
        }
      }
      TORCH_CHECK(false, entry.definition.title, " does not take ", tensor.scalar_type(), " for `",
                  entry.signature.schema.arguments()[position].name(), "`; its `dtypes` are ",
                  names);
    });
  }
}

inline void make_contiguous(const Entry& entry, MutableValues arguments) {
  if (entry.definition.contiguous) {
    change_tensors(arguments, entry.definition.contiguous,
                   [](const at::Tensor& tensor) { return tensor.contiguous(); });
  }
}

// Makes `results` share memory with `arguments` just as the schema says.
inline void conform(const Signature& signature, Values arguments, Stack& results) {
  c10::SmallVector<at::Tensor, 8> taken;
  for_each_tensor(arguments, signature.tensors, [&](const at::Tensor& tensor) {
    tensor.defined() && !memory::is_taken(tensor) ? taken.push_back(tensor) : void();
  });
  const Positions fresh = signature.tensor_outputs - signature.written - signature.views;
  const Positions lent = fresh & memory::lent_results(signature.schema.name());
  for (const bool is_lent : {false, true}) {
    change_tensors(results.data(), is_lent ? lent : fresh - lent, [&](const at::Tensor& tensor) {
      const auto is_shared = [&](const at::Tensor& other) { return is_alias(tensor, other); };
      const auto owner = std::ranges::find_if(taken, is_shared);
      taken.push_back(owner == taken.end() ? tensor
                      : is_lent            ? memory::lend(tensor, *owner)
                                           : tensor.clone());
      return taken.back();
    });
  }
  change_tensors(results.data(), signature.views, [&](const at::Tensor& tensor) {
    const auto is_same = [&](const at::Tensor& other) { return tensor.is_same(other); };
    return std::ranges::any_of(taken, is_same) ? tensor.alias() : tensor;
  });
  for (const size_t position : signature.written) {
    const size_t source = signature.sources[position];
    const auto targets = flatten(arguments, {source}), values = flatten(results, {position});
    for (size_t index = 0; index < targets.size(); ++index) {
      if (targets[index].defined() && !targets[index].is_same(values.at(index))) {
        targets[index].copy_(values[index]);
      }
    }
    results[position] = arguments[source];
  }
}

// The device to make current, since a kernel is launched on that one. A fake tensor may name
// one that the machine does not have.
inline std::optional<at::Device> accelerator_of(const Signature& signature, Values arguments) {
  std::optional<at::Device> device;
  for_each_tensor(arguments, signature.tensors, [&](const at::Tensor& tensor) {
    const c10::DispatchKeySet keys = tensor.key_set();
    if (!keys.has_backend(c10::BackendComponent::CPUBit) && !device && tensor.defined() &&
        !keys.has_backend(c10::BackendComponent::MetaBit) && !keys.has(Key::Python)) {
      device = tensor.device();
    }
  });
  return device;
}

inline std::optional<LoggedCall> logged(const Entry& entry, Values arguments) {
  if (!logs_shapes) {
    return std::nullopt;
  }
  return std::make_optional<LoggedCall>(advice_for(entry.definition, entry.signature.schema, arguments));
}

inline Stack results_of(const Entry& entry, const Function& kernel, MutableValues arguments) {
  const Signature& signature = entry.signature;
  const Values values(arguments, signature.num_arguments);
  check_dtypes(entry, values);
  make_contiguous(entry, arguments);
  std::optional<WithoutAutocastCache> cache;
  if (is_any_autocast_enabled()) {
    cache.emplace();
  }
  const c10::OptionalDeviceGuard device(accelerator_of(signature, values));
  const auto call = logged(entry, values);
  Stack results;
  kernel(values, results);
  if (entry.definition.may_alias && !results.empty()) {
    conform(signature, values, results);
  }
  fit_to_schema(results.data(), signature.schema.returns());
  return results;
}

// Replaces the arguments on `stack` with what `kernel` gives for them.
inline void run(const Entry& entry, const Function& kernel, Stack& stack) {
  const size_t count = entry.signature.num_arguments;
  replace_top(stack, count, results_of(entry, kernel, top(stack, count)));
}

// Whatever watches sees the calls in `forward`, and not the op.
inline void run_inlined(const Entry& entry, Stack& stack) {
  const Signature& signature = entry.signature;
  const Positions inputs = entry.tracked(&Derivatives::inputs);
  const auto present = [&](size_t count, Positions positions) {
    std::vector<at::Tensor> tensors = flatten(torch::jit::last(stack, count), positions);
    std::erase_if(tensors, [](const at::Tensor& tensor) { return !tensor.defined(); });
    return tensors;
  };
  Stack note{present(signature.num_arguments, inputs)};
  run(entry, entry.kernel, stack);
  if (inputs && may_differentiate_later()) {
    note.emplace_back(present(signature.sources.size(), entry.tracked(&Derivatives::outputs)));
    note.emplace_back(entry.definition.title);
    entry.inlined->call_boxed(note);
  }
}

// Such a view cannot be rebuilt from its base's strides.
inline bool reinterprets(const at::Tensor& view, const at::Tensor& base) {
  return view.scalar_type() != base.scalar_type() || view.is_conj() != base.is_conj() ||
         view.is_neg() != base.is_neg() || view.layout() != at::kStrided ||
         base.layout() != at::kStrided || view.is_nested() || base.is_nested();
}

inline void record_views(const Entry& entry, Values arguments, Stack& results) {
  using torch::autograd::CreationMeta;
  const Signature& signature = entry.signature;
  const Positions tracked = entry.tracked(&Derivatives::outputs);
  for (const size_t position : signature.views) {
    const at::Tensor& base = unbox_tensor(arguments[signature.sources[position]]);
    change_tensors(results.data(), {position}, [&](const at::Tensor& view) {
      if (!base.defined() || !tracked[position]) {
        return base.defined() ? torch::autograd::as_view(base, view, false, false) : view;
      }
      const bool is_opaque = reinterprets(view, base);
      // After a write, a view's history is rebuilt from strides, which loses the formula.
      const CreationMeta origin =
          c10::InferenceMode::is_enabled()                    ? CreationMeta::INFERENCE_MODE
          : !at::GradMode::is_enabled()                       ? CreationMeta::NO_GRAD_MODE
          : signature.list_outputs[position]                  ? CreationMeta::MULTI_OUTPUT_NODE
          : is_opaque || entry.definition.forbids_view_writes ? CreationMeta::IN_CUSTOM_FUNCTION
                                                              : CreationMeta::DEFAULT;
      std::unique_ptr<torch::autograd::ViewFunc> replay;
      std::function<at::Tensor(const at::Tensor&)> reverse;
      if (is_opaque) {
        const auto message =
            c10::str(entry.definition.title, " returns a view that cannot be written to");
        replay = std::make_unique<torch::autograd::ErroringViewFunc>(message);
        reverse = [message](const at::Tensor&) {
          return formulas::fail<at::Tensor>(message.c_str());
        };
      }
      return torch::autograd::as_view(base, view, true, true, std::move(replay), std::move(reverse),
                                      origin);
    });
  }
}

// A kernel that writes raw memory bumps no version, so stale tensors would go unseen.
inline void record_aliasing(const Entry& entry, const c10::OperatorHandle& op,
                            c10::DispatchKeySet keys, Stack& stack) {
  const Signature& signature = entry.signature;
  const Values arguments = signature.arguments_on(stack);
  Stack results = arguments.vec();
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &results);
  }
  for_each_tensor(arguments, signature.mutated, [](const at::Tensor& tensor) {
    tensor.defined() ? torch::autograd::impl::bump_version(tensor) : void();
  });
  record_views(entry, arguments, results);
  replace_top(stack, signature.num_arguments, std::move(results));
}

}  // namespace DERIVGEN_NAMESPACE::runtime
