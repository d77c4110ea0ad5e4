// What generated formulas call, beside ATen.
#pragma once

#include "derivgen_temporaries.h"
#include "derivgen_values.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace DERIVGEN_NAMESPACE {

// A result has the wider kind of the operands', and is symbolic if either is.
at::Scalar operator+(const at::Scalar& left, const at::Scalar& right);
at::Scalar operator-(const at::Scalar& left, const at::Scalar& right);
at::Scalar operator*(const at::Scalar& left, const at::Scalar& right);
at::Scalar operator/(const at::Scalar& left, const at::Scalar& right);
bool operator<(const at::Scalar& left, const at::Scalar& right);
bool operator<=(const at::Scalar& left, const at::Scalar& right);
bool operator>(const at::Scalar& left, const at::Scalar& right);
bool operator>=(const at::Scalar& left, const at::Scalar& right);

}  // namespace DERIVGEN_NAMESPACE

namespace DERIVGEN_NAMESPACE::formulas {

using runtime::is_a;
using Tensors = std::vector<at::Tensor>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

[[noreturn]] void not_implemented(const char* message);

// The type of what has no value, such as the items of `[]`.
struct Never {};

template <class T = Never>
T fail(const char* message) {
  not_implemented(message);
}

// Numbers. Where C++ and Python differ, the name says which is meant.

at::Scalar negate(const at::Scalar& number);
at::Scalar abs(const at::Scalar& number);
at::Scalar sqrt(const at::Scalar& number);
at::Scalar power(const at::Scalar& base, const at::Scalar& exponent);
at::Scalar min(const at::Scalar& left, const at::Scalar& right);
at::Scalar max(const at::Scalar& left, const at::Scalar& right);
int64_t truncate(const at::Scalar& number);
int64_t power(int64_t base, int64_t exponent);
c10::SymInt power(const c10::SymInt& base, int64_t exponent);

// On integers. Each raises where the result does not fit in 64 bits.
int64_t add(int64_t left, int64_t right);
int64_t subtract(int64_t left, int64_t right);
int64_t multiply(int64_t left, int64_t right);
int64_t negate(int64_t number);
int64_t abs(int64_t number);
int64_t shift_left(int64_t number, int64_t count);
int64_t shift_right(int64_t number, int64_t count);
int64_t truncate(double number);
c10::SymInt add(const c10::SymInt& left, const c10::SymInt& right);
c10::SymInt subtract(const c10::SymInt& left, const c10::SymInt& right);
c10::SymInt multiply(const c10::SymInt& left, const c10::SymInt& right);
c10::SymInt negate(const c10::SymInt& number);
c10::SymInt abs(const c10::SymInt& number);
c10::SymInt shift_left(const c10::SymInt& number, const c10::SymInt& count);
c10::SymInt shift_right(const c10::SymInt& number, const c10::SymInt& count);

int64_t floor_divide(int64_t numerator, int64_t denominator);
c10::SymInt floor_divide(const c10::SymInt& numerator, const c10::SymInt& denominator);
double floor_divide(double numerator, double denominator);

template <class T>
T remainder(const T& numerator, const T& denominator) {
  if constexpr (std::is_floating_point_v<T>) {
    const T rest = std::fmod(numerator, denominator);
    return rest != 0 && (rest < 0) != (denominator < 0) ? rest + denominator : rest;
  } else if constexpr (std::is_integral_v<T>) {
    TORCH_CHECK(denominator != 0, "a formula divides an integer by zero");
    const T rest = denominator == -1 ? 0 : numerator % denominator;
    return rest != 0 && (rest < 0) != (denominator < 0) ? rest + denominator : rest;
  } else {
    return subtract(numerator, multiply(floor_divide(numerator, denominator), denominator));
  }
}

template <class T>
T truncating_divide(const T& numerator, const T& denominator) {
  const bool is_negative = (numerator < 0) != (denominator < 0);
  return is_negative ? negate(floor_divide(negate(numerator), denominator))
                     : floor_divide(numerator, denominator);
}

template <class T>
T fmod(const T& numerator, const T& denominator) {
  return numerator - truncating_divide(numerator, denominator) * denominator;
}

inline double round_to_float32(double number) { return static_cast<float>(number); }

double finfo(at::ScalarType dtype, std::string_view limit);

bool equal(const at::Scalar& left, const at::Scalar& right);

template <class T>
bool equal(const T& left, const T& right) {
  if constexpr (is_a<T, std::optional>) {
    return left && right ? formulas::equal(*left, *right) : !left && !right;
  } else if constexpr (is_a<T, std::vector>) {
    using Item = typename T::value_type;
    const auto same = [](const Item& a, const Item& b) { return formulas::equal(a, b); };
    return std::equal(left.begin(), left.end(), right.begin(), right.end(), same);
  } else {
    return left == right;
  }
}

template <class To, class From>
To convert(const From& value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Never>) {
    not_implemented("a formula uses a value that does not exist");
  } else if constexpr (std::is_same_v<From, std::nullopt_t>) {
    return To();
  } else if constexpr (is_a<From, std::optional>) {
    return value ? formulas::convert<To>(*value) : To();
  } else if constexpr (is_a<To, std::optional>) {
    return formulas::convert<typename To::value_type>(value);
  } else if constexpr (is_a<To, std::vector>) {
    To items;
    for (const typename From::value_type& item : value) {
      items.push_back(formulas::convert<typename To::value_type>(item));
    }
    return items;
  } else if constexpr (is_a<To, std::tuple>) {
    return [&]<size_t... Index>(std::index_sequence<Index...>) {
      if constexpr (is_a<From, std::vector>) {  // As many kernels return their tensors.
        TORCH_CHECK(value.size() == sizeof...(Index), "a kernel returned ", value.size(),
                    " tensors, where its schema has ", sizeof...(Index));
        return To(value[Index]...);
      } else {
        static_assert(std::tuple_size_v<From> == sizeof...(Index),
                      "the kernel and its schema differ in how many values they return");
        return To(formulas::convert<std::tuple_element_t<Index, To>>(std::get<Index>(value))...);
      }
    }(std::make_index_sequence<std::tuple_size_v<To>>());
  } else if constexpr (std::is_same_v<From, c10::SymInt> && std::is_arithmetic_v<To>) {
    return static_cast<To>(value.guard_int(__FILE__, __LINE__));
  } else if constexpr (std::is_same_v<From, double> && std::is_same_v<To, int64_t>) {
    return truncate(value);
  } else if constexpr (std::is_same_v<From, at::Scalar>) {
    return value.template to<To>();
  } else {
    return To(value);
  }
}

