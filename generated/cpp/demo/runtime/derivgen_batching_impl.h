// vmap for an op that is a formula, with no loop and no rule from the user.
//
// Running the formula on batched tensors would let an outer transform differentiate the
// formula itself, and ignore the spec. So the batches are handed to a second, private op.
// Its kernel and its node are the first op's, run under a vmap of their own.
//
// That op's last argument has a row for each vmap, outermost first: the batch size, the
// randomness, and for each tensor whether it has this batch dimension.
#pragma once

#include "derivgen_node_impl.h"

#include <c10/util/ScopeExit.h>

namespace DERIVGEN_NAMESPACE::runtime {

using TensorVector = std::vector<at::Tensor>;

// The innermost vmap, below which calls go while this lives.
struct BelowVmap : functorch::DynamicLayer::Vmap {
  BelowVmap() : Vmap(std::get<Vmap>(innermost_layer()->details)) {}
  const int64_t level = innermost_layer()->level;
  const c10::impl::ExcludeDispatchKeyGuard below{
      c10::DispatchKeySet({Key::FuncTorchBatched, Key::FuncTorchVmapMode})};
};

// For `entry`, which is `batched` itself if this vmap is around another.
inline void batching_rule(const Entry& entry, const Entry& batched, Stack& stack) {
  const Signature& signature = entry.signature;
  const BelowVmap vmap;
  const MutableValues arguments = top(stack, signature.num_arguments);
  std::vector<c10::SymInt> rows{vmap.batch_size, static_cast<int64_t>(vmap.randomness)};
  TensorVector tensors = flatten(signature.arguments_on(stack), signature.tensors);
  bool is_batched = entry.definition.is_random;
  for (at::Tensor& tensor : tensors) {
    std::optional<int64_t> dim;
    if (tensor.defined()) {
      std::tie(tensor, dim) = functorch::unwrapTensorAtLevel(tensor, vmap.level);
      tensor = dim.value_or(0) ? tensor.movedim(*dim, 0) : tensor;
    }
    rows.emplace_back(dim ? 1 : 0);
    is_batched |= dim.has_value();
  }
  if (!is_batched) {
    return entry.callee.find().callBoxed(stack);
  }
  unflatten(arguments, signature.tensors, tensors);
  if (&entry == &batched) {
    rows = formulas::concatenate(rows, stack.back().toSymIntVector());
    stack.pop_back();
  }
  stack.emplace_back(rows);
  batched.callee.find().callBoxed(stack);
  change_tensors(
      top(stack, signature.sources.size()), signature.tensor_outputs,
      [&](const at::Tensor& tensor) { return functorch::addBatchDim(tensor, 0, vmap.level); });
}

// Under a dispatch mode a kernel runs with these shut out, where no vmap could begin.
inline c10::impl::LocalDispatchKeySet with_transforms_allowed() {
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  keys.excluded_ =
      keys.excluded_ -
      c10::DispatchKeySet({Key::FuncTorchDynamicLayerFrontMode, Key::FuncTorchGradWrapper,
                           Key::FuncTorchBatched, Key::FuncTorchVmapMode});
  return keys;
}

// One call of the private op, and the way back to one sample of it.
class Batch {
 public:
  // Takes a sample's arguments, outputs and extra tensors.
  using Sample = c10::function_ref<TensorVector(Values, Values, TensorVector)>;
  static constexpr int64_t always = -1;  // The column of what has every batch dimension.

  Batch(const Signature& signature, Values arguments, Values outputs)
      : signature_(signature),
        arguments_(arguments.slice(0, signature.num_arguments)),
        outputs_(outputs),
        rows_(arguments.back().toSymIntVector()),
        layout_(layout_of(arguments_, signature.tensors, signature.lists)) {}

  // The columns of the rows' flags that hold for the tensors at `positions`.
  std::vector<int64_t> columns(Positions positions) const {
    std::vector<int64_t> found;
    for (const size_t position : positions) {
      for (size_t column = layout_.start(position); column < layout_.stop(position); ++column) {
        found.push_back(column);
      }
    }
    return found;
  }

  // The batch dimensions that a tensor does not have.
  std::vector<int64_t> shared_dims(int64_t column) const {
    std::vector<int64_t> dims;
    for (size_t row = 0; row * width() < rows_.size(); ++row) {
      has_dim(row, column) ? void() : dims.push_back(row);
    }
    return dims;
  }

