// Launches a kernel: divides its range among torch's threads, and adds up their totals.
#pragma once

#include "derivgen_host.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/Version.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>

#include <atomic>

namespace DERIVGEN_NAMESPACE::fusion {
namespace {

// By `Dtype`.
constexpr at::ScalarType scalar_types[] = {at::ScalarType::Undefined, at::kBool,     at::kInt,
                                           at::kLong,                 at::kHalf,     at::kBFloat16,
                                           at::kFloat,                at::kDouble};
constexpr int64_t smallest_task = 16384, large_work = 1 << 21;  // In elements.
// A float32 total is moved to float64 after at most this many terms, or else after that much work.
constexpr int64_t terms_in_float = 96, work_in_float = 8192;

// The one that ATen uses, so `ATEN_CPU_CAPABILITY` is honoured.
Target chosen_target() {
  static const std::string capability = at::get_cpu_capability();
  static const Target target = capability == "AVX512" ? avx512_target
                               : capability == "AVX2" ? avx2_target
                                                      : baseline_target;
  return target;
}

template <class Function>
void with_real_type(Dtype dtype, const Function& function) {
  dtype == float32   ? function(float())
  : dtype == float64 ? function(double())
  : dtype == int64   ? function(int64_t())  // A count.
  : dtype == float16 ? function(at::Half())
                     : function(at::BFloat16());
}

void fill(void* data, Dtype dtype, int64_t count, double value) {
  if (value == 0) {
    std::memset(data, 0, count * c10::elementSize(scalar_types[dtype]));
  } else {
    with_real_type(dtype, [&]<class T>(T) { std::fill_n(static_cast<T*>(data), count, T(value)); });
  }
}

// `target = target + source`, or the larger. It is written in blocks that compilers vectorize.
template <bool IsSum, class Target, class Source>
void combine(Target* __restrict target, const Source* __restrict source, int64_t count) {
  using Wide = decltype(std::conditional_t<sizeof(Target) == 8, double, float>() + Source());
  const auto one = [&](int64_t index) {
    const Wide old = Wide(target[index]), next = source[index];
    target[index] = Target(IsSum ? old + next : next > old || next != next ? next : old);
  };
  int64_t start = 0;
  for (; start + 16 <= count; start += 16) {
    for (int64_t index = 0; index < 16; ++index) {
      one(start + index);
    }
  }
  for (; start < count; ++start) {
    one(start);
  }
}

// What one task adds to one buffer.
template <class Real>
class Totals {
 public:
  Totals(const Use& use, bool may_write)
      : use_(&use), count_(numel(shape_of(use.tensor))) {
    if (may_write && use.tensor.dtype == precision) {
      recent_ = static_cast<Real*>(use.tensor.data);
    } else {
      memory_ = c10::GetCPUAllocator()->allocate(count_ * sizeof(Real));
      recent_ = static_cast<Real*>(memory_.get());
      fill(recent_, precision, count_, use.access == Access::max ? -INFINITY : 0);
    }
  }

  char* data() const { return reinterpret_cast<char*>(recent_); }

  void widen() {
    if (use_->access == Access::sum) {
      earlier_.resize(count_);
      combine<true>(earlier_.data(), recent_, count_);
      fill(recent_, precision, count_, 0);
    }
  }

  void take(Totals& other) {
    if (!earlier_.empty() || !other.earlier_.empty()) {
      widen(), other.widen();
      combine<true>(earlier_.data(), other.earlier_.data(), count_);
    } else {
      into(recent_, other.recent_);
    }
  }

  void finish() {
    if (!earlier_.empty()) {
      widen();
    }
    with_real_type(use_->tensor.dtype, [&]<class T>(T) {
      if (!earlier_.empty()) {
        into(static_cast<T*>(use_->tensor.data), earlier_.data());
      } else if (memory_) {
        into(static_cast<T*>(use_->tensor.data), recent_);
      }
    });
  }

 private:
  static constexpr Dtype precision = sizeof(Real) == 8 ? float64 : float32;

  template <class Target, class Source>
  void into(Target* target, const Source* source) const {
    use_->access == Access::max ? combine<false>(target, source, count_)
                                : combine<true>(target, source, count_);
  }

