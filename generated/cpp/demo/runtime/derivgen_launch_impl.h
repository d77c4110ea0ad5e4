// Launches a kernel: divides its range among torch's threads, and adds up their totals.
// The C++ nodes and the Python nodes both run this, so it includes nothing of torch's.
#pragma once

#include "derivgen_halves.h"
#include "derivgen_host.h"

#include <array>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace DERIVGEN_NAMESPACE::fusion {
namespace {

// The file that includes this one defines these, in terms of torch.
Target chosen_target();
int64_t num_threads();
// Calls `run(first, end, context)` for ranges of tasks.
void for_tasks(int64_t num_tasks, void (*run)(int64_t, int64_t, void*), void* context);
// The memory's address, and what `release` takes.
std::pair<void*, void*> acquire(int64_t num_bytes);
void release(void* owner);

using Uses = std::span<const Use>;

constexpr int64_t element_sizes[] = {0, 1, 4, 8, 2, 2, 4, 8};  // By `Dtype`.
constexpr int64_t smallest_task = 16384, large_work = 1 << 21;  // In elements.
// A float32 total is moved to float64 after at most this many terms, or else after that much work.
constexpr int64_t terms_in_float = 96, work_in_float = 8192;

class Memory {
 public:
  explicit Memory(int64_t num_bytes) : held_(num_bytes ? acquire(num_bytes) : Held()) {}
  Memory(Memory&& other) noexcept : held_(std::exchange(other.held_, {})) {}
  ~Memory() {
    if (held_.second) {
      release(held_.second);
    }
  }

  void* get() const { return held_.first; }

