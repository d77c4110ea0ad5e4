// Shapes and strides of a fixed size, so that working with them allocates nothing.
#pragma once

#include "derivgen_config.h"

#include <ATen/core/DimVector.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

namespace DERIVGEN_NAMESPACE::fusion {

inline constexpr int max_rank = 8;

// The last dimension comes first, as broadcasting aligns them.
using Dims = std::array<int64_t, max_rank>;
// A set of dimensions. The lowest bit is the last.
using DimSet = uint32_t;

inline constexpr Dims ones{1, 1, 1, 1, 1, 1, 1, 1};

// `items` with `filler` put in at each of `places`.
inline Dims spread(const Dims& items, DimSet places, int64_t filler) {
  Dims result;
  for (int dim = 0, next = 0; dim < max_rank; ++dim) {
    result[dim] = places >> dim & 1 ? filler : items[next++];
  }
  return result;
}

struct Shape {
  Dims sizes = ones;
  int rank = 0;

  bool operator==(const Shape&) const = default;

  int64_t numel() const {
    return std::accumulate(sizes.begin(), sizes.begin() + rank, int64_t{1}, std::multiplies());
  }

  // False if it has too many dimensions, or no elements.
  bool assign(at::IntArrayRef given) {
    rank = static_cast<int>(given.size());
    if (rank > max_rank) {
      return false;
    }
    sizes = ones;
    std::copy(given.rbegin(), given.rend(), sizes.begin());
    return std::ranges::all_of(given, [](int64_t size) { return size > 0; });
  }

  // False if they do not match.
  bool broadcast(const Shape& other) {
    for (int dim = 0; dim < other.rank; ++dim) {
      if (sizes[dim] == 1) {
        sizes[dim] = other.sizes[dim];
      } else if (other.sizes[dim] != 1 && other.sizes[dim] != sizes[dim]) {
        return false;
      }
    }
    rank = std::max(rank, other.rank);
    return true;
  }

  bool expands_to(const Shape& whole) const {
    Shape both = whole;
    return both.broadcast(*this) && both == whole;
  }

  // With size 1 at each of `dims`.
  Shape reduced(DimSet dims) const {
    Shape result = *this;
    for (int dim = 0; dim < rank; ++dim) {
      result.sizes[dim] = dims >> dim & 1 ? 1 : sizes[dim];
    }
    return result;
  }

  Shape without(DimSet dims) const {
    Shape result;
    for (int dim = 0; dim < rank; ++dim) {
      if (!(dims >> dim & 1)) {
        result.sizes[result.rank++] = sizes[dim];
      }
    }
    return result;
  }

  Shape with_ones(DimSet dims) const {
    const int num_dims = std::max<int>(rank + std::popcount(dims), std::bit_width(dims));
    return {spread(sizes, dims, 1), num_dims};
  }

  // `items`, in ATen's order.
  at::DimVector listed(const Dims& items) const { return {items.rend() - rank, items.rend()}; }
};

struct Strided {
  const Shape* shape;
  const Dims* strides;

  // As an operand of a result of shape `whole`. 0 says nothing of the dimensions' order.
  int64_t stride(int dim, const Shape& whole) const {
    return dim < shape->rank && shape->sizes[dim] == whole.sizes[dim] ? (*strides)[dim] : 0;
  }
};

using Order = std::array<int, max_rank>;

// Innermost first. ATen orders a result's dimensions as the first operand that has a say does.
inline Order order_of(const Shape& shape, std::span<const Strided> operands) {
  Order order;
  std::iota(order.begin(), order.end(), 0);
  const auto compare = [&](int first, int second) {
    for (const Strided& operand : operands) {
      const int64_t one = operand.stride(first, shape), other = operand.stride(second, shape);
      if (one != 0 && other != 0 && (one != other || shape.sizes[first] > shape.sizes[second])) {
        return one < other ? -1 : 1;
      }
    }
    return 0;
  };
  for (int next = 1; next < shape.rank; ++next) {
    for (int place = next, before = next - 1; before >= 0; --before) {
      const int verdict = compare(order[before], order[place]);
      if (verdict < 0) {
        break;
      }
      if (verdict > 0) {
        std::swap(order[before], order[place]);
        place = before;
      }
    }
  }
  return order;
}

// Contiguous, if there are no operands.
inline Dims result_strides(const Shape& shape, std::span<const Strided> operands = {}) {
  Dims strides{};
  int64_t stride = 1;
  for (const int dim : order_of(shape, operands)) {
    strides[dim] = stride;
    stride *= shape.sizes[dim];
  }
  return strides;
}

inline Dims strides_of(const at::Tensor& tensor) {
  Dims strides{};
  const at::IntArrayRef given = tensor.strides();
  std::copy(given.rbegin(), given.rend(), strides.begin());
  return strides;
}

}  // namespace DERIVGEN_NAMESPACE::fusion
