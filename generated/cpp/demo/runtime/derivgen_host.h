// What generated guards and launches call. It needs nothing of torch's.
//
// No function here raises on what it is given, so a guard may ask them in any order. An absent
// argument passes every test of its shape.
#pragma once

#include "derivgen_loop.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

namespace DERIVGEN_NAMESPACE::fusion {

template <class T>
using List = std::initializer_list<T>;

inline constexpr int max_rank = 8;  // Of an argument.

// A tensor, a list of integers, a number or a dtype. It refers to what it is made from.
struct Argument {
  bool is_present = false, is_real = false;
  Dtype dtype = none;
  int64_t rank = 0;
  const int64_t *sizes = nullptr, *strides = nullptr;
  void* data = nullptr;
  const void* tensor = nullptr;
  int64_t integer = 0;
  double number = 0;
};

struct Shape {
  int64_t rank = 0;
  int64_t items[2 * max_rank];

  Shape() {}
  Shape(List<int64_t> given) : Shape(given.begin(), given.size()) {}
  Shape(const int64_t* first, int64_t count) {
    for (; rank < count; ++rank) {
      items[rank] = first[rank];
    }
  }
  int64_t from_end(int64_t dim, int64_t missing) const {
    return rank + dim < 0 ? missing : items[rank + dim];
  }
};

inline bool is_present(const Argument& argument) { return argument.is_present; }
inline bool is_real_number(const Argument& argument) { return argument.is_real; }
inline bool flag(const Argument& argument) { return argument.integer; }
inline int64_t integer(const Argument& argument) { return argument.integer; }
inline double number(const Argument& argument) { return argument.number; }
inline double scalar(const Argument& argument) { return argument.number; }

inline int64_t largest(List<int64_t> numbers) { return std::max(numbers); }
inline int64_t floor_divide(int64_t number, int64_t divisor) {
  return divisor <= 0 ? 0 : number / divisor - (number % divisor < 0);
}

// Shapes. A dimension is counted from the end.

inline int64_t rank(const Argument& argument) { return argument.rank; }
inline int64_t rank(const Shape& shape) { return shape.rank; }
inline int64_t size(const Argument& argument, int64_t dim) {
  return argument.rank + dim < 0 ? 1 : argument.sizes[argument.rank + dim];
}
inline bool has_size(const Argument& argument, int64_t dim, int64_t expected) {
  return argument.rank + dim >= 0 && size(argument, dim) == expected;
}
// Zero where it is broadcast.
inline int64_t stride(const Argument& argument, int64_t dim) {
  return size(argument, dim) == 1 || !argument.strides ? 0 : argument.strides[argument.rank + dim];
}
inline Shape shape_of(const Argument& argument) { return {argument.sizes, argument.rank}; }
inline Shape leading_of(const Argument& argument, int64_t num_others) {
  return {argument.sizes, argument.rank - num_others};
}
Shape shape(const Shape& leading, List<int64_t> others);
Shape empty_shape(const Shape& rest);  // With a size of 0 before those.
Shape broadcast(List<Shape> shapes);
inline int64_t numel(const Shape& shape) {
  int64_t count = 1;
  for (int64_t dim = 0; dim < shape.rank; ++dim) {
    count *= shape.items[dim];
  }
  return count;
}
bool is_same(const Shape& first, const Shape& second);
bool has_shape(const Argument& argument, const Shape& shape);
bool expands_to(const Argument& argument, const Shape& shape);

// Dtypes.

struct Ranked {
  Dtype dtype;
  bool has_dims;
};

inline Dtype dtype(const Argument& argument) { return argument.dtype; }
inline bool is_same(Dtype first, Dtype second) { return first == second; }
inline bool is_floating(Dtype dtype) { return dtype == none || (dtype > int64 && dtype < other); }
Dtype default_dtype();
inline Dtype floated(Dtype dtype) { return is_floating(dtype) ? dtype : default_dtype(); }
Dtype promote(List<Ranked> operands);
// What a cast has to round to: float64 if that changes nothing.
Dtype rounding(Dtype source, Dtype target);
// What a kernel computes in.
inline Dtype widest(List<Dtype> dtypes) {
  return std::count(dtypes.begin(), dtypes.end(), float64) ? float64 : float32;
}
bool can_hold(Dtype dtype, double number);
double finfo(Dtype dtype, const char* limit);

// Layouts. An order has a key for each dimension: twice its stride, and one more if its size is
// above 1. An empty order is contiguous.

using Order = Shape;
inline constexpr int64_t unknown_key = -1;

Order order_of(const Argument& tensor);
Order dense_order(const Shape& shape);
Order expanded_order(const Order& order, const Shape& shape);
// `places` replace the last dimensions. Each counts from the end, from 1, or is 0 for a new
// dimension of size 1, or -1 for an expanded one.
Order reordered(const Order& order, int64_t num_replaced, List<int64_t> places);
// That of a result of `shape` which is contiguous if its operands are, and else unknown.
Order if_ordered(List<Order> operands, const Shape& shape);
// Channels-last if `order` is, and else contiguous.
Order memory_format(const Order& order, const Shape& shape);
inline Order unknown_order() { return {unknown_key}; }
// That of an element-wise result, as ATen would choose it.
Order layout(List<Order> operands);
bool is_valid(const Order& order);
bool is_ordered(const Order& order);
// Whether ATen may take it for channels-last, even by the stride of a single channel.
bool has_inner_channels(const Order& order);

// One call of a region: its arguments, and the tensors that it allocates.
struct Call;

enum Contents { anything, zeros, lowest };

const Argument& argument(const Call& call, int position);
bool is_autocast(const Call& call);
Argument contiguous(Call& call, const Argument& tensor);
// A negative `output` is a temporary.
Argument allocate(Call& call, int output, bool is_wanted, const Shape& shape, Dtype dtype,
                  const Order& layout, int64_t contents);
// Makes `tensor` itself the output, if it has that shape and dtype.
bool share(Call& call, int output, bool is_wanted, const Shape& shape, Dtype dtype,
           const Argument& tensor);

// Each task combines into totals of its own. A sum by index is added in one go.
enum class Access { read, write, sum, sum_by_index, max };

struct Use {
  const Argument& tensor;
  Access access;
  int num_others = -1;     // Its dimensions after the leading ones, if it has those.
  bool is_vector = false;  // Whether a vector runs along the leading dimensions.
};

struct Work {
  const Shape* leading;  // What threads share, or else null and a count.
  int64_t count;
  int64_t cost;  // The elements that each of those goes over.
  Dtype precision;
  bool is_plain;
  bool rounds;  // Whether a value is rounded to a half type on the way.
  int64_t scratch_size;  // In elements.
};

bool launch(const Variants<Kernel>& kernel, const Work& work, List<Use> uses,
            List<int64_t> integers, List<double> reals);

// A region under one signature. False if the call does not fit that, or a kernel fails.
using Specialization = bool (*)(Call&);

struct Region {
  const Specialization* specializations;
  size_t num_specializations;
};

}  // namespace DERIVGEN_NAMESPACE::fusion
