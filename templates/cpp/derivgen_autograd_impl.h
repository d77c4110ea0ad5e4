// The autograd kernel: puts a node into the graph, and gives the outputs their tangents.
#pragma once

#include "derivgen_batching_impl.h"
#include "derivgen_subclasses_impl.h"

namespace DERIVGEN_NAMESPACE::runtime {

inline at::Tensor untracked(const at::Tensor& tensor) {
  return tensor.requires_grad() || has_tangent(tensor) ? tensor.detach() : tensor;
}

// One call of an op, from its autograd kernel.
class AutogradCall {
 public:
  AutogradCall(const Entry& entry, const Derivatives& derivatives, Stack& stack)
      : entry_(entry),
        signature_(entry.signature),
        derivatives_(derivatives),
        stack_(stack),
        mutable_arguments_(top(stack, signature_.num_arguments)),
        arguments_(mutable_arguments_, signature_.num_arguments) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys) {
    check_schema(entry_, op);
    if (derivatives_.constants) {
      change_tensors(mutable_arguments_, derivatives_.constants - signature_.mutated, untracked);
    }
    make_contiguous(entry_, mutable_arguments_);
    if (keys.has(Key::Python)) {
      entry_.notice->give_if_compiling();
    }
    find_what_is_tracked();
    if (entry_.definition.reads_needs) {
      pass_on_needs();
    }
    refuse_complex(arguments_, derivatives_.inputs | derivatives_.constants);
    if (signature_.mutated) {
      prepare_writes();
    }
    if (!needs_ && !has_tangents_ && !signature_.views) {
      return call_below(op, keys, stack_);
    }
    if (needs_) {
      start_node();
    }
    const Stack originals = has_tangents_ ? primals_before_kernel() : Stack();
    Stack outputs = results_below(op, keys);
    signature_.place_written(arguments_, outputs);
    refuse_complex(outputs, derivatives_.outputs - derivatives_.guarded);
    separate_outputs(outputs);
    if (node_) {
      set_history(outputs);
    }
    if (has_tangents_) {
      set_tangents(originals, outputs);
    }
    if (node_) {  // Last, so that a saved output has its history and its tangent.
      node_->save_outputs(arguments_, outputs, needs_);
      if (is_attached_) {
        rebased_ ? releases::announce(rebased_) : releases::announce(node_);
      }
    }
    outputs.resize(signature_.schema.returns().size());
    replace_top(stack_, signature_.num_arguments, std::move(outputs));
  }

 private:
  void find_what_is_tracked() {
    const bool records = at::GradMode::is_enabled();
    for (const size_t position : derivatives_.inputs) {
      for_each_tensor(arguments_, {position}, [&](const at::Tensor& tensor) {
        if (records && tensor.defined() && tensor.requires_grad()) {
          needs_.add(position);
        }
        has_tangents_ = has_tangents_ || has_tangent(tensor);
      });
    }
    if (derivatives_.condition && (needs_ || has_tangents_) &&
        !derivatives_.condition(arguments_)) {
      needs_ = {};
      has_tangents_ = false;
    }
  }

  // A kernel cannot tell from its tensors, since torch.func unwraps them and a compiled graph
  // runs without autograd. So every level sets its bits in an argument, which a trace records.
  void pass_on_needs() {
    c10::IValue& bits = mutable_arguments_[signature_.num_arguments - (entry_.sample ? 2 : 1)];
    for (const size_t position : derivatives_.inputs) {
      bits = bits.toInt() | int64_t{any_tensor(arguments_, {position}, is_followed)} << position;
    }
  }

  void refuse_complex(Values values, Positions positions) const {
    if (derivatives_.refuses_complex && (needs_ || has_tangents_)) {
      TORCH_CHECK_NOT_IMPLEMENTED(
          !any_tensor(values, positions, std::mem_fn(&at::Tensor::is_complex)),
          entry_.definition.title,
          " has no complex derivative; if its formulas hold, add `complex: true`");
    }
  }

  // Refuses a write before it is made.
  void prepare_writes() {
    const bool is_tracked = needs_ || has_tangents_;
    Positions rewritten;
    for (const size_t position :
         is_tracked ? derivatives_.outputs & signature_.written : Positions()) {
      rewritten.add(signature_.sources[position]);
    }
    for (const size_t position : signature_.mutated) {
      any_tensor(arguments_, {position}, [&](const at::Tensor& tensor) {
        torch::autograd::check_inplace(tensor, needs_ || tensor.requires_grad());
        TORCH_CHECK_NOT_IMPLEMENTED(
            rewritten[position] || !is_followed(tensor), entry_.definition.title, " overwrites `",
            signature_.schema.arguments()[position].name(),
            "`, which is being differentiated, and has no formula for that");
        return false;
      });
    }
    // The write would change such an input unseen.
    change_tensors(
        mutable_arguments_, is_tracked ? signature_.tensors - signature_.mutated : Positions(),
        [&](const at::Tensor& tensor) {
          const auto overlaps = [&](const at::Tensor& other) { return is_alias(tensor, other); };
          return any_tensor(arguments_, signature_.mutated, overlaps) ? tensor.clone() : tensor;
        });
  }

