// Runs terms as one loop. It takes each block of elements through every primitive while
// that block is in the cache, so memory is read once and written once.
//
// The loop follows a list of steps, and is not compiled for each formula. So a formula
// adds little to the build, and any subset of a node's gradients comes from one pass.
#pragma once

#include "derivgen_terms_impl.h"
#include "derivgen_vector_impl.h"

#include <ATen/EmptyTensor.h>
#include <ATen/TensorIterator.h>
#include <ATen/Version.h>
#include <ATen/record_function.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace DERIVGEN_NAMESPACE::fusion {

constinit const InstructionSet* const baseline = &instruction_set;

// The one that ATen uses, so `ATEN_CPU_CAPABILITY` is honoured. Null if it was not built.
inline const InstructionSet* chosen_instructions() {
  static const std::string capability = at::get_cpu_capability();
  static const InstructionSet* const chosen = capability == "AVX512" ? avx512
                                              : capability == "AVX2" ? avx2
                                                                     : baseline;
  return chosen;
}

class Program {
 public:
  // `results` have one shape, and one dtype for their numbers.
  explicit Program(c10::ArrayRef<Term*> results)
      : results_(results), dtype_(results[0]->number_dtype) {
    for (size_t operand = 0; operand < results.size(); ++operand) {
      const size_t index = add(results[operand]);
      slots_[index].operand = operand;
    }
  }

  void run() {
    // One call gains nothing, and ATen's own kernel may be better.
    if (num_steps_ == 1 || !chosen_instructions()) {
      return run_unfused();
    }
    RECORD_FUNCTION("derivgen::fused", c10::ArrayRef<const c10::IValue>());
    c10::SmallVector<at::Tensor, 4> tensors;
    c10::SmallVector<const at::Tensor*, 8> operands;
    for (const Term* term : results_) {
      tensors.push_back(allocate(*term));
    }
    for (const at::Tensor& tensor : tensors) {
      operands.push_back(&tensor);
    }
    for (Slot& slot : slots_) {
      if (slot.tensor) {
        slot.operand = operands.size();
        operands.push_back(slot.tensor);
      }
    }
    assign_scratch();
    iterate(operands);
    for (size_t index = 0; index < tensors.size(); ++index) {
      results_[index]->result = std::move(tensors[index]);
    }
    for (Term* term : results_) {
      term->operands.clear();  // Lets go of temporaries.
    }
  }

 private:
  static constexpr int64_t block_bytes = 1024;
  static constexpr int64_t grain_size = 8192;
  static constexpr size_t none = SIZE_MAX;

  // An input, a constant or a step. A step comes after those that it reads.
  struct Slot {
    const at::Tensor* tensor = nullptr;
    double number = 0;
    Term* term = nullptr;
    at::ScalarType dtype = at::ScalarType::Undefined;
    std::array<size_t, 3> sources{};
    size_t operand = none;  // Its place in the iterator, for an input or a result.
    size_t last_reader = 0;
    size_t scratch = 0;
  };

  struct Tile {
    char** data;
    const int64_t *steps, *row_steps;  // In bytes, for each operand.
    int64_t width, height;
  };

  // Part of one row of a tile, or several whole rows.
  struct Block {
    int64_t row, column, num_rows, num_columns;
  };

  static at::Tensor allocate(const Term& term) {
    at::Tensor tensor(at::detail::empty_strided_cpu(term.sizes, term.strides, term.dtype));
#ifdef MADV_HUGEPAGE
    // Faulting in new memory a small page at a time would take longer than the loop.
    constexpr uintptr_t page = 2 << 20;
    if (tensor.nbytes() >= 2 * page) {
      const auto first = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
      const uintptr_t start = (first + page - 1) / page * page;
      madvise(reinterpret_cast<void*>(start), (first + tensor.nbytes() - start) / page * page,
              MADV_HUGEPAGE);
    }
#endif
    return tensor;
  }

