// Runs a fused group as one compiled loop, if its arguments suit that.
//
// They do not where the loop would hide something, such as a call from autograd or from a
// dispatch mode, or where ATen would raise. The caller then makes ATen's calls one by one.
#pragma once

#include "derivgen_node.h"

namespace DERIVGEN_NAMESPACE::fusion {

struct Group;

// The argument whose gradient an output is.
struct Edge {
  const runtime::Node* node;
  size_t position;
};

// Refers to what it is made from.
struct Argument {
  enum class Kind : uint8_t { none, tensor, truth, integer, real, dtype, dims, sizes, edge, other };

  Argument(std::nullopt_t) {}
  Argument(const at::Tensor& value) : kind(Kind::tensor), tensor(&value) {}
  Argument(bool value) : kind(Kind::truth), number(value) {}
  Argument(int64_t value) : kind(Kind::integer), number(static_cast<double>(value)) {}
  Argument(double value) : kind(Kind::real), number(value) {}
  Argument(at::ScalarType value) : kind(Kind::dtype), dtype(value) {}
  Argument(const std::vector<int64_t>& value) : kind(Kind::dims), dims(&value) {}
  Argument(const std::vector<c10::SymInt>& value) : kind(Kind::sizes), sizes(&value) {}
  Argument(const Edge& value) : kind(Kind::edge), edge(&value) {}
  // Whether it is where a loop's tensors are.
  Argument(at::Device value) : Argument(value.is_cpu()) {}
  Argument(at::Layout value) : Argument(value == at::kStrided) {}
  Argument(const c10::SymInt& value);
  Argument(const at::Scalar& value);
  template <class T>
  Argument(const std::optional<T>& value) : Argument(value ? Argument(*value) : std::nullopt) {}

  Kind kind = Kind::none;
  union {
    const at::Tensor* tensor = nullptr;
    double number;
    at::ScalarType dtype;
    const std::vector<int64_t>* dims;
    const std::vector<c10::SymInt>* sizes;
    const Edge* edge;
  };
};

bool run(const Group& group, c10::ArrayRef<Argument> arguments, at::Tensor* outputs);
bool is_trivial(const Group& group, c10::ArrayRef<Argument> arguments);

// Whether the loop ran, and then its outputs.
template <size_t NumOutputs>
auto run(const Group& group, std::initializer_list<Argument> arguments) {
  std::array<at::Tensor, NumOutputs> outputs;
  const bool has_run = DERIVGEN_HAS_KERNELS && !is_trivial(group, arguments) &&
                       run(group, arguments, outputs.data());
  return std::apply([&](auto&... items) { return std::tuple(has_run, std::move(items)...); },
                    outputs);
}

template <size_t NumOutputs>
using Result = decltype(run<NumOutputs>(std::declval<const Group&>(), {}));

}  // namespace DERIVGEN_NAMESPACE::fusion