// Lists, indexed as in Python.

template <class T>
int64_t length(const std::vector<T>& items) {
  return static_cast<int64_t>(items.size());
}

size_t checked_index(int64_t index, int64_t length);

template <class T>
T item(const std::vector<T>& items, int64_t index) {
  return items[checked_index(index, length(items))];
}

template <class T>
std::vector<T> slice(const std::vector<T>& items, std::optional<int64_t> lower,
                     std::optional<int64_t> upper) {
  const int64_t size = length(items);
  const auto place = [&](int64_t bound) {
    return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size);
  };
  const int64_t start = place(lower.value_or(0)), stop = place(upper.value_or(size));
  return {items.begin() + start, items.begin() + std::max(start, stop)};
}

// For items that may throw. Were they in braces within `?:`, g++ 12 would then destroy the
// earlier ones after the end of their storage.
template <class T, class... Items>
std::vector<T> list(Items&&... items) {
  return {T(std::forward<Items>(items))...};
}

template <class T>
std::vector<T> concatenate(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <class T>
std::vector<T> repeat(const std::vector<T>& items, int64_t count) {
  std::vector<T> repeated;
  for (int64_t index = 0; index < count; ++index) {
    repeated.insert(repeated.end(), items.begin(), items.end());
  }
  return repeated;
}

template <class T>
T list_sum(const std::vector<T>& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), T(0), [](T a, T b) { return a + b; });
}

template <class T>
T list_product(const std::vector<T>& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), T(1), [](T a, T b) { return a * b; });
}

// Stable, as Python's is. Unlike `std::sort`, it also stays in bounds beside a NaN.
template <class T>
std::vector<T> sorted(std::vector<T> numbers) {
  const auto is_less = [](const T& left, const T& right) { return left < right; };
  for (auto next = numbers.begin(); next != numbers.end(); ++next) {
    std::rotate(std::upper_bound(numbers.begin(), next, *next, is_less), next, next + 1);
  }
  return numbers;
}

inline std::vector<int64_t> true_positions(const std::vector<bool>& flags) {
  std::vector<int64_t> positions;
  for (int64_t position = 0; position < length(flags); ++position) {
    if (flags[position]) {
      positions.push_back(position);
    }
  }
  return positions;
}

// Tensors.

// What `change` gives for a value, or for each that a list or an optional holds.
template <class T, class Change>
auto map_items(const T& value, Change change) {
  if constexpr (is_a<T, std::optional>) {
    return value ? std::optional(formulas::map_items(*value, change)) : std::nullopt;
  } else if constexpr (is_a<T, std::vector>) {
    std::vector<decltype(change(value[0]))> items;
    std::ranges::transform(value, std::back_inserter(items), change);
    return items;
  } else {
    return change(value);
  }
}

// All that zeros of a tensor's kind need, and none of its storage.
struct Metadata {
  bool is_present = false;
  std::vector<c10::SymInt> sizes;
  at::ScalarType dtype = at::kFloat;
  at::Layout layout = at::kStrided;
  at::Device device = at::kCPU;
};

Metadata metadata(const at::Tensor& tensor);
std::vector<Metadata> metadata(const Tensors& tensors);
std::vector<Metadata> metadata(const std::optional<Tensors>& tensors);

inline bool has_complex(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_complex();
}
bool has_complex(const std::optional<Tensors>& tensors);
bool any_present(const std::optional<Tensors>& tensors);