  // The results come first in `operands`.
  void iterate(c10::ArrayRef<const at::Tensor*> operands) const {
    const auto loop = [&](char** data, const int64_t* strides, int64_t width, int64_t height) {
      const Tile tile{data, strides, strides + operands.size(), width, height};
      dtype_ == at::kDouble ? run_tile(tile, chosen_instructions()->on_doubles)
                            : run_tile(tile, chosen_instructions()->on_floats);
    };
    const int64_t count = operands[0]->numel();
    const auto is_flat = [&](const at::Tensor* tensor) {
      return tensor->numel() == count && tensor->is_contiguous();
    };
    // For a small tensor, making an iterator costs more than the loop.
    if (count < grain_size && std::ranges::all_of(operands, is_flat)) {
      c10::SmallVector<char*, 8> data;
      c10::SmallVector<int64_t, 16> strides;
      for (const at::Tensor* tensor : operands) {
        data.push_back(const_cast<char*>(static_cast<const char*>(tensor->const_data_ptr())));
        strides.push_back(tensor->element_size());
      }
      strides.resize(2 * operands.size());
      return loop(data.data(), strides.data(), count, 1);
    }
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).resize_outputs(false).set_check_mem_overlap(false);
    for (size_t index = 0; index < operands.size(); ++index) {
      index < results_.size() ? config.add_output(*operands[index])
                              : config.add_const_input(*operands[index]);
    }
    config.build().for_each(loop, grain_size);
  }

  // Only one step of a block touches each tensor, so the processor sees no stream to follow.
  static void prefetch([[maybe_unused]] const char* run, [[maybe_unused]] int64_t num_bytes) {
#ifdef __GNUC__
    for (int64_t offset = 0; offset < num_bytes; offset += 64) {
      __builtin_prefetch(run + 2 * block_bytes + offset);
    }
#endif
  }

  size_t add(Term* term) {
    for (size_t index = 0; index < slots_.size(); ++index) {
      if (slots_[index].term == term) {
        return index;
      }
    }
    Slot step{.term = term, .dtype = term->dtype};
    for (size_t place = 0; place < step.sources.size(); ++place) {
      step.sources[place] = place < term->operands.size()
                                ? add(term->operands[place], term->primitive)
                                : step.sources[0];
    }
    for (const size_t source : step.sources) {
      slots_[source].last_reader = slots_.size();
    }
    ++num_steps_;
    slots_.push_back(step);
    return slots_.size() - 1;
  }

  size_t add(const Lazy& value, Primitive reader) {
    if (Term* term = Term::pending(value)) {
      return add(term);
    }
    if (const at::Scalar* number = Term::number(value)) {
      // ATen rounds a number to the tensor's dtype before it compares them.
      const double exact = number->toDouble();
      const double rounded =
          dtype_ == at::kHalf ? double(at::Half(exact)) : double(at::BFloat16(exact));
      slots_.push_back({.number = is_narrow(dtype_) && gives_truth(reader) ? rounded : exact});
      return slots_.size() - 1;
    }
    const at::Tensor& tensor = Term::known(value);
    for (size_t index = 0; index < slots_.size(); ++index) {
      if (slots_[index].tensor && slots_[index].tensor->is_same(tensor)) {
        return index;
      }
    }
    slots_.push_back({.tensor = &tensor, .dtype = tensor.scalar_type()});
    return slots_.size() - 1;
  }

  // A step's block is used again once nothing will read it, to stay within the cache.
  void assign_scratch() {
    c10::SmallVector<size_t, 8> unused;
    for (size_t index = 0; index < slots_.size(); ++index) {
      Slot& slot = slots_[index];
      for (size_t source = 0; slot.term && source < index; ++source) {
        if (slots_[source].term && slots_[source].last_reader == index) {
          unused.push_back(slots_[source].scratch);
        }
      }
      slot.scratch = slot.term && !unused.empty() ? unused.pop_back_val() : num_scratch_++;
    }
  }

  void run_unfused() {
    for (const Slot& slot : slots_) {
      if (slot.term) {
        c10::SmallVector<const Lazy*, 3> operands;
        for (const Lazy& operand : slot.term->operands) {
          operands.push_back(&operand);
        }
        slot.term->result = call_aten(slot.term->primitive, operands);
      }
    }
    for (Term* term : results_) {
      term->operands.clear();
    }
  }

  template <class T>
  void run_tile(const Tile& tile, InstructionSet::Apply<T> apply) const {
    constexpr int64_t capacity = block_bytes / sizeof(T);
    struct alignas(64) Scratch {
      Scratch() {}
      T items[capacity];
    };
    Scratch near[24];
    std::vector<Scratch> far(num_scratch_ > std::size(near) ? num_scratch_ : 0);
    Scratch* const scratch = far.empty() ? near : far.data();
    const auto padded = [](int64_t length) {
      return (length + run_multiple - 1) / run_multiple * run_multiple;
    };
    const int64_t longest = std::min(capacity, padded(tile.width * tile.height));
    c10::SmallVector<T*, 32> places;
    for (const Slot& slot : slots_) {
      places.push_back(scratch[slot.scratch].items);
      if (!slot.term) {  // Padding is 1, on which no primitive is slow.
        std::fill_n(places.back(), longest, static_cast<T>(slot.tensor ? 1 : slot.number));
      }
    }
    const int64_t num_rows = std::max<int64_t>(capacity / tile.width, 1);
    for (int64_t row = 0; row < tile.height; row += num_rows) {
      for (int64_t column = 0; column < tile.width; column += capacity) {
        const Block block{row, column, std::min(num_rows, tile.height - row),
                          std::min(capacity, tile.width - column)};
        const int64_t length = padded(block.num_rows * block.num_columns);
        for (size_t index = 0; index < slots_.size(); ++index) {
          const Slot& slot = slots_[index];
          char* const run = slot.operand == none ? nullptr : as_run(tile, block, slot);
          const bool is_direct = run && slot.dtype == c10::CppTypeToScalarType<T>::value;
          T* const place = places[index] =
              is_direct ? reinterpret_cast<T*>(run) : scratch[slot.scratch].items;
          if (run) {
            prefetch(run, length * tile.steps[slot.operand]);
          }
          if (slot.term) {
            const auto [a, b, c] = slot.sources;
            apply(slot.term->primitive, place, places[a], places[b], places[c], length);
          }
          if (slot.operand != none && !is_direct) {
            transfer(tile, block, slot, run, place);
          }
        }
      }
    }
  }

  static char* start(const Tile& tile, const Block& block, size_t operand) {
    return tile.data[operand] + block.row * tile.row_steps[operand] +
           block.column * tile.steps[operand];
  }

  // Null unless the block is one unbroken run of whole vectors in the tensor's memory.
  static char* as_run(const Tile& tile, const Block& block, const Slot& slot) {
    const int64_t size = c10::elementSize(slot.dtype);
    const bool is_run = tile.steps[slot.operand] == size &&
                        block.num_rows * block.num_columns % run_multiple == 0 &&
                        (block.num_rows == 1 || tile.row_steps[slot.operand] == size * tile.width);
    return is_run ? start(tile, block, slot.operand) : nullptr;
  }

  // Reads an input's block into `place`, or writes a result's from it.
  template <class T>
  static void transfer(const Tile& tile, const Block& block, const Slot& slot, char* run,
                       T* place) {
    if (slot.dtype == at::kBool) {
      return transfer_as<bool>(tile, block, slot, place);
    }
    if constexpr (std::is_same_v<T, float>) {
      const bool is_bfloat16 = slot.dtype == at::kBFloat16;
      const int64_t length = block.num_rows * block.num_columns;
      if (run) {
        return slot.term ? chosen_instructions()->narrow(is_bfloat16, place, run, length)
                         : chosen_instructions()->widen(is_bfloat16, run, place, length);
      }
      if (is_narrow(slot.dtype)) {
        return is_bfloat16 ? transfer_as<at::BFloat16>(tile, block, slot, place)
                           : transfer_as<at::Half>(tile, block, slot, place);
      }
    }
    transfer_as<T>(tile, block, slot, place);
  }

  template <class Stored, class T>
  static void transfer_as(const Tile& tile, const Block& block, const Slot& slot, T* place) {
    const int64_t step = tile.steps[slot.operand], count = block.num_columns;
    for (int64_t row = 0; row < block.num_rows; ++row, place += count) {
      char* const first = start(tile, block, slot.operand) + row * tile.row_steps[slot.operand];
      if (slot.term) {
        for (int64_t index = 0; index < count; ++index) {
          *reinterpret_cast<Stored*>(first + index * step) = static_cast<Stored>(place[index]);
        }
      } else if (step == 0) {
        std::fill_n(place, count, static_cast<T>(c10::load<Stored>(first)));
      } else {
        for (int64_t index = 0; index < count; ++index) {
          place[index] = static_cast<T>(c10::load<Stored>(first + index * step));
        }
      }
    }
  }

  c10::ArrayRef<Term*> results_;
  at::ScalarType dtype_;
  c10::SmallVector<Slot, 24> slots_;
  size_t num_steps_ = 0, num_scratch_ = 0;
};

void Lazy::compute(std::initializer_list<const Lazy*> values) {
  for (const Lazy* value : values) {
    const Term* first = Term::pending(*value);
    c10::SmallVector<Term*, 4> alike;
    for (const Lazy* other : first ? values : std::initializer_list<const Lazy*>()) {
      Term* term = Term::pending(*other);
      if (term && term->sizes == first->sizes && term->number_dtype == first->number_dtype &&
          std::ranges::count(alike, term) == 0) {
        alike.push_back(term);
      }
    }
    if (first) {
      Program(alike).run();
    }
  }
}

}  // namespace DERIVGEN_NAMESPACE::fusion