 private:
  using Held = std::pair<void*, void*>;
  Held held_;
};

template <class Function>
void with_real_type(Dtype dtype, const Function& function) {
  dtype == float32   ? function(float())
  : dtype == float64 ? function(double())
  : dtype == int64   ? function(int64_t())  // A count.
  : dtype == float16 ? function(Half())
                     : function(BFloat16());
}

void fill(void* data, Dtype dtype, int64_t count, double value) {
  if (value == 0) {
    std::memset(data, 0, count * element_sizes[dtype]);
  } else {
    with_real_type(dtype, [&]<class T>(T) { std::fill_n(static_cast<T*>(data), count, T(value)); });
  }
}

// Readies a new dense tensor. Faulting in its memory a small page at a time would take longer
// than the kernel.
void prepare(const Argument& tensor, int64_t count, int64_t contents) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t page = 2 << 20;
  if (const size_t size = count * element_sizes[tensor.dtype]; size >= 2 * page) {
    const auto first = reinterpret_cast<uintptr_t>(tensor.data);
    const uintptr_t start = (first + page - 1) / page * page;
    madvise(reinterpret_cast<void*>(start), (first + size - start) / page * page, MADV_HUGEPAGE);
  }
#endif
  if (contents != anything) {
    fill(tensor.data, tensor.dtype, count, contents == zeros ? 0 : -INFINITY);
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
      : use_(&use),
        count_(numel(shape_of(use.tensor))),
        memory_(may_write && use.tensor.dtype == precision ? 0 : count_ * sizeof(Real)),
        recent_(static_cast<Real*>(memory_.get() ? memory_.get() : use.tensor.data)) {
    if (memory_.get()) {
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
      } else if (memory_.get()) {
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
  Memory memory_;
  Real* recent_;
  std::vector<double> earlier_;
};

template <class Function>
void for_each_task(int64_t num_tasks, Function function) {
  const auto run = [](int64_t first, int64_t end, void* context) {
    for (; first < end; ++first) {
      (*static_cast<Function*>(context))(first);
    }
  };
  num_tasks == 1 ? run(0, 1, &function) : for_tasks(num_tasks, run, &function);
}

// The range of a launch, over as few dimensions as the strides allow. The innermost comes first.
struct Grid {
  int64_t rank = 0, sizes[max_rank + 2];
  std::vector<std::array<int64_t, max_rank + 2>> steps;  // For each use, in elements.

  Grid(const Work& work, Uses uses) : steps(uses.size()) {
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
  void collapse(const Shape& leading, Uses uses) {
    const auto step = [](const Use& use, int64_t dim) {
      return use.num_others < 0 ? 0 : stride(use.tensor, dim - use.num_others);
    };
    int64_t places[2 * max_rank], num_dims = 0;
    for (int64_t dim = -1; dim >= -leading.rank; --dim) {
      if (leading.from_end(dim, 1) > 1) {
        places[num_dims++] = dim;
      }
    }
    const std::span dims(places, num_dims);
    // As the first tensor that has them all lies in memory.
    for (const Use& use : uses) {
      const auto is_inner = [&](int64_t one, int64_t other) { return step(use, one) < step(use, other); };
      if (std::ranges::all_of(dims, [&](int64_t dim) { return step(use, dim) > 0; })) {
        // `std::sort` is slow to compile, and a first call waits for this file.
        for (auto next = dims.begin(); next != dims.end(); ++next) {
          std::iter_swap(next, std::min_element(next, dims.end(), is_inner));
        }
        break;
      }
    }
    for (const int64_t dim : dims) {
      const auto continues = [&](const Use& use) {
        return step(use, dim) == steps[&use - uses.data()][rank - 1] * sizes[rank - 1];
      };
      if (rank > 0 && std::ranges::all_of(uses, continues)) {
        sizes[rank - 1] *= leading.from_end(dim, 1);
        continue;
      }
      for (const Use& use : uses) {
        steps[&use - uses.data()][rank] = step(use, dim);
      }
      sizes[rank++] = leading.from_end(dim, 1);
    }
  }
};

template <class Real>
class Launcher {
 public:
  Launcher(const Work& work, Uses uses) : work_(work), uses_(uses), grid_(work, uses) {
    int64_t num_summed = 0, num_totals = 0;
    for (const Use& use : uses) {
      const int64_t count = has_totals(use) ? numel(shape_of(use.tensor)) : 0;
      num_totals += count;
      num_summed = std::max(num_summed, use.access == Access::sum ? count : 0);
    }
    // A task's totals must cost less than its share of the work.
    const int64_t most = work.count * work.cost / std::max(smallest_task, 4 * num_totals);
    if (most > 1) {
      num_tasks_ = std::min<int64_t>({most, work.count, num_threads()});
    }
    if (num_summed && sizeof(Real) == 4) {
      const int64_t batch = std::max(work_in_float, terms_in_float * num_summed) / work.cost;
      batch_ = std::max<int64_t>(batch, 1);
    }
  }

  bool is_plain() const {
    return work_.is_plain && std::ranges::all_of(uses_, [&](const Use& use) {
             return !use.is_vector || !use.tensor.data || grid_.steps[&use - uses_.data()][0] == 1;
           });
  }

  // How the work is divided depends only on the number of tasks, and so do the bits of a sum.
  bool run(Kernel kernel, const Launch& given) const {
    std::vector<std::vector<Totals<Real>>> totals(num_tasks_);
    std::vector<char> is_valid(num_tasks_);
    for_each_task(num_tasks_, [&](int64_t task) {
      for (const Use& use : uses_) {
        if (has_totals(use)) {
          totals[task].emplace_back(use, task == 0);
        }
      }
      is_valid[task] = run_task(kernel, given, task, totals[task]);
    });
    for (size_t index = 0; index < totals[0].size(); ++index) {
      for (int64_t task = 1; task < num_tasks_; ++task) {
        totals[0][index].take(totals[task][index]);
      }
      totals[0][index].finish();
    }
    return !std::ranges::count(is_valid, false);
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
    std::vector<Buffer> buffers(uses_.size());
    alignas(widest_vector) Real near[4096];
    const Memory far(work_.scratch_size > std::ssize(near) ? work_.scratch_size * sizeof(Real) : 0);
    launch.scratch = far.get() ? far.get() : near;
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
      const auto& steps = grid_.steps[&use - uses_.data()];
      int64_t offset = 0;
      for (int64_t dim = 1, rest = run; rest; rest /= grid_.sizes[dim++]) {
        offset += rest % grid_.sizes[dim] * steps[dim];
      }
      char* const data = has_totals(use) ? totals++->data() : static_cast<char*>(use.tensor.data);
      const Dtype dtype = has_totals(use) ? work_.precision : use.tensor.dtype;
      const int32_t size = data ? element_sizes[dtype] : 0;
      *buffers++ = {data + offset * size, dtype, size, steps[0], steps[1] * size};
    }
  }

  const Work& work_;
  Uses uses_;
  Grid grid_;
  int64_t num_tasks_ = 1, batch_ = INT64_MAX / 2;
};

bool run_kernel(const Variants<Kernel>& kernel, const Work& work, Uses uses,
                const int64_t* integers, const double* reals) {
  const Kernel* const variants = kernel[chosen_target()];
  const Launch given{nullptr, integers, reals, 0, 0, 0, nullptr,
                     work.count * work.cost >= large_work};
  if (work.precision == float64) {
    return Launcher<double>(work, uses).run(variants[double_variant], given);
  }
  const Launcher<float> launcher(work, uses);
  const auto has = [&](Dtype dtype) {
    return std::ranges::any_of(uses, [&](const Use& use) { return use.tensor.dtype == dtype; });
  };
  const Kernel plain = variants[work.rounds || has(bfloat16) ? bfloat16_variant : plain_variant];
  const bool is_plain = plain && launcher.is_plain() && !has(float16) && !has(float64);
  return launcher.run(is_plain ? plain : variants[float_variant], given);
}

}  // namespace
}  // namespace DERIVGEN_NAMESPACE::fusion