  // Each result has every batch dimension.
  TensorVector run(Sample sample, const TensorVector& extras,
                   std::vector<int64_t> extra_columns) const {
    const Positions produced = outputs_.empty() ? Positions() : signature_.tensor_outputs;
    TensorVector tensors =
        formulas::concatenate(flatten(arguments_, signature_.tensors), flatten(outputs_, produced));
    const size_t num_own = tensors.size();
    std::vector<int64_t> all_columns = columns(signature_.tensors);
    all_columns.resize(num_own, always);
    extra_columns.resize(extras.size(), always);
    const c10::impl::ForceDispatchKeyGuard allowed(with_transforms_allowed());
    return mapped(0, formulas::concatenate(tensors, extras),
                  formulas::concatenate(all_columns, extra_columns),
                  [&](const TensorVector& items) {
                    Stack arguments = arguments_.vec(), outputs = outputs_.vec();
                    unflatten(arguments.data(), signature_.tensors, items);
                    unflatten(outputs.data(), produced, c10::ArrayRef(items).slice(layout_.size()));
                    return sample(arguments, outputs, {items.begin() + num_own, items.end()});
                  });
  }

 private:
  size_t width() const { return 2 + layout_.size(); }

  bool has_dim(size_t row, int64_t column) const {
    return column == always || rows_[row * width() + 2 + column] != 0;
  }

  TensorVector mapped(size_t row, TensorVector tensors, const std::vector<int64_t>& columns,
                      c10::function_ref<TensorVector(const TensorVector&)> function) const {
    if (row * width() == rows_.size()) {
      return function(tensors);
    }
    const c10::SymInt& size = rows_[row * width()];
    const auto randomness = formulas::convert<int64_t>(rows_[row * width() + 1]);
    const int64_t level = functorch::initAndPushDynamicLayer(
        functorch::TransformType::Vmap, size, static_cast<functorch::RandomnessType>(randomness));
    const auto pop = c10::make_scope_exit([] { functorch::popDynamicLayerAndDeleteMetadata(); });
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (tensors[index].defined() && has_dim(row, columns[index])) {
        tensors[index] = functorch::addBatchDim(tensors[index], 0, level);
      }
    }
    TensorVector results = mapped(row + 1, std::move(tensors), columns, function);
    for (at::Tensor& result : results) {
      if (result.defined()) {
        const auto [plain, dim] = functorch::unwrapTensorAtLevel(result, level);
        result = dim ? plain.movedim(*dim, 0)
                     : plain.expand_symint(formulas::concatenate({size}, plain.sym_sizes().vec()));
      }
    }
    return results;
  }

  const Signature& signature_;
  Values arguments_, outputs_;
  std::vector<c10::SymInt> rows_;
  Layout layout_;
};

inline void run_batched(const Entry& entry, Values arguments, Stack& results) {
  const Signature& signature = entry.signature;
  const auto sample = [&](Values arguments, Values, TensorVector) {
    Stack own = arguments.vec();
    make_contiguous(entry, own.data());
    entry.kernel(own, results);
    return flatten(results, signature.tensor_outputs);
  };
  const TensorVector tensors = Batch(signature, arguments, {}).run(sample, {}, {});
  unflatten(results.data(), signature.tensor_outputs, tensors);
}

class BatchedNode final : public Node {
  void save_outputs(Values arguments, Values outputs, Positions) override {
    const Signature& signature = state.entry->signature;
    arguments_ = record(arguments, signature.tensors, state.derivatives->arguments_read, false);
    outputs_ = record(outputs, signature.tensor_outputs, state.derivatives->outputs_read, true);
  }

  void backward(const Tensors& gradients, Positions needs, Tensors& results) override {
    const Entry& entry = *state.entry->sample;
    const Stack arguments = restore(arguments_, entry.signature.tensors);
    const Stack outputs = restore(outputs_, entry.signature.tensor_outputs);
    const auto sample = [&](Values arguments, Values outputs, TensorVector incoming) {
      const auto node = make_node(entry, *state.derivatives);
      node->state.is_in_graph = false;
      node->save_inputs(arguments, needs);
      node->save_outputs(arguments, outputs, needs);
      Tensors own{results.layout, TensorVector(results.flat.size())};
      node->backward({gradients.layout, std::move(incoming)}, needs, own);
      // The engine would sum a broadcast gradient over the batch instead.
      const TensorVector inputs = flatten(arguments, state.inputs.positions);
      for (size_t index = 0; index < inputs.size(); ++index) {
        at::Tensor& gradient = own.flat[index];
        const bool is_given = gradient.defined() && inputs[index].defined();
        gradient = is_given ? gradient.sum_to_size_symint(inputs[index].sym_sizes()) : at::Tensor();
      }
      return own.flat;
    };
    const Batch batch(entry.signature, arguments, outputs);
    results.flat = batch.run(sample, gradients.flat, {});
    const std::vector<int64_t> columns = batch.columns(state.inputs.positions);
    for (size_t index = 0; index < columns.size(); ++index) {
      const std::vector<int64_t> dims = batch.shared_dims(columns[index]);
      if (!dims.empty() && results.flat[index].defined()) {
        results.flat[index] = results.flat[index].sum(dims);
      }
    }
  }

