// Takes a loop over tensors of any dtype and strides, a block at a time, on several threads.
#pragma once

#include "derivgen_grid_impl.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/Version.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/Load.h>
#include <c10/util/accumulate.h>

#include <atomic>

namespace DERIVGEN_NAMESPACE::fusion {

// The one that ATen uses, so `ATEN_CPU_CAPABILITY` is honoured.
inline Target chosen_target() {
  static const std::string capability = at::get_cpu_capability();
  static const Target target = capability == "AVX512" ? avx512_target
                               : capability == "AVX2" ? avx2_target
                                                      : baseline_target;
  return target;
}

template <class Function>
void with_stored_type(at::ScalarType dtype, const Function& function) {
  switch (dtype) {
    case at::kFloat:
      return function(float());
    case at::kDouble:
      return function(double());
    case at::kHalf:
      return function(at::Half());
    case at::kBFloat16:
      return function(at::BFloat16());
    case at::kBool:
      return function(bool());
    case at::kInt:
      return function(int32_t());
    default:
      return function(int64_t());
  }
}

// On ATen's threads. `at::parallel_for` would be inlined here, and run on one thread unless this
// file were built with torch's own OpenMP. An iterator over a byte for each task calls torch's.
inline void for_each_task(int64_t num_tasks, c10::function_ref<void(int64_t)> run) {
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

template <class Real>
class Blocks {
 public:
  Blocks(const Group& group, const Inference& inference, const Grid& grid, bool uses_rows,
         const Streams& streams, int num_operands)
      : group_(group),
        inference_(inference),
        grid_(grid),
        streams_(streams),
        num_operands_(num_operands),
        // Short rows would leave most of each vector empty.
        is_packed_(!uses_rows && grid.sizes[0] < 32 && grid.sizes[1] > 1) {
    bool is_buffered = group.num_scratch_rows > 0, is_transposed = false, sums_rows = false;
    const int64_t numel = c10::multiply_integers(grid.sizes.begin(), grid.sizes.begin() + grid.rank);
    int64_t num_bytes = 0;
    for (const Stream& stream : streams) {
      const Route route = routes_.emplace_back(route_of(stream));
      is_buffered |= route == Route::buffered && !stream.is_per_row && stream.strides[1] != 0;
      is_buffered |= route == Route::buffered && (grid.sizes[1] == 1 || is_packed_);
      is_transposed |= stream.strides[0] > 1 && stream.strides[1] == 1;
      sums_rows |= route == Route::added;
      num_bytes += is_streamed(stream, grid.sizes[0]) ? numel * elementSize(stream.dtype) : 0;
    }
    // Less stays in the cache, and the processor foresees one plain pass by itself.
    fetches_ahead_ = num_bytes >= 4 << 20 && (uses_rows || is_buffered);
    const int64_t capacity = (is_buffered ? 8192 : 131072) / sizeof(Real);
    length_ = uses_rows ? grid.sizes[0] : std::min(grid.sizes[0], is_transposed ? 128 : capacity);
    // A cache line of a transposed tensor spans rows. A longer sum in `Real` would lose accuracy.
    const int64_t fewest = is_transposed && length_ <= 4096 ? 16 : 1, most = sums_rows ? 32 : 512;
    num_rows_ = std::min(grid.sizes[1], std::clamp(capacity / length_, fewest, most));
    const auto rounds = [](Rounding rounding) { return rounding != Rounding::none; };
    is_plain_ = !is_double && std::ranges::none_of(inference.roundings, rounds);
    for (size_t index = 0; index < streams.size(); ++index) {
      is_plain_ &= routes_[index] != Route::repeated ||
                   group.steps[streams[index].position].rule == Rule::single;
    }
  }

  // The split of the work depends only on `num_tasks`, and so do the bits of a sum.
  bool run(int64_t num_tasks) const {
    int64_t num_blocks = at::divup(grid_.sizes[0], length_) * at::divup(grid_.sizes[1], num_rows_);
    for (int dim = 2; dim < grid_.rank; ++dim) {
      num_blocks *= grid_.sizes[dim];
    }
    if (num_tasks == 1) {
      return run_task(0, 0, num_blocks);
    }
    std::atomic<bool> has_failed = false;
    for_each_task(num_tasks, [&](int64_t task) {
      if (!run_task(task, num_blocks * task / num_tasks, num_blocks * (task + 1) / num_tasks)) {
        has_failed = true;
      }
    });
    return !has_failed;
  }

 private:
  static constexpr bool is_double = std::is_same_v<Real, double>;
  static constexpr Variant variant = is_double ? double_variant : float_variant;
  static constexpr int64_t width = widest_vector / sizeof(Real);

  enum class Route : uint8_t {
    direct,    // The loop works on the tensor's own memory.
    repeated,  // An input with one vector of copies for each row.
    buffered,
    added,  // An output whose rows the loop adds up in one.
  };

  // Where a block lies in one stream.
  struct Tile {
    char* data;
    int64_t num_rows, length;
  };

  Route route_of(const Stream& stream) const {
    const int64_t step = stream.strides[0], row_step = stream.strides[1];
    const bool is_single = stream.is_per_row || grid_.sizes[0] == 1;
    if (stream.num_totals) {
      return row_step == 0 && grid_.sizes[1] > 1 && !stream.is_per_row && !is_packed_
                 ? Route::added
                 : Route::buffered;
    }
    if (stream.dtype == c10::CppTypeToScalarType<Real>::value && (step == 1 || is_single) &&
        (!is_packed_ || row_step == grid_.sizes[0])) {
      return Route::direct;
    }
    const bool is_repeated = step == 0 && !is_single && (!is_packed_ || row_step == 0);
    return is_repeated && !stream.is_output ? Route::repeated : Route::buffered;
  }

  int64_t buffer_size(const Stream& stream, Route route) const {
    const int64_t length = stream.is_per_row ? 1 : route == Route::repeated ? width : length_;
    const int64_t num_rows = is_one_row(stream, route) ? 1 : num_rows_;
    return route == Route::direct ? 0 : at::divup(num_rows * length, width) * width;
  }

  bool is_one_row(const Stream& stream, Route route) const {
    return route == Route::added || (!stream.is_output && stream.strides[1] == 0 &&
                                     (!is_packed_ || route == Route::repeated));
  }

  // Whether the elements of a block lie in one run of the stream's memory.
  bool is_streamed(const Stream& stream, int64_t length) const {
    return stream.strides[0] == 1 && !stream.is_per_row && !stream.num_totals &&
           (grid_.sizes[1] == 1 || stream.strides[1] == length);
  }

  // How many elements ahead to fetch: to what is touched next, if that fits in the cache.
  int64_t lead_of(const Stream& stream, Route route, const Tile& tile) const {
    if (route == Route::direct) {
      const bool is_row = grid_.sizes[1] > 1 && tile.length <= 16384;
      return is_row ? std::max<int64_t>(tile.length, 512) : 512;
    }
    return stream.is_output ? 0 : tile.num_rows * tile.length;
  }

  // Whether the loop walks along an input that has no stream.
  bool lacks_a_row(int num_inputs) const {
    for (int position = 0; position < num_inputs; ++position) {
      const Step& step = group_.steps[position];
      if (step.level == Level::element && step.rule == Rule::argument &&
          std::ranges::find(streams_, position, &Stream::position) == streams_.end()) {
        return true;
      }
    }
    return false;
  }

  bool run_task(int64_t task, int64_t first, int64_t last) const {
    const int64_t longest = at::divup(is_packed_ ? length_ * num_rows_ : length_, width) * width;
    const int num_inputs = num_operands_ - static_cast<int>(group_.outputs.size());
    const int64_t num_zeros = is_plain_ && lacks_a_row(num_inputs) ? longest : width;
    int64_t size = group_.num_scratch_rows * longest + num_zeros;
    c10::SmallVector<int64_t, 12> offsets;
    for (size_t index = 0; index < streams_.size(); ++index) {
      offsets.push_back(size);
      size += buffer_size(streams_[index], routes_[index]);
    }
    alignas(widest_vector) Real near[4096];
    const at::DataPtr far = size > std::ssize(near)
                                ? c10::GetCPUAllocator()->allocate(size * sizeof(Real))
                                : at::DataPtr();
    Real* const memory = far ? static_cast<Real*>(far.get()) : near;
    std::fill_n(memory, num_zeros, Real(0));

    // An input that no wanted output depends on reads as zeros.
    c10::SmallVector<Operand, 24> operands(num_inputs, Operand{memory, 0, 0});
    operands.resize(num_operands_);
    c10::SmallVector<Tile, 12> tiles(streams_.size(), Tile{});
    c10::SmallVector<Ahead, 12> ahead;
    const Loop* const loops = group_.loops[chosen_target()];
    const int64_t num_across = at::divup(grid_.sizes[0], length_);
    const int64_t num_down = at::divup(grid_.sizes[1], num_rows_);
    for (int64_t number = first; number < last; ++number) {
      Dims start{number % num_across * length_, number / num_across % num_down * num_rows_};
      for (int64_t dim = 2, rest = number / num_across / num_down; dim < grid_.rank; ++dim) {
        start[dim] = rest % grid_.sizes[dim];
        rest /= grid_.sizes[dim];
      }
      const int64_t length = std::min(length_, grid_.sizes[0] - start[0]);
      const int64_t num_rows = std::min(num_rows_, grid_.sizes[1] - start[1]);
      ahead.clear();
      for (size_t index = 0; index < streams_.size(); ++index) {
        const Stream& stream = streams_[index];
        const int64_t offset = std::inner_product(start.begin(), start.begin() + grid_.rank,
                                                  stream.strides.begin(), task * stream.num_totals);
        const int64_t item_size = stream.num_totals ? sizeof(double) : elementSize(stream.dtype);
        const Tile tile{stream.data + offset * item_size,
                        is_one_row(stream, routes_[index]) ? 1 : num_rows,
                        stream.is_per_row ? 1 : length};
        if (!open(stream, routes_[index], tile, tiles[index], memory + offsets[index],
                  operands[stream.position])) {
          return false;
        }
        if (fetches_ahead_ && is_streamed(stream, length)) {
          const int64_t lead = lead_of(stream, routes_[index], tile) * item_size;
          ahead.push_back({reinterpret_cast<uintptr_t>(tile.data) + lead, item_size});
        }
      }
      const int64_t run_length = is_packed_ ? length * num_rows : length;
      const Loop loop = loops[is_plain_ && run_length % width == 0 ? plain_variant : variant];
      if (!loop({is_packed_ ? 1 : num_rows, run_length, operands.data(), inference_.numbers.data(),
                 inference_.roundings.data(), inference_.is_needed.data(), memory + num_zeros,
                 ahead.begin(), ahead.end()})) {
        return false;
      }
      for (size_t index = 0; index < streams_.size(); ++index) {
        if (streams_[index].is_output && routes_[index] != Route::direct) {
          close(streams_[index], tiles[index], memory + offsets[index]);
        }
      }
    }
    return true;
  }

  // Readies `operand`. False if an integer is too large. `held` is what the buffer last held.
  bool open(const Stream& stream, Route route, const Tile& tile, Tile& held, Real* buffer,
            Operand& operand) const {
    const bool is_held =
        held.data == tile.data && held.num_rows >= tile.num_rows && held.length == tile.length;
    held = tile;
    if (route == Route::direct) {
      operand = {tile.data, stream.strides[1]};
      return true;
    }
    const int64_t row_step = route == Route::repeated ? width : tile.length;
    operand = {buffer, is_one_row(stream, route) ? 0 : row_step, route == Route::repeated ? 0 : -1,
               route == Route::added};
    if (route == Route::added) {
      std::fill_n(buffer, tile.length, Real(0));
    }
    if (stream.is_output || is_held) {
      return true;
    }
    bool is_exact = true;
    with_stored_type(stream.dtype, [&]<class Stored>(Stored) {
      for_each_run(
          stream, tile.num_rows, row_step,
          [&](int64_t offset, Real* run, int64_t length) {
            const Stored* const source = reinterpret_cast<const Stored*>(tile.data) + offset;
            const int64_t step = route == Route::repeated ? 0 : stream.strides[0];
            const Rounding type = rounding_to(stream.dtype);
            int64_t index = step == 1 ? moves().widen(type, source, run, length) : 0;
            for (; index < length; ++index) {
              run[index] = static_cast<Real>(c10::load(source + index * step));
              is_exact &= !std::is_integral_v<Stored> || std::abs(run[index]) <= largest_input;
            }
          },
          buffer);
    });
    return is_exact;
  }

  void close(const Stream& stream, const Tile& tile, Real* buffer) const {
    const int64_t step = stream.strides[0];
    if (stream.num_totals) {
      return for_each_run(
          stream, tile.num_rows, tile.length,
          [&](int64_t offset, Real* run, int64_t length) {
            double* const totals = reinterpret_cast<double*>(tile.data) + offset;
            if (step == 1) {
              return moves().add(run, totals, length);
            }
            if (step == 0 && length > 1) {
              *totals += moves().sum(run, length);
              return;
            }
            for (int64_t index = 0; index < length; ++index) {
              totals[index * step] += run[index];
            }
          },
          buffer);
    }
    with_stored_type(stream.dtype, [&]<class Stored>(Stored) {
      for_each_run(
          stream, tile.num_rows, tile.length,
          [&](int64_t offset, Real* run, int64_t length) {
            Stored* const target = reinterpret_cast<Stored*>(tile.data) + offset;
            int64_t index =
                step == 1 ? moves().narrow(rounding_to(stream.dtype), run, target, length) : 0;
            for (; index < length; ++index) {
              target[index * step] = static_cast<Stored>(run[index]);
            }
          },
          buffer);
    });
  }

  // Calls `function` with each row's offset in the stream, its place in the buffer and its length.
  template <class Function>
  static void for_each_run(const Stream& stream, int64_t num_rows, int64_t length,
                           const Function& function, Real* buffer) {
    const bool is_one_run =
        stream.strides[0] != 0 && stream.strides[1] == stream.strides[0] * length;
    for (int64_t row = 0; row < (is_one_run ? 1 : num_rows); ++row) {
      function(row * stream.strides[1], buffer + row * length,
               is_one_run              ? num_rows * length
               : stream.has_one_column ? 1
                                       : length);
    }
  }

  static const Transfers& moves() { return *transfers[chosen_target()][variant]; }

  const Group& group_;
  const Inference& inference_;
  const Grid& grid_;
  const Streams& streams_;
  c10::SmallVector<Route, 12> routes_;
  int num_operands_;
  bool is_packed_, fetches_ahead_, is_plain_;
  int64_t length_, num_rows_;  // Of a whole block.
};

}  // namespace DERIVGEN_NAMESPACE::fusion
