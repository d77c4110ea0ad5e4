// The host's arithmetic on shapes, dtypes and layouts.
#pragma once

#include "derivgen_host.h"

#include <cfloat>
#include <string_view>

namespace DERIVGEN_NAMESPACE::fusion {

Shape shape(const Shape& leading, List<int64_t> others) {
  Shape whole(leading.items, leading.rank);
  for (const int64_t size : others) {
    whole.items[whole.rank++] = size;
  }
  return whole;
}

Shape empty_shape(const Shape& rest) {
  Shape whole{0};
  whole.rank = std::copy_n(rest.items, rest.rank, whole.items + 1) - whole.items;
  return whole;
}

// Of shapes that do not match, it is one that some do not expand to.
Shape broadcast(List<Shape> shapes) {
  Shape whole;
  for (const Shape& shape : shapes) {
    whole.rank = std::max(whole.rank, shape.rank);
  }
  for (int64_t dim = -whole.rank; dim < 0; ++dim) {
    int64_t& size = whole.items[whole.rank + dim] = 1;
    for (const Shape& shape : shapes) {
      size = size == 1 ? shape.from_end(dim, 1) : size;
    }
  }
  return whole;
}

bool is_same(const Shape& first, const Shape& second) {
  return std::equal(first.items, first.items + first.rank, second.items, second.items + second.rank);
}

bool has_shape(const Argument& argument, const Shape& shape) {
  return !argument.is_present || is_same(shape_of(argument), shape);
}

bool expands_to(const Argument& argument, const Shape& shape) {
  for (int64_t dim = -argument.rank; dim < 0; ++dim) {
    if (size(argument, dim) != 1 && size(argument, dim) != shape.from_end(dim, 1)) {
      return false;
    }
  }
  return argument.rank <= shape.rank;
}

Dtype promote(List<Ranked> operands) {
  Dtype found[2] = {none, none};
  for (const auto [dtype, has_dims] : operands) {
    Dtype& seen = found[has_dims];
    const bool are_halves = std::min(seen, dtype) == float16 && std::max(seen, dtype) == bfloat16;
    seen = are_halves ? float32 : std::max(seen, dtype);
  }
  const auto category = [](Dtype dtype) { return (dtype > none) + (dtype > boolean) + (dtype > int64); };
  const Dtype promoted = found[category(found[false]) <= category(found[true])];
  // Of a result that is not wanted, the operand that is absent may be the floating one.
  const bool lacks_one = std::ranges::count(operands, none, &Ranked::dtype);
  return lacks_one && !is_floating(promoted) ? none : promoted;
}

Dtype rounding(Dtype source, Dtype target) {
  const bool holds = source == target || source <= boolean ||
                     (target == float32 && (source == float16 || source == bfloat16));
  return holds || !is_floating(target) ? float64 : target;
}

double finfo(Dtype dtype, const char* limit) {
  const bool is_double = dtype == float64;
  const double eps = is_double ? DBL_EPSILON
                     : dtype == float16  ? 0x1p-10
                     : dtype == bfloat16 ? 0x1p-7
                                         : FLT_EPSILON;
  const double top = is_double ? 0x1p1023 : dtype == float16 ? 0x1p15 : 0x1p127;
  const std::string_view name = limit;
  return name == "eps"   ? eps
         : name == "max" ? top * (2 - eps)
         : name == "min" ? top * (eps - 2)
                         : 2 / top;
}

bool can_hold(Dtype dtype, double number) {
  return std::abs(number) <= finfo(dtype, "max") || !std::isfinite(number);
}

Order order_of(const Argument& tensor) {
  Order order;
  for (; order.rank < tensor.rank; ++order.rank) {
    const int64_t step = tensor.strides ? tensor.strides[order.rank] : 0;
    order.items[order.rank] = 2 * step + (tensor.sizes[order.rank] != 1);
  }
  return order;
}

// Only the order of strides matters, so every size above 1 counts as 2.
Order dense_order(const Shape& shape) {
  Order order = shape;
  for (int64_t dim = shape.rank - 1, step = 2; dim >= 0; --dim) {
    order.items[dim] = step + (shape.items[dim] != 1);
    step <<= shape.items[dim] != 1;
  }
  return order;
}

Order expanded_order(const Order& order, const Shape& shape) {
  Order expanded = shape;
  for (int64_t dim = -shape.rank; dim < 0; ++dim) {
    const int64_t key = order.from_end(dim, 0);
    expanded.items[shape.rank + dim] = key & 1 || shape.from_end(dim, 1) == 1 ? key : 1;
  }
  return is_valid(order) ? expanded : unknown_order();
}

Order reordered(const Order& order, int64_t num_replaced, List<int64_t> places) {
  Order changed(order.items, order.rank - num_replaced);
  for (const int64_t place : places) {
    changed.items[changed.rank++] = place > 0 ? order.from_end(-place, 0) : -place;
  }
  return is_valid(order) ? changed : unknown_order();
}

bool is_valid(const Order& order) { return order.from_end(-1, 0) != unknown_key; }

bool is_ordered(const Order& order) {
  for (int64_t dim = order.rank - 1, inner = 1; dim >= 0; --dim) {
    if (const int64_t key = order.items[dim]; key & 1 && key != 1) {
      if (key <= inner) {
        return false;
      }
      inner = key;
    }
  }
  return true;
}

Order if_ordered(List<Order> operands, const Shape& shape) {
  return std::all_of(operands.begin(), operands.end(), is_ordered) ? dense_order(shape) : unknown_order();
}

bool has_inner_channels(const Order& order) {
  const int64_t* const keys = order.items;
  return !is_valid(order) ||
         (order.rank > 2 && keys[0] != 1 && keys[1] > 0 && keys[1] < *std::max_element(keys + 2, keys + order.rank));
}

Order memory_format(const Order& order, const Shape& shape) {
  if (is_ordered(order) || (is_valid(order) && order.rank != 4 && order.rank != 5)) {
    return dense_order(shape);
  }
  Order moved = order;
  std::rotate(moved.items + 1, moved.items + std::min<int64_t>(2, moved.rank), moved.items + moved.rank);
  // Even the stride of a size of 1 has a say.
  const auto is_swapped = [](int64_t outer, int64_t inner) { return outer / 2 < (inner + 1) / 2; };
  int64_t* const end = moved.items + moved.rank;
  const bool is_last = std::adjacent_find(moved.items, end, is_swapped) == end && moved.from_end(-1, 0) > 1;
  return is_valid(order) && is_last ? order : unknown_order();
}

// For each pair of dimensions, the first operand that has a say decides which is the inner one.
Order layout(List<Order> operands) {
  Shape sizes;
  bool is_contiguous = true;
  for (const Order& order : operands) {
    if (!is_valid(order)) {
      return order;
    }
    sizes.rank = std::max(sizes.rank, order.rank);
    is_contiguous = is_contiguous && is_ordered(order) && !std::count(order.items, order.items + order.rank, 1);
  }
  int64_t dims[2 * max_rank];  // Innermost first, and counted from the end.
  for (int64_t dim = -1; dim >= -sizes.rank; --dim) {
    const auto is_wide = [&](const Order& order) { return order.from_end(dim, 0) & 1; };
    sizes.items[sizes.rank + dim] = 1 + std::any_of(operands.begin(), operands.end(), is_wide);
    dims[-1 - dim] = dim;
  }
  const auto compare = [&](int64_t first, int64_t second) {
    for (const Order& order : operands) {
      const auto step = [&](int64_t dim) {
        return (order.from_end(dim, 0) & 1) + 1 == sizes.from_end(dim, 1) ? order.from_end(dim, 0) / 2 : 0;
      };
      const int64_t one = step(first), other = step(second);
      if (one && other && (one != other || sizes.from_end(first, 1) > sizes.from_end(second, 1))) {
        return one < other ? -1 : 1;
      }
    }
    return 0;
  };
  for (int64_t next = 1; next < sizes.rank && !is_contiguous; ++next) {
    for (int64_t place = next, before = next - 1, verdict = 0; before >= 0 && verdict >= 0; --before) {
      if ((verdict = compare(dims[before], dims[place])) > 0) {
        std::swap(dims[before], dims[place]);
        place = before;
      }
    }
  }
  Order order = sizes;
  for (int64_t place = 0, step = 2; place < sizes.rank; ++place) {
    const bool is_wide = sizes.from_end(dims[place], 1) > 1;
    order.items[sizes.rank + dims[place]] = step + is_wide;
    step <<= is_wide;
  }
  return order;
}

}  // namespace DERIVGEN_NAMESPACE::fusion
