// Launches a kernel under vmap. It was planned for one sample, and the batch is an outer axis.
#pragma once

#include "derivgen_launch_impl.h"

#include <atomic>

namespace DERIVGEN_NAMESPACE::fusion {
namespace {

// Whether a tensor has every sample and every row, and they lie one after another.
bool is_one_run(const Use& use, const Shape& leading, const Shape& batch, const Shape& steps) {
  int64_t expected = 1;
  const auto follows = [&](int64_t count, int64_t step) {
    return std::exchange(expected, expected * count) == step || count == 1;
  };
  bool is_dense = numel(leading_of(use.tensor, use.num_others)) == numel(leading);
  for (int64_t dim = -1; dim >= -use.tensor.rank; --dim) {
    is_dense &= follows(size(use.tensor, dim), stride(use.tensor, dim));
  }
  for (int64_t dim = -1; dim >= -batch.rank; --dim) {
    is_dense &= follows(batch.from_end(dim, 1), steps.from_end(dim, 0));
  }
  return is_dense;
}

// Whether the samples can be taken for more rows of one call: no row's result may reach another.
bool are_more_rows(const Work& work, Uses uses, const Shape& batch, std::span<const Shape> steps) {
  return work.leading && std::ranges::all_of(uses, [&](const Use& use) {
           const Shape& own = steps[&use - uses.data()];
           if (!use.tensor.data || use.num_others < 0) {
             const bool is_shared = std::count(own.items, own.items + own.rank, 0) == own.rank;
             return !use.tensor.data || (use.access == Access::read && is_shared);
           }
           return use.access < Access::sum && is_one_run(use, *work.leading, batch, own);
         });
}

// `steps` has each use's strides along the dimensions of `batch`.
bool run_samples(const Variants<Kernel>& kernel, const Work& work, Uses uses,
                 const int64_t* integers, const double* reals, const Shape& batch,
                 std::span<const Shape> steps) {
  const auto with_tensors = [&](std::vector<Argument>& tensors) {
    std::vector<Use> own;
    tensors.reserve(uses.size());
    for (const Use& use : uses) {
      own.push_back({tensors.emplace_back(use.tensor), use.access, use.num_others, use.is_vector});
    }
    return own;
  };
  const int64_t count = numel(batch);
  if (are_more_rows(work, uses, batch, steps)) {
    const Shape rows{count * work.count};
    std::vector<Argument> tensors;
    std::vector<Use> own = with_tensors(tensors);
    std::vector<int64_t> strides(uses.size());
    for (size_t index = 0; index < uses.size(); ++index) {
      if (Argument& tensor = tensors[index]; tensor.data && own[index].num_others >= 0) {
        strides[index] = numel(shape_of(tensor)) / work.count;
        tensor.rank = 1, tensor.sizes = rows.items, tensor.strides = &strides[index];
        own[index].num_others = 0;
      }
    }
    Work whole = work;
    whole.leading = &rows, whole.count = rows.items[0];
    return run_kernel(kernel, whole, own, integers, reals);
  }
  // Threads share the samples, unless each is large enough to be shared itself.
  const int64_t each = work.count * work.cost;
  const int64_t most = each < 2 * smallest_task ? count * each / smallest_task : 1;
  const int64_t num_tasks = most > 1 ? std::min({most, count, num_threads()}) : 1;
  std::atomic<bool> is_valid = true;
  for_each_task(num_tasks, [&](int64_t task) {
    std::vector<Argument> tensors;
    const std::vector<Use> own = with_tensors(tensors);
    for (int64_t sample = count * task / num_tasks; sample < count * (task + 1) / num_tasks; ++sample) {
      for (size_t index = 0; index < uses.size(); ++index) {
        const Argument& first = uses[index].tensor;
        int64_t offset = 0;
        for (int64_t dim = -1, rest = sample; rest; rest /= batch.from_end(dim--, 1)) {
          offset += rest % batch.from_end(dim, 1) * steps[index].from_end(dim, 0);
        }
        char* const data = static_cast<char*>(first.data);
        tensors[index].data = data ? data + offset * element_sizes[first.dtype] : nullptr;
      }
      if (!run_kernel(kernel, work, own, integers, reals)) {
        is_valid = false;
      }
    }
  });
  return is_valid;
}

}  // namespace
}  // namespace DERIVGEN_NAMESPACE::fusion
