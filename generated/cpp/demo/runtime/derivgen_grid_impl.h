// The tensors of a loop, as rows over as few dimensions as their strides allow.
#pragma once

#include "derivgen_inference_impl.h"

namespace DERIVGEN_NAMESPACE::fusion {

// A tensor that a loop reads or writes.
struct Stream {
  char* data = nullptr;
  at::ScalarType dtype;
  Dims strides = {};  // In elements. Zero where it is broadcast, or summed.
  int position = 0;   // Among the loop's operands.
  bool is_output = false;
  bool is_per_row = false;  // The loop takes it as one value a row.
  // The loop writes whole rows, of which only the first column counts.
  bool has_one_column = false;
  // If it is summed, `data` is that many totals in `double` for each task.
  int64_t num_totals = 0;
};

using Streams = c10::SmallVector<Stream, 12>;

// A row, the rows of a block, and then whatever other dimensions could not be merged.
struct Grid {
  Dims sizes = ones;
  int rank = 0;

  // Puts the streams' strides in the grid's terms. False if a row is not evenly spaced.
  bool arrange(const Shape& domain, DimSet row_dims, Streams& streams) {
    c10::SmallVector<Strided, 12> strided;
    c10::SmallVector<Dims, 12> given;
    for (const Stream& stream : streams) {
      strided.push_back({&domain, &stream.strides});
      given.push_back(stream.strides);
    }
    const Order order = order_of(domain, {strided.data(), strided.size()});
    const auto add = [&](int dim, int first) {
      const auto continues = [&](const Stream& stream) {
        return given[&stream - streams.data()][dim] == stream.strides[rank - 1] * sizes[rank - 1];
      };
      if (rank > first && std::ranges::all_of(streams, continues)) {
        sizes[rank - 1] *= domain.sizes[dim];
        return;
      }
      for (size_t index = 0; index < streams.size(); ++index) {
        streams[index].strides[rank] = given[index][dim];
      }
      sizes[rank++] = domain.sizes[dim];
    };
    for (Stream& stream : streams) {
      stream.strides = {};
    }
    for (const int dim : order) {
      if (domain.sizes[dim] > 1 && row_dims >> dim & 1) {
        add(dim, 0);
      }
    }
    if (rank > 1) {
      return false;
    }
    const int first_outer = rank = row_dims != 0;
    for (const int dim : order) {
      if (domain.sizes[dim] > 1 && !(row_dims >> dim & 1)) {
        add(dim, first_outer);
      }
    }
    return true;
  }
};

}  // namespace DERIVGEN_NAMESPACE::fusion