  // In `values`, a list of tensors is its length, and a tensor is None.
  struct Record {
    Stack values;
    std::vector<Saved> tensors;
  };

  Record record(Values values, Positions positions, Positions read, bool is_output) const {
    Record record{values.vec()};
    for (const size_t position : positions) {
      const c10::IValue& value = values[position];
      record.values[position] =
          value.isList() ? c10::IValue(int64_t(value.toListRef().size())) : c10::IValue();
      for_each_tensor(values, {position}, [&](const at::Tensor& tensor) {
        record.tensors.push_back(read[position] ? keep(tensor, is_output)
                                                : keep(formulas::stand_in(formulas::metadata(tensor))));
      });
    }
    return record;
  }

  Stack restore(const Record& record, Positions positions) {
    Stack values = record.values;
    const TensorVector tensors = unpack(record.tensors);
    auto next = tensors.begin();
    for (const size_t position : positions) {
      c10::IValue& value = values[position];
      const int64_t length = value.isInt() ? value.toInt() : 1;
      value = value.isInt()     ? c10::IValue(TensorVector(next, next + length))
              : next->defined() ? c10::IValue(*next)
                                : c10::IValue();
      next += length;
    }
    return values;
  }

  void visit(Fields& fields) override {
    fields(arguments_.values, arguments_.tensors, outputs_.values, outputs_.tensors);
  }

  void release() override {
    Node::release(arguments_.tensors);
    Node::release(outputs_.tensors);
  }

  Record arguments_, outputs_;
};

NodePointer make_node(const Entry& entry, const Derivatives& derivatives) {
  NodePointer node = entry.sample ? make<BatchedNode>() : derivatives.make();
  node->state.entry = &entry;
  node->state.derivatives = &derivatives;
  node->state.inputs.positions = derivatives.inputs;
  node->state.outputs.positions = derivatives.outputs;
  return node;
}

inline void fit_tangents(TensorVector& tangents, const TensorVector& outputs) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    const at::Tensor& output = outputs[index];
    const formulas::Metadata like = output.is_nested()  // It may have no sizes.
                                        ? formulas::Metadata{true, {}, output.scalar_type()}
                                        : formulas::metadata(output);
    tangents[index] = formulas::fitted_tangent(tangents[index], like);
  }
}

inline void batched_tangents(const Entry& entry, const Derivatives& derivatives, Values arguments,
                             Values outputs, const Tensors& tangents, Tensors& results) {
  // An autograd kernel runs in the middle of its transform, where no vmap can begin. So
  // this steps back to the code that called the op.
  std::optional<c10::impl::LocalDispatchKeySet> outer_keys;
  if (const functorch::DynamicLayer* layer = innermost_layer()) {
    std::swap(outer_keys, layer->outer_keys);
  }
  const auto restore = c10::make_scope_exit([&] {
    if (outer_keys) {
      functorch::getDynamicLayerStack().back().outer_keys = outer_keys;
    }
  });
  const c10::impl::ForceDispatchKeyGuard outside(
      outer_keys.value_or(c10::impl::tls_local_dispatch_key_set()));
  const auto sample = [&](Values arguments, Values outputs, TensorVector incoming) {
    Tensors own{results.layout, TensorVector(results.flat.size())};
    derivatives.tangents(arguments, outputs, {tangents.layout, std::move(incoming)}, own);
    fit_tangents(own.flat, flatten(outputs, derivatives.outputs));
    return own.flat;
  };
  const Batch batch(entry.signature, arguments, outputs);
  results.flat = batch.run(sample, tangents.flat, batch.columns(derivatives.inputs));
}

}  // namespace DERIVGEN_NAMESPACE::runtime
