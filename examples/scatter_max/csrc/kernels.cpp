#include "kernels.h"

#include <ATen/Dispatch.h>
#include <torch/library.h>

namespace scatter {
namespace {

using Pair = std::tuple<at::Tensor, at::Tensor>;

// The largest item of each group, and its position. An empty group gives 0 and -1.
Pair max_on_cpu(const at::Tensor& source, const at::Tensor& index, int64_t size) {
  TORCH_CHECK(
      source.dim() == 1 && index.sizes() == source.sizes(),
      "scatter_max takes two vectors of one length");
  at::Tensor output = source.new_zeros({size});
  at::Tensor winners = index.new_full({size}, -1);
  const int64_t* groups = index.const_data_ptr<int64_t>();
  int64_t* positions = winners.data_ptr<int64_t>();
  AT_DISPATCH_FLOATING_TYPES(source.scalar_type(), "scatter_max", [&] {
    const scalar_t* items = source.const_data_ptr<scalar_t>();
    scalar_t* largest = output.data_ptr<scalar_t>();
    for (int64_t position = 0; position < source.numel(); ++position) {
      int64_t group = groups[position];
      TORCH_CHECK_INDEX(0 <= group && group < size, "there is no group ", group);
      if (positions[group] < 0 || items[position] > largest[group]) {
        largest[group] = items[position];
        positions[group] = position;
      }
    }
  });
  return {output, winners};
}

Pair max_shapes(const at::Tensor& source, const at::Tensor& index, c10::SymInt size) {
  return {source.new_empty_symint({size}), index.new_empty_symint({size})};
}

} // namespace

at::Tensor spread(const at::Tensor& grad, const at::Tensor& winners, c10::SymInt length) {
  at::Tensor result = grad.new_zeros_symint({length});
  const int64_t* positions = winners.const_data_ptr<int64_t>();
  AT_DISPATCH_FLOATING_TYPES(grad.scalar_type(), "spread", [&] {
    for (int64_t group = 0; group < grad.numel(); ++group) {
      if (positions[group] >= 0) {
        result.data_ptr<scalar_t>()[positions[group]] = grad.const_data_ptr<scalar_t>()[group];
      }
    }
  });
  return result;
}

TORCH_LIBRARY_FRAGMENT(scatter, library) {
  library.def(
      "scatter_max(Tensor source, Tensor index, SymInt size) -> (Tensor output, Tensor winners)");
  library.impl("scatter_max", c10::kCPU, max_on_cpu);
  library.impl("scatter_max", c10::kMeta, max_shapes);
}

} // namespace scatter
