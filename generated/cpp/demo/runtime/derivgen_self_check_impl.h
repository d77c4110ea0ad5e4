// Tries what the nodes assume of PyTorch, on a release that is later than they know.
#pragma once

#include "derivgen_batching_impl.h"

#include <ATen/ops/full.h>
#include <ATen/ops/ones_like.h>
#include <torch/csrc/autograd/forward_grad.h>

#include <cstdlib>
#include <future>

namespace DERIVGEN_NAMESPACE::runtime::self_check {

inline bool is_needed() {
  const auto is_set = [](const char* name) { return std::getenv(name) && *std::getenv(name); };
  return is_set("DERIVGEN_CHECK_TORCH") ||
         (releases::is_unknown && !is_set("DERIVGEN_ALLOW_ANY_TORCH"));
}

// Says that the slope is `input`, where the forward's is 1.
struct ProbeBackward0 final : Node {
  Saved input;

  void save_inputs(Values arguments, Positions) override { input = keep(arguments[0].toTensor()); }
  void backward(const Tensors& gradients, Positions, Tensors& results) override {
    results.set(0, gradients.one(0).mul(unpack(input)));
  }
};

constexpr Derivatives derivatives[] = {{
    .name = "ProbeBackward0",
    .inputs = {0},
    .outputs = {0},
    .arguments_read = {0},
    .make = make<ProbeBackward0>,
    .tangents = [](Values arguments, Values, const Tensors& tangents,
                   Tensors& results) { results.set(0, tangents.one(0).mul(arguments[0].toTensor())); },
}};

constexpr Operator definition{
    .schema = "probe(Tensor input) -> Tensor",
    .title = "a probe",
    .kernel = [](Values arguments, Stack& results) { push(results, arguments[0].toTensor().add(1)); },
    .derivatives = derivatives,
    .batched = "_probe_batched(Tensor input, SymInt[] _vmap_levels) -> Tensor",
};

// Through a chain of nodes. The engine would start its threads.
inline at::Tensor gradient_of(const at::Tensor& output) {
  TORCH_CHECK(output.grad_fn(), "the output has no node");
  at::Tensor gradient = at::ones_like(output);
  for (torch::autograd::Node* node = output.grad_fn().get(); node->num_outputs();) {
    const size_t edge = node->next_edge(0).is_valid() ? 0 : node->num_outputs() - 1;
    gradient = (*node)({gradient}).at(edge);
    node = node->next_edge(edge).function.get();
  }
  return gradient;
}

// Empty if all is well.
inline std::string find_change(const Callee& callee) {
  using torch::autograd::ForwardADLevel;
  const bool owns_level = !ForwardADLevel::try_get_by_idx(0);
  owns_level ? void(ForwardADLevel::get_next_idx()) : void();
  const auto leave = c10::make_scope_exit([&] { owns_level ? ForwardADLevel::release_idx(0) : void(); });
  const auto probe = [&](const at::Tensor& input) { return callee.call<at::Tensor>(input); };
  const auto leaf = [] { return at::full({1}, 3.0).requires_grad_(); };
  const auto dual = [&] {
    const at::Tensor input = leaf();
    input._set_fw_grad(at::ones_like(input), /*level=*/0, /*is_inplace_op=*/false);
    return input;
  };
  const auto through_vmap = [&] {
    const int64_t level = functorch::initAndPushDynamicLayer(functorch::TransformType::Vmap, 1,
                                                             functorch::RandomnessType{});
    const auto pop = c10::make_scope_exit([] { functorch::popDynamicLayerAndDeleteMetadata(); });
    return std::get<0>(
        functorch::unwrapTensorAtLevel(probe(functorch::addBatchDim(leaf(), 0, level)), level));
  };
  const std::tuple<const char*, std::function<at::Tensor()>, double> trials[] = {
      {"a gradient", [&] { return gradient_of(probe(leaf())); }, 3},
      {"a second gradient", [&] { return gradient_of(gradient_of(probe(leaf()))); }, 1},
      {"a tangent", [&] { return tangent_of(probe(dual())); }, 3},
      {"a tangent of a gradient", [&] { return tangent_of(gradient_of(probe(dual()))); }, 1},
      {"a gradient through vmap", [&] { return gradient_of(through_vmap()); }, 3},
  };
  for (const auto& [name, trial, expected] : trials) {
    try {
      if (const double value = trial().item<double>(); value != expected) {
        return c10::str(name, " comes out as ", value, ", where ", expected, " is right");
      }
    } catch (const c10::Error& error) {
      return c10::str(name, " raises: ", error.msg());
    } catch (const std::exception& error) {
      return c10::str(name, " raises: ", error.what());
    }
  }
  return {};
}

// Raises on every call if the check failed.
inline void require(const Callee& probe) {
  // A new thread is in none of the caller's modes, such as a transform.
  static const std::string change = std::async(std::launch::async, find_change, std::cref(probe)).get();
  TORCH_CHECK(change.empty(), "these nodes cannot run on torch " TORCH_VERSION ": ", change,
              ". Generate them with a later derivgen, or use an earlier torch.");
}

}  // namespace DERIVGEN_NAMESPACE::runtime::self_check