at::Tensor or_zeros(const at::Tensor& tensor, const Metadata& like);
Tensors or_zeros(const std::optional<Tensors>& tensors, const std::vector<Metadata>& likes);
// A tensor of that shape and dtype, with none of the memory.
at::Tensor stand_in(const Metadata& like);
// Summed and cast, as autograd's engine would.
at::Tensor fitted_gradient(const at::Tensor& gradient, const Metadata& like);
// Cast and broadcast. Autograd does neither.
at::Tensor fitted_tangent(at::Tensor tangent, const Metadata& like);
// A product of zeros that stand for a missing gradient may hold NaN.
at::Tensor zero_unless(bool is_present, at::Tensor product);
at::Tensor add_present(const at::Tensor& first, const at::Tensor& second);
// `gradient` may be larger than its argument, and `more` has the argument's shape.
at::Tensor add_gradients(const at::Tensor& gradient, const at::Tensor& more);
at::Tensor uncast_matmul(const at::Tensor& left, const at::Tensor& right);
// As ATen's, which the vmap of `is_grads_batched` refuses.
at::Tensor einsum(std::string_view equation, at::TensorList tensors,
                  at::OptionalIntArrayRef path = std::nullopt);
at::Tensor linalg_multi_dot(at::TensorList tensors);
// Whether all of it is true. False wherever its values cannot be read, as in a trace.
bool is_surely(const at::Tensor& mask);
// In elements. It is 0 wherever an op has to run whole, as in a trace.
int64_t block_size(const Tensors& tensors);
// The result, an empty tensor whose `size(1)` names the kernel, and three residuals.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> attention_forward(
    const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
    const std::optional<at::Tensor>& attn_mask, double dropout_p, bool is_causal,
    std::optional<double> scale, bool enable_gqa);
std::tuple<at::Tensor, at::Tensor, at::Tensor> attention_backward(
    const at::Tensor& grad, const at::Tensor& queries, const at::Tensor& keys,
    const at::Tensor& values, const std::optional<at::Tensor>& attn_mask, const at::Tensor& result,
    const at::Tensor& name, const at::Tensor& logsumexp, const at::Tensor& seed,
    const at::Tensor& offset, bool is_causal, std::optional<double> scale);
at::Tensor match_domain(at::Tensor gradient, bool is_complex);
Tensors match_domains(Tensors gradients, const std::vector<Metadata>& likes);

template <class T>
T contiguous(const T& value) {
  return map_items(value, [](const at::Tensor& item) { return item.defined() ? item.contiguous() : item; });
}

template <class T>
T copy(const T& value) {
  return map_items(value, [](const at::Tensor& item) { return item.defined() ? item.clone() : item; });
}

// A tensor to overwrite: the memory of `tensor` if that is on offer, or else a copy.
at::Tensor reusable(const at::Tensor& tensor);
template <class T>
T reusable(const T& tensors) {
  return copy(tensors);
}

using Shape = std::vector<c10::SymInt>;
Shape broadcast_shapes(Shape first, Shape second);
Shape reduced_shape(const Shape& sizes, const std::optional<std::vector<int64_t>>& dims,
                    bool keepdim);
Shape unsqueezed_shape(Shape sizes, int64_t dim);

// In backward: whether a derivative may be taken of what it computes.
bool is_differentiating();
// Whether a derivative may be taken through what is computed from `tensor`.
bool is_tracked(const at::Tensor& tensor);
bool retains_graph();

// Arguments, as kernels take them.

inline std::optional<at::Tensor> optional(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

c10::List<std::optional<at::Tensor>> optionals(const Tensors& tensors);

template <class T>
std::optional<c10::ArrayRef<T>> view(const std::optional<std::vector<T>>& items) {
  return items ? std::optional<c10::ArrayRef<T>>(*items) : std::nullopt;
}

template <size_t Size>
std::array<bool, Size> array(const std::vector<bool>& items) {
  TORCH_CHECK(items.size() == Size, "expected ", Size, " flags, but got ", items.size());
  std::array<bool, Size> flags{};
  std::copy(items.begin(), items.end(), flags.begin());
  return flags;
}

// A write changes the tensor's contents, and never the handle.
inline at::Tensor& writable(const at::Tensor& tensor) { return const_cast<at::Tensor&>(tensor); }

// A user's kernel may take a `SymInt` as it is, or as a plain integer.
struct Size {
  c10::SymInt value;
  operator c10::SymInt() const { return value; }
  operator int64_t() const { return formulas::convert<int64_t>(value); }
};

struct Sizes {
  std::vector<c10::SymInt> values;
  operator c10::SymIntArrayRef() const { return values; }
  operator c10::IntArrayRef() const { return C10_AS_INTARRAYREF_SLOW(values); }
  operator std::vector<int64_t>() const { return formulas::convert<std::vector<int64_t>>(values); }
};

}  // namespace DERIVGEN_NAMESPACE::formulas