  const Use* use_;
  int64_t count_;
  at::DataPtr memory_;
  Real* recent_;
  std::vector<double> earlier_;
};

// On ATen's threads. `at::parallel_for` would be inlined here, and run on one thread unless this
// file were built with torch's own OpenMP. An iterator over a byte for each task calls torch's.
void for_each_task(int64_t num_tasks, c10::function_ref<void(int64_t)> run) {
  if (num_tasks == 1) {
    return run(0);
  }
  const at::TensorBase tasks = at::detail::empty_cpu({num_tasks}, at::kByte);
  const char* const first = static_cast<const char*>(tasks.const_data_ptr());
  at::TensorIterator::borrowing_nullary_op(tasks).for_each(
      [&](char** data, const int64_t*, int64_t count) {
        for (int64_t index = 0; index < count; ++index) {
          run(data[0] - first + index);
        }
      },
      /*grain_size=*/1);
}

// The range of a launch, over as few dimensions as the strides allow. The innermost comes first.
struct Grid {
  int64_t rank = 0, sizes[max_rank + 2];
  c10::SmallVector<std::array<int64_t, max_rank + 2>, 12> steps;  // For each use, in elements.

  Grid(const Work& work, List<Use> uses) : steps(uses.size()) {
    if (work.leading) {
      collapse(*work.leading, uses);
    } else {
      sizes[rank++] = work.count;
    }
    while (rank < 2) {
      sizes[rank++] = 1;
    }
  }

 private:
  void collapse(const Shape& leading, List<Use> uses) {
    const auto step = [](const Use& use, int64_t dim) {
      return use.num_others < 0 ? 0 : stride(use.tensor, dim - use.num_others);
    };
    c10::SmallVector<int64_t, max_rank> dims;
    for (int64_t dim = -1; dim >= -leading.rank; --dim) {
      if (leading.from_end(dim, 1) > 1) {
        dims.push_back(dim);
      }
    }
    // As the first tensor that has them all lies in memory.
    for (const Use& use : uses) {
      const auto is_inner = [&](int64_t one, int64_t other) { return step(use, one) < step(use, other); };
      if (std::ranges::all_of(dims, [&](int64_t dim) { return step(use, dim) > 0; })) {
        std::sort(dims.begin(), dims.end(), is_inner);
        break;
      }
    }
    for (const int64_t dim : dims) {
      const auto continues = [&](const Use& use) {
        return step(use, dim) == steps[&use - uses.begin()][rank - 1] * sizes[rank - 1];
      };
      if (rank > 0 && std::ranges::all_of(uses, continues)) {
        sizes[rank - 1] *= leading.from_end(dim, 1);
        continue;
      }
      for (const Use& use : uses) {
        steps[&use - uses.begin()][rank] = step(use, dim);
      }
      sizes[rank++] = leading.from_end(dim, 1);
    }
  }
};

template <class Real>
class Launcher {
 public:
  Launcher(const Work& work, List<Use> uses) : work_(work), uses_(uses), grid_(work, uses) {
    int64_t num_summed = 0, num_totals = 0;
    for (const Use& use : uses) {
      const int64_t count = has_totals(use) ? numel(shape_of(use.tensor)) : 0;
      num_totals += count;
      num_summed = std::max(num_summed, use.access == Access::sum ? count : 0);
    }
    // A task's totals must cost less than its share of the work.
    const int64_t most = work.count * work.cost / std::max(smallest_task, 4 * num_totals);
    if (most > 1 && !at::in_parallel_region()) {
      num_tasks_ = std::min<int64_t>({most, work.count, at::get_num_threads()});
    }
    if (num_summed && sizeof(Real) == 4) {
      const int64_t batch = std::max(work_in_float, terms_in_float * num_summed) / work.cost;
      batch_ = std::max<int64_t>(batch, 1);
    }
  }

  bool is_plain() const {
    return work_.is_plain && std::ranges::all_of(uses_, [&](const Use& use) {
             return !use.is_vector || !use.tensor.data || grid_.steps[&use - uses_.begin()][0] == 1;
           });
  }

