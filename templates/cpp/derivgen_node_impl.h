// What every node does in backward, in eager mode and under compiled autograd.
#pragma once

#include "derivgen_entry_impl.h"

#include <torch/csrc/dynamo/compiled_autograd.h>

namespace DERIVGEN_NAMESPACE::runtime {

// A node that is in no graph yet, and has kept nothing.
NodePointer make_node(const Entry& entry, const Derivatives& derivatives);

std::vector<at::Tensor> Tensors::many(size_t position) const {
  return {flat.begin() + layout.start(position), flat.begin() + layout.stop(position)};
}

void Tensors::set(size_t position, std::vector<at::Tensor> tensors) {
  const size_t start = layout.start(position), length = layout.stop(position) - start;
  TORCH_CHECK(tensors.empty() || tensors.size() == length, "a formula gave ", tensors.size(),
              " tensors for a list of ", length);
  std::ranges::move(tensors, flat.begin() + start);
}

Saved Node::keep(const at::Tensor& tensor, bool is_output) const {
  if (!state.is_in_graph) {
    return {.lent = tensor};
  }
  const bool is_written_view =
      is_output && state.entry->signature.written && tensor.defined() && tensor.is_view();
  return {{tensor, is_output, is_written_view}, is_output};
}

at::Tensor Node::unpack(const Saved& saved) {
  if (!state.is_in_graph) {
    return saved.lent;
  }
  at::Tensor tensor = saved.variable.unpack(saved.is_output ? getptr() : nullptr);
  if (state.derivatives->reused_gradients || state.derivatives->reuses_saved) {
    memory::close_unless_plain(this, tensor);
  }
  return tensor;
}

void Node::let_go() {
  if (!formulas::retains_graph() && torch::autograd::get_current_node().get() == this) {
    release();
  }
}

// Once the node has let go of what it saved, whatever holds that shows in a count.
void Node::offer_saved(const at::Tensor& tensor) {
  memory::Scope* const scope = memory::Scope::current;
  if (scope && scope->owner == this && !formulas::retains_graph()) {
    release();
    if (memory::is_sole(tensor, /*counts_names=*/true)) {
      scope->offered.push_back(tensor.storage());
    }
  }
}

void Node::release(std::vector<Saved>& saved) {
  for (Saved& item : saved) {
    release(item);
  }
}

void Node::release(std::optional<std::vector<Saved>>& saved) { saved ? release(*saved) : void(); }

void Node::release_variables() {
  const std::lock_guard lock(mutex_);
  release();
}

std::string Node::name() const { return state.derivatives->name; }

Positions Node::wanted() const {
  Positions needs;
  const size_t first = state.first_edge;
  for (const size_t position : state.inputs.positions) {
    for (size_t index = state.inputs.start(position); index < state.inputs.stop(position);
         ++index) {
      if (task_should_compute_output(index == first ? 0 : index == 0 ? first : index)) {
        needs.add(position);
      }
    }
  }
  return needs;
}

std::vector<at::Tensor> Node::run(std::vector<at::Tensor>&& gradients, Positions needs) {
  std::optional<WithAutocast> autocast;
  if (!state.autocast.empty() || is_any_autocast_enabled()) {
    autocast.emplace(state.autocast);
  }
  Tensors results{state.inputs, std::vector<at::Tensor>(state.inputs.size())};
  const Positions reused = state.derivatives->reused_gradients;
  std::optional<memory::Scope> scope;
  if ((reused || state.derivatives->reuses_saved) && state.is_in_graph && !state.entry->sample &&
      memory::may_reuse_in_backward(this, gradients)) {
    scope.emplace(this);
    for (const size_t position : reused) {
      memory::offer_gradient(*scope, gradients[state.outputs.start(position)]);
    }
  }
  std::optional<LoggedCall> call;
  if (logs_shapes) {  // No `shapes` gives kernels to a backward that is being recorded.
    call.emplace(at::GradMode::is_enabled() ? "" : state.advice);
  }
  backward({state.outputs, std::move(gradients)}, needs, results);
  if (state.first_edge) {
    std::swap(results.flat[0], results.flat[state.first_edge]);
  }
  return std::move(results.flat);
}

std::vector<at::Tensor> Node::apply(std::vector<at::Tensor>&& gradients) {
  // Another thread may be about to release what is saved.
  const std::lock_guard lock(mutex_);
  return run(std::move(gradients), wanted());
}

// Compiled autograd. It keys its cache on a node's constants, puts stand-ins for the
// tensors and sizes, and later calls a function of those stand-ins.

void Fields::visit(formulas::Metadata& metadata) {
  (*this)(metadata.is_present, metadata.sizes, metadata.dtype, metadata.layout, metadata.device);
}

void Node::visit_all(Fields& fields) {
  fields(state.inputs.ends, state.outputs.ends, state.first_edge, state.autocast);
  visit(fields);
}

struct FieldVisitor final : Fields {
  std::function<void(Saved&)> on_tensor;
  std::function<void(c10::SymInt&)> on_size;
  std::function<void(c10::IValue&)> on_constant = [](c10::IValue&) {};

