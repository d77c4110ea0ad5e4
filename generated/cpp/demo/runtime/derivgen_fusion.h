// Runs a region as compiled kernels, if its arguments fit one of its signatures.
//
// They do not where a kernel would hide something, such as a call from autograd or from a
// dispatch mode, or where ATen would raise. The caller then makes ATen's calls one by one.
#pragma once

#include "derivgen_formulas.h"
#include "derivgen_host.h"
#include "derivgen_node.h"

namespace DERIVGEN_NAMESPACE::fusion {

// The argument whose gradient an output is.
struct Edge {
  const runtime::Node* node;
  size_t position;
};

// An argument, as a node has it.
struct Given : Argument {
  Given(std::nullopt_t) {}
  Given(const at::Tensor& value);
  Given(bool value) : Given(int64_t{value}) {}
  Given(int64_t value) : Argument{.is_present = true, .integer = value, .number = double(value)} {}
  Given(double value) : Argument{.is_present = true, .is_real = true, .number = value} {}
  Given(const c10::SymInt& value);
  Given(const at::Scalar& value);
  Given(at::ScalarType value);
  Given(const std::vector<int64_t>& value);
  Given(const std::vector<c10::SymInt>& value);
  Given(const formulas::Metadata& value);
  Given(const Edge& value);
  // Whether it is where a kernel's tensors are.
  Given(at::Device value) : Given(value.is_cpu()) {}
  Given(at::Layout value) : Given(value == at::kStrided) {}
  template <class T>
  Given(const std::optional<T>& value) : Given(value ? Given(*value) : std::nullopt) {}

  bool is_suitable = true;
};

// Whether a backward, or else the tangents, should run as one op over `tensors`. Only autograd and
// torch.func may be watching. That op has no tangents, and may have no derivatives at all.
bool runs_as_op(const formulas::Tensors& tensors, bool is_for_tangents, bool has_derivatives);

bool run(const Region& region, c10::ArrayRef<Given> arguments, at::Tensor* outputs, size_t count);

// Whether the kernels ran, and then their outputs.
template <size_t NumOutputs>
auto run(const Region& region, std::initializer_list<Given> arguments) {
  std::array<at::Tensor, NumOutputs> outputs;
  const bool has_run = DERIVGEN_HAS_KERNELS && run(region, arguments, outputs.data(), NumOutputs);
  return std::apply([&](auto&... items) { return std::tuple(has_run, std::move(items)...); },
                    outputs);
}

template <size_t NumOutputs>
using Result = decltype(run<NumOutputs>(std::declval<const Region&>(), {}));

}  // namespace DERIVGEN_NAMESPACE::fusion