  // How the work is divided depends only on the number of tasks, and so do the bits of a sum.
  bool run(Kernel kernel, const Launch& given) const {
    std::vector<std::vector<Totals<Real>>> totals(num_tasks_);
    std::atomic<bool> is_valid = true;
    for_each_task(num_tasks_, [&](int64_t task) {
      for (const Use& use : uses_) {
        if (has_totals(use)) {
          totals[task].emplace_back(use, task == 0);
        }
      }
      if (!run_task(kernel, given, task, totals[task])) {
        is_valid = false;
      }
    });
    for (size_t index = 0; index < totals[0].size(); ++index) {
      for (int64_t task = 1; task < num_tasks_; ++task) {
        totals[0][index].take(totals[task][index]);
      }
      totals[0][index].finish();
    }
    return is_valid;
  }

 private:
  static bool has_totals(const Use& use) { return use.access >= Access::sum && use.tensor.data; }

  // Tasks meet between whole vectors, if there are enough.
  int64_t start_of(int64_t task) const {
    const int64_t start = work_.count * task / num_tasks_;
    return task == num_tasks_ || work_.count < 256 * num_tasks_ ? start : start / 16 * 16;
  }

  bool run_task(Kernel kernel, Launch launch, int64_t task,
                std::vector<Totals<Real>>& totals) const {
    c10::SmallVector<Buffer, 12> buffers(uses_.size());
    alignas(widest_vector) Real near[4096];
    const bool is_far = work_.scratch_size > std::ssize(near);
    const at::DataPtr far =
        is_far ? c10::GetCPUAllocator()->allocate(work_.scratch_size * sizeof(Real)) : at::DataPtr();
    launch.scratch = is_far ? far.get() : near;
    launch.buffers = buffers.data();
    const int64_t length = grid_.sizes[0], end = start_of(task + 1);
    for (int64_t place = start_of(task), room = batch_; place < end;) {
      if (room <= 0) {
        std::ranges::for_each(totals, &Totals<Real>::widen);
        room = batch_;
      }
      const int64_t most = std::min(end - place, batch_), run = place / length;
      launch.start = place % length;
      launch.stop = std::min(length, launch.start + most);
      const int64_t runs_left = grid_.sizes[1] - run % grid_.sizes[1];
      launch.num_runs = launch.start ? 1 : std::clamp<int64_t>(most / length, 1, runs_left);
      aim(buffers.data(), run, totals.data());
      if (!kernel(&launch)) {
        return false;
      }
      place += (launch.stop - launch.start) * launch.num_runs;
      room -= (launch.stop - launch.start) * launch.num_runs;
    }
    return true;
  }

  void aim(Buffer* buffers, int64_t run, const Totals<Real>* totals) const {
    for (const Use& use : uses_) {
      const auto& steps = grid_.steps[&use - uses_.begin()];
      int64_t offset = 0;
      for (int64_t dim = 1, rest = run; rest; rest /= grid_.sizes[dim++]) {
        offset += rest % grid_.sizes[dim] * steps[dim];
      }
      char* const data = has_totals(use) ? totals++->data() : static_cast<char*>(use.tensor.data);
      const Dtype dtype = has_totals(use) ? work_.precision : use.tensor.dtype;
      const int64_t size = data ? c10::elementSize(scalar_types[dtype]) : 0;
      *buffers++ = {data + offset * size, dtype, steps[0], steps[1] * size};
    }
  }

  const Work& work_;
  List<Use> uses_;
  Grid grid_;
  int64_t num_tasks_ = 1, batch_ = INT64_MAX / 2;
};

}  // namespace

bool launch(const Variants<Kernel>& kernel, const Work& work, List<Use> uses,
            List<int64_t> integers, List<double> reals) {
  RECORD_FUNCTION("derivgen::fused", c10::ArrayRef<const c10::IValue>());
  const Kernel* const variants = kernel[chosen_target()];
  const Launch given{nullptr, integers.begin(), reals.begin(), 0, 0, 0, nullptr,
                     work.count * work.cost >= large_work};
  if (work.precision == float64) {
    return Launcher<double>(work, uses).run(variants[double_variant], given);
  }
  const Launcher<float> launcher(work, uses);
  return launcher.run(variants[launcher.is_plain() ? plain_variant : float_variant], given);
}

}  // namespace DERIVGEN_NAMESPACE::fusion