  void tensor(Saved& saved) override { on_tensor(saved); }
  void size(c10::SymInt& size) override { on_size(size); }
  void constant(c10::IValue& value) override { on_constant(value); }
};

// Its own `collect` would make a number an input of the graph, by its address.
inline void collect_constant(torch::autograd::CompiledNodeArgs& key, const c10::IValue& value) {
  key.collect(value.tagKind());
  if (value.isList()) {
    key.collect(static_cast<uint64_t>(value.toListRef().size()));
    for (const c10::IValue& item : value.toListRef()) {
      collect_constant(key, item);
    }
  } else if (value.isScalar()) {
    key.collect(value.toScalar());
  } else if (value.isGenerator()) {
    key.collect(reinterpret_cast<uint64_t>(value.toGenerator().unsafeGetGeneratorImpl()));
  } else {
    key.collect(c10::str(value));
  }
}

void Node::compiled_args(torch::autograd::CompiledNodeArgs& key) const {
  key.collect(c10::str(state.entry->signature.schema.operator_name(), name()));
  FieldVisitor collect;
  collect.on_tensor = [&](Saved& saved) { key.collect(saved.variable, saved.is_output); };
  collect.on_size = [&](c10::SymInt& size) { key.collect(size); };
  collect.on_constant = [&](c10::IValue& value) { collect_constant(key, value); };
  const_cast<Node*>(this)->visit_all(collect);
}

std::vector<at::Tensor> Node::apply_with_saved(const std::vector<at::Tensor>& gradients,
                                               torch::autograd::SwapSavedVariables& swap) {
  namespace compiled = torch::dynamo::autograd;
  Stack traced, constants;
  std::vector<c10::TypePtr> types;
  FieldVisitor lift;
  lift.on_tensor = [&](Saved& saved) {
    swap.before(saved.variable);
    traced.emplace_back(unpack(saved));
    types.push_back(c10::TensorType::get());
    swap.after(saved.variable);
  };
  lift.on_size = [&](c10::SymInt& size) {
    swap.before(size);
    traced.emplace_back(size);
    types.push_back(c10::SymIntType::get());
    swap.after(size);
  };
  lift.on_constant = [&](c10::IValue& value) { constants.push_back(value); };
  visit_all(lift);

  const auto function = [entry = state.entry, derivatives = state.derivatives, constants,
                         needs = wanted()](const std::vector<at::Tensor>& gradients,
                                           const Stack& traced) {
    auto next_traced = traced.begin(), next_constant = constants.begin();
    FieldVisitor fill;
    fill.on_tensor = [&](Saved& saved) { saved.lent = unbox_tensor(*next_traced++); };
    fill.on_size = [&](c10::SymInt& size) { size = next_traced++->toSymInt(); };
    fill.on_constant = [&](c10::IValue& value) { value = *next_constant++; };
    const auto node = make_node(*entry, *derivatives);
    node->state.is_in_graph = false;
    node->visit_all(fill);
    return node->run(std::vector(gradients), needs);
  };
  const auto& compiler = compiled::getPyCompilerInterface();
  // As a custom function it gets a name of its own, which its constants need.
  const std::string bound = compiler->bind_function(swap.get_py_compiler(), name(), function, types,
                                                    /*is_custom_function=*/true);
  using Shapes = std::vector<std::optional<torch::autograd::InputMetadata>>;
  return compiler->call_function(
      swap.get_py_compiler(), "apply_functional", bound, gradients, traced,
      compiled::IValuePacker<Shapes>::pack(compiled::get_input_metadata(next_edges())));
}

}  // namespace DERIVGEN_NAMESPACE::runtime
