// What `_cpu.py` calls. It reaches torch only through C functions that it is handed, which are
// the same in every release.
#include "derivgen_exports.h"
#include "derivgen_samples_impl.h"

#include <new>

namespace DERIVGEN_NAMESPACE::fusion {
namespace {

// Each gives 0 if it succeeds. Before 2.10, torch has neither of the first two.
struct Torch {
  int32_t (*parallel_for)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*);
  int32_t (*get_num_threads)(uint32_t*);
  int32_t (*empty_strided)(int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t, void**);
  int32_t (*get_data_ptr)(void*, void**);
  int32_t (*delete_tensor_object)(void*);
  int32_t (*dtype_uint8)();
  int32_t (*device_type_cpu)();
} torch;
Target target;

Target chosen_target() { return target; }

int64_t num_threads() {
  uint32_t count = 1;
  return torch.get_num_threads && !torch.get_num_threads(&count) ? count : 1;
}

// A task can fail only for want of memory.
void check(int32_t error) {
  if (error) {
    throw std::bad_alloc();
  }
}

void for_tasks(int64_t num_tasks, void (*run)(int64_t, int64_t, void*), void* context) {
  check(torch.parallel_for(0, num_tasks, 1, run, context));
}

std::pair<void*, void*> acquire(int64_t num_bytes) {
  const int64_t step = 1;
  void *data, *owner;
  check(torch.empty_strided(1, &num_bytes, &step, torch.dtype_uint8(), torch.device_type_cpu(), -1, &owner));
  check(torch.get_data_ptr(owner, &data));
  return {data, owner};
}

void release(void* owner) { torch.delete_tensor_object(owner); }

// Reads the words of a plan, in the order in which `_cpu.py` writes them.
class Plan {
 public:
  explicit Plan(const int64_t* words) : words_(words) {}

  bool run(void* const* addresses) {
    batch_ = next_shape();
    tensors_.resize(next());
    for (Argument& tensor : tensors_) {
      const Dtype dtype = Dtype(next());
      const auto sizes = list(), strides = list();
      tensor = {.dtype = dtype, .rank = std::ssize(sizes), .sizes = sizes.data(), .strides = strides.data()};
      tensor.data = *addresses++;
      if (const Shape steps = next_shape(); batch_.rank) {
        steps_.push_back(steps);
      }
      if (const int64_t contents = next(); contents >= 0) {
        prepare(tensor, numel(batch_) * numel(shape_of(tensor)), contents);
      }
    }
    for (int64_t num_launches = next(); num_launches; --num_launches) {
      if (!launch()) {
        return false;
      }
    }
    return true;
  }

 private:
  int64_t next() { return *words_++; }

  std::span<const int64_t> list() {
    const size_t count = next();
    return {std::exchange(words_, words_ + count), count};
  }

  Shape next_shape() {
    const auto items = list();
    return {items.data(), std::ssize(items)};
  }

  bool launch() {
    const Table& kernel = *reinterpret_cast<const Table*>(next());
    const Shape leading = next_shape();
    const Work work{next() ? &leading : nullptr, next(), next(), Dtype(next()), bool(next()), bool(next()), next()};
    std::vector<Use> uses;
    uses.reserve(tensors_.size());
    for (int64_t num_uses = next(); num_uses; --num_uses) {
      uses.push_back({tensors_[next()], Access(next()), int(next()), bool(next())});
    }
    const auto integers = list(), reals = list();
    const auto* const numbers = reinterpret_cast<const double*>(reals.data());
    if (!batch_.rank) {
      return run_kernel(kernel.variants, work, uses, integers.data(), numbers);
    }
    std::vector<Shape> steps;
    for (const Use& use : uses) {
      steps.push_back(steps_[&use.tensor - tensors_.data()]);
    }
    return run_samples(kernel.variants, work, uses, integers.data(), numbers, batch_, steps);
  }

  const int64_t* words_;
  std::vector<Argument> tensors_;
  Shape batch_;
  std::vector<Shape> steps_;  // Of each tensor, along the batch.
};

}  // namespace

DERIVGEN_EXPORT void derivgen_start(const void* functions, const char* capability) {
  torch = *static_cast<const Torch*>(functions);
  target = target_for(capability);
}

// False if an index is out of range, or memory has run out. ATen will then say so.
DERIVGEN_EXPORT bool derivgen_run(const int64_t* words, void* const* addresses) {
  try {
    return Plan(words).run(addresses);
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace DERIVGEN_NAMESPACE::fusion