  void start_node() {
    node_ = make_node(entry_, derivatives_);
    Node::State& state = node_->state;
    if (signature_.lists) {
      state.inputs = layout_of(arguments_, derivatives_.inputs, signature_.lists);
    }
    torch::autograd::edge_list edges;
    edges.reserve(state.inputs.size());
    state.autocast = autocast_state();
    if (logs_shapes) {
      state.advice = advice_for(entry_.definition, signature_.schema, arguments_);
    }
    for_each_tensor(arguments_, derivatives_.inputs, [&](const at::Tensor& tensor) {
      edges.push_back(tensor.defined() ? torch::autograd::impl::gradient_edge(tensor)
                                       : torch::autograd::Edge());
    });
    // After a write to a view, autograd takes the first edge for that view's.
    if (const Positions written = derivatives_.outputs & signature_.written) {
      const size_t first = state.inputs.start(signature_.sources[*written]);
      if (first < edges.size()) {
        state.first_edge = first;
        std::swap(edges[0], edges[first]);
      }
    }
    node_->set_next_edges(std::move(edges));
    node_->save_inputs(arguments_, needs_);
  }

  // Redispatching shows in the time of a small op, so it is skipped if it would only find
  // the op's own kernel.
  Stack results_below(const c10::OperatorHandle& op, c10::DispatchKeySet keys) const {
    const Key next = (keys & c10::after_autograd_keyset).highestPriorityTypeId();
    if ((next == Key::CPU || next == Key::CUDA) && entry_.is_formula() && !signature_.views &&
        !op.hasKernelForDispatchKey(next)) {
      const at::AutoDispatchBelowADInplaceOrView below;
      return results_of(entry_, entry_.kernel, mutable_arguments_);
    }
    Stack stack = arguments_.vec();
    call_below(op, keys, stack);
    return stack;
  }

  void call_below(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) const {
    const bool has_aliases = signature_.views || signature_.mutated;
    const c10::impl::ExcludeDispatchKeyGuard below(
        has_aliases ? c10::autograd_dispatch_keyset
                    : c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    keys = keys & c10::after_autograd_keyset;
    if (keys.has_any(c10::DispatchKeySet({Key::Python, Key::Functionalize}))) {
      if (must_be_inlined()) {
        return run_inlined(entry_, stack);
      }
      if (entry_.call_functionally && is_in(Mode::FUNCTIONAL)) {
        return entry_.call_functionally(stack);
      }
      if (subclasses::are_among(entry_, stack)) {
        return subclasses::call(entry_, op, keys, stack);
      }
    }
    const c10::OptionalDeviceGuard device(entry_.kernel ? std::nullopt
                                                        : accelerator_of(signature_, arguments_));
    op.redispatchBoxed(keys, &stack);
  }

  // A trace has no autocast state when it is run, and only a plain one can hold this view.
  bool must_be_inlined() const {
    const bool is_plain_trace = is_in(Mode::PROXY) && !is_in(Mode::FUNCTIONAL);
    return entry_.is_formula() && !is_transforming() &&
           (is_any_autocast_enabled() || (signature_.views && !is_plain_trace));
  }

  // Keeps this op's history off the tensors that are not its own to give one.
  void separate_outputs(Stack& outputs) const {
    const Positions fresh = signature_.tensor_outputs - signature_.written - signature_.views;
    if (!entry_.kernel) {
      change_tensors(outputs.data(), fresh, [&](const at::Tensor& tensor) {
        const auto is_shared = [&](const at::Tensor& input) { return is_alias(tensor, input); };
        return any_tensor(arguments_, signature_.tensors, is_shared) ? tensor.detach().clone()
                                                                     : tensor;
      });
    }
    // A tangent is laid out as its output is, so it could not be written to an expanded one.
    if (has_tangents_) {
      change_tensors(outputs.data(), derivatives_.outputs & fresh, [](const at::Tensor& tensor) {
        const bool is_strided = tensor.layout() == at::kStrided && !tensor.is_nested();
        return is_strided && !tensor.is_non_overlapping_and_dense() ? tensor.clone() : tensor;
      });
    }
    // A view inherits its base's history, even if it is not differentiable.
    if (signature_.views) {
      const bool is_skipped = derivatives_.condition && !needs_ && !has_tangents_;
      change_tensors(outputs.data(),
                     is_skipped ? signature_.views : signature_.views - derivatives_.outputs,
                     untracked);
    }
  }

  void set_history(Values outputs) {
    namespace autograd = torch::autograd;
    if (signature_.list_outputs) {
      node_->state.outputs = layout_of(outputs, derivatives_.outputs, signature_.list_outputs);
    }
    for (const size_t position : derivatives_.outputs) {
      for_each_tensor(outputs, {position}, [&](const at::Tensor& tensor) {
        if (!is_differentiable(tensor)) {
          node_->add_input_metadata(autograd::Node::undefined_input());
          return;
        }
        autograd::Edge edge(node_, node_->add_input_metadata(tensor));
        is_attached_ = true;
        if (signature_.written[position]) {
          rebased_ = releases::rebase_history(tensor, std::move(edge));
        } else {
          autograd::impl::set_gradient_edge(tensor, std::move(edge));
        }
      });
    }
  }

  static at::Tensor primal(const at::Tensor& tensor) {
    return has_tangent(tensor) ? tensor._fw_primal(/*level=*/0) : tensor;
  }

  // Empty unless the kernel is about to overwrite what the tangents read.
  Stack primals_before_kernel() const {
    if (!derivatives_.tangents_read_original) {
      return {};
    }
    Stack values = arguments_.vec();
    // A buffer is no output, and is read as the kernel left it.
    for (const size_t position : signature_.written) {
      change_tensors(values.data(), {signature_.sources[position]},
                     [](const at::Tensor& tensor) { return primal(tensor).clone(); });
    }
    return values;
  }

  void set_tangents(const Stack& originals, Values outputs) const {
    const TensorVector tracked = flatten(outputs, derivatives_.outputs);
    if (std::ranges::none_of(tracked, is_differentiable)) {
      return;
    }
    const Layout inputs = layout_of(arguments_, derivatives_.inputs, signature_.lists);
    const Layout places = layout_of(outputs, derivatives_.outputs, signature_.list_outputs);
    Tensors tangents{inputs};
    for (const size_t position : derivatives_.inputs) {
      for_each_tensor(arguments_, {position}, [&](const at::Tensor& tensor) {
        const at::Tensor& tangent = tangent_of(tensor);
        // It is overwritten below, and a higher derivative may save it first.
        const bool is_at_risk = signature_.mutated[position] && at::GradMode::is_enabled() &&
                                tangent.defined() && tangent.sym_sizes() == tensor.sym_sizes();
        tangents.flat.push_back(is_at_risk ? tangent.clone() : tangent);
      });
    }
    Stack arguments = originals.empty() ? arguments_.vec() : originals, produced = outputs.vec();
    change_tensors(arguments.data(), signature_.tensors, primal);
    // Only these have a tangent yet. Asked for one now, a view would take its base's.
    change_tensors(produced.data(), signature_.written, primal);
    Tensors results{places, TensorVector(tracked.size())};
    const auto call = logged(entry_, arguments_);
    if (entry_.sample) {
      batched_tangents(*entry_.sample, derivatives_, arguments, produced, tangents, results);
    } else {
      derivatives_.tangents(arguments, produced, tangents, results);
    }
    fit_tangents(results.flat, tracked);
    for (const size_t position : derivatives_.outputs) {
      const bool is_fresh = !(signature_.written | signature_.views)[position];
      for (size_t index = places.start(position); index < places.stop(position); ++index) {
        const at::Tensor& tangent = results.flat[index];
        set_tangent(tracked[index], is_fresh ? apart(tangent, tangents.flat) : tangent,
                    signature_.written[position]);
      }
    }
  }

  // A write to an output goes to its tangent too, which must then be no other tensor's.
  static at::Tensor apart(const at::Tensor& tangent, TensorVector& taken) {
    const auto base = [](const at::Tensor& tensor) {
      return (tensor.is_view() ? tensor._base() : tensor).unsafeGetTensorImpl();
    };
    const auto is_shared = [&](const at::Tensor& other) {
      return other.defined() && base(other) == base(tangent);
    };
    return taken.emplace_back(
        tangent.defined() && std::ranges::any_of(taken, is_shared) ? tangent.clone() : tangent);
  }

  static void set_tangent(const at::Tensor& output, const at::Tensor& tangent, bool is_written) {
    const at::Tensor& old = is_written ? tangent_of(output) : absent_tensor;
    if (!old.defined()) {
      tangent.defined() ? output._set_fw_grad(tangent, /*level=*/0, is_written) : void();
    } else if (!tangent.defined()) {
      old.zero_();
    } else if (!tangent.is_same(old)) {
      old.copy_(tangent);
    }
  }

  const Entry& entry_;
  const Signature& signature_;
  const Derivatives& derivatives_;
  Stack& stack_;
  const MutableValues mutable_arguments_;
  const Values arguments_;
  Positions needs_;
  bool has_tangents_ = false;
  NodePointer node_;
  bool is_attached_ = false;
  releases::Pointer<torch::autograd::Node> rebased_;
};

}  // namespace DERIVGEN_NAMESPACE::runtime
