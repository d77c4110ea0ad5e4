// Arithmetic on numbers whose kind is known only at run time.
#pragma once

#include "derivgen_formulas.h"

#include <ATen/Dispatch_v2.h>
#include <c10/util/generic_math.h>

#include <functional>

namespace DERIVGEN_NAMESPACE {
namespace {

bool is_whole(const at::Scalar& number) { return number.isIntegral(/*includeBool=*/true); }

c10::SymFloat as_real(const at::Scalar& number) {
  return number.isSymInt() ? c10::SymFloat(number.toSymInt()) : number.toSymFloat();
}

template <class Operation>
auto on_reals(const at::Scalar& left, const at::Scalar& right, Operation operation) {
  using Result =
      std::conditional_t<std::is_same_v<decltype(operation(0, 0)), bool>, bool, at::Scalar>;
  if (is_whole(left) && is_whole(right)) {
    return Result(operation(left.toSymInt(), right.toSymInt()));
  }
  return Result(operation(as_real(left), as_real(right)));
}

template <class Operation>
at::Scalar on_numbers(const at::Scalar& left, const at::Scalar& right, Operation operation) {
  if (left.isComplex() || right.isComplex()) {
    return operation(left.toComplexDouble(), right.toComplexDouble());
  }
  return on_reals(left, right, operation);
}

constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
constexpr int64_t highest = std::numeric_limits<int64_t>::max();

void check_fits(bool fits) {
  TORCH_CHECK(fits, "an integer in a formula overflows 64 bits; compute it as a float");
}

// Symbolic integers have no limit.
template <class Operation>
c10::SymInt on_sizes(const c10::SymInt& left, const c10::SymInt& right,
                     int64_t (*checked)(int64_t, int64_t), Operation symbolic) {
  const auto first = left.maybe_as_int(), second = right.maybe_as_int();
  return first && second ? c10::SymInt(checked(*first, *second)) : symbolic(left, right);
}

}  // namespace

at::Scalar operator+(const at::Scalar& left, const at::Scalar& right) {
  return is_whole(left) && is_whole(right) ? formulas::add(left.toSymInt(), right.toSymInt())
                                           : on_numbers(left, right, std::plus());
}

at::Scalar operator-(const at::Scalar& left, const at::Scalar& right) {
  return is_whole(left) && is_whole(right) ? formulas::subtract(left.toSymInt(), right.toSymInt())
                                           : on_numbers(left, right, std::minus());
}

at::Scalar operator*(const at::Scalar& left, const at::Scalar& right) {
  return is_whole(left) && is_whole(right) ? formulas::multiply(left.toSymInt(), right.toSymInt())
                                           : on_numbers(left, right, std::multiplies());
}

at::Scalar operator/(const at::Scalar& left, const at::Scalar& right) {
  return on_numbers(is_whole(left) ? at::Scalar(as_real(left)) : left, right, std::divides());
}

bool operator<(const at::Scalar& left, const at::Scalar& right) {
  return on_reals(left, right, std::less());
}

bool operator<=(const at::Scalar& left, const at::Scalar& right) {
  return on_reals(left, right, std::less_equal());
}

bool operator>(const at::Scalar& left, const at::Scalar& right) { return right < left; }

bool operator>=(const at::Scalar& left, const at::Scalar& right) { return right <= left; }

namespace formulas {

bool equal(const at::Scalar& left, const at::Scalar& right) {
  if (left.isComplex() || right.isComplex()) {
    return left.toComplexDouble() == right.toComplexDouble();
  }
  return on_reals(left, right, std::equal_to());
}

at::Scalar negate(const at::Scalar& number) {
  return number.isSymbolic() || is_whole(number) ? number * at::Scalar(-1) : -number;
}

at::Scalar abs(const at::Scalar& number) {
  if (number.isComplex()) {
    return std::abs(number.toComplexDouble());
  }
  return number < at::Scalar(0) ? negate(number) : number;
}

at::Scalar sqrt(const at::Scalar& number) {
  if (number.isComplex()) {
    return std::sqrt(number.toComplexDouble());
  }
  return as_real(number).sqrt();
}

at::Scalar power(const at::Scalar& base, const at::Scalar& exponent) {
  if (base.isComplex() || exponent.isComplex()) {
    return std::pow(base.toComplexDouble(), exponent.toComplexDouble());
  }
  if (is_whole(base) && is_whole(exponent) && exponent.toLong() >= 0) {
    return power(base.toSymInt(), exponent.toLong());
  }
  return std::pow(base.toDouble(), exponent.toDouble());
}

at::Scalar min(const at::Scalar& left, const at::Scalar& right) {
  return right < left ? right : left;
}

at::Scalar max(const at::Scalar& left, const at::Scalar& right) {
  return right > left ? right : left;
}

int64_t truncate(const at::Scalar& number) { return number.toLong(); }

int64_t truncate(double number) {
  check_fits(-0x1p63 <= number && number < 0x1p63);
  return static_cast<int64_t>(number);
}

int64_t add(int64_t left, int64_t right) {
  check_fits(right < 0 ? left >= lowest - right : left <= highest - right);
  return left + right;
}

int64_t subtract(int64_t left, int64_t right) {
  check_fits(right < 0 ? left <= highest + right : left >= lowest + right);
  return left - right;
}

int64_t multiply(int64_t left, int64_t right) {
  if (left == 0 || left == -1) {
    return left ? negate(right) : 0;
  }
  const auto wrapped = static_cast<int64_t>(static_cast<uint64_t>(left) * right);
  check_fits(wrapped / left == right);
  return wrapped;
}

int64_t negate(int64_t number) { return subtract(int64_t{0}, number); }

int64_t abs(int64_t number) { return number < 0 ? negate(number) : number; }

int64_t shift_right(int64_t number, int64_t count) {
  TORCH_CHECK(count >= 0, "a formula shifts by a negative count");
  return number >> std::min<int64_t>(count, 63);
}

int64_t shift_left(int64_t number, int64_t count) {
  const int64_t shifted = 0 <= count && count < 64 ? number << count : 0;
  check_fits(shift_right(shifted, count) == number);
  return shifted;
}

c10::SymInt add(const c10::SymInt& left, const c10::SymInt& right) {
  return on_sizes(left, right, add, std::plus());
}

c10::SymInt subtract(const c10::SymInt& left, const c10::SymInt& right) {
  return on_sizes(left, right, subtract, std::minus());
}

c10::SymInt multiply(const c10::SymInt& left, const c10::SymInt& right) {
  return on_sizes(left, right, multiply, std::multiplies());
}

c10::SymInt negate(const c10::SymInt& number) { return subtract(c10::SymInt(0), number); }

c10::SymInt abs(const c10::SymInt& number) { return number.max(negate(number)); }

c10::SymInt shift_left(const c10::SymInt& number, const c10::SymInt& count) {
  return shift_left(formulas::convert<int64_t>(number), formulas::convert<int64_t>(count));
}

c10::SymInt shift_right(const c10::SymInt& number, const c10::SymInt& count) {
  return shift_right(formulas::convert<int64_t>(number), formulas::convert<int64_t>(count));
}

c10::SymInt power(const c10::SymInt& base, int64_t exponent) {
  TORCH_CHECK(exponent >= 0, "a formula raises an integer to a negative power");
  if (exponent <= 1) {
    return exponent == 1 ? base : 1;
  }
  const c10::SymInt half = power(base, exponent / 2);
  return exponent % 2 ? multiply(multiply(half, half), base) : multiply(half, half);
}

int64_t power(int64_t base, int64_t exponent) {
  return power(c10::SymInt(base), exponent).expect_int();
}

int64_t floor_divide(int64_t numerator, int64_t denominator) {
  TORCH_CHECK(denominator != 0, "a formula divides an integer by zero");
  return denominator == -1 ? negate(numerator) : c10::div_floor_integer(numerator, denominator);
}

c10::SymInt floor_divide(const c10::SymInt& numerator, const c10::SymInt& denominator) {
  // `/` rounds symbolic integers down, and plain ones towards zero.
  const auto top = numerator.maybe_as_int(), bottom = denominator.maybe_as_int();
  return top && bottom ? floor_divide(*top, *bottom) : numerator / denominator;
}

double floor_divide(double numerator, double denominator) {
  return c10::div_floor_floating(numerator, denominator);
}

double finfo(at::ScalarType dtype, std::string_view limit) {
  const auto read = [&]<class T>(std::numeric_limits<T> limits) -> double {
    if (limit == "max" || limit == "min") {
      return limit == "max" ? limits.max() : limits.lowest();
    }
    return limit == "eps" ? limits.epsilon() : limits.min();
  };
  return AT_DISPATCH_V2(c10::toRealValueType(dtype), "finfo",
                        AT_WRAP([&] { return read(std::numeric_limits<scalar_t>()); }),
                        AT_EXPAND(AT_FLOATING_TYPES), AT_EXPAND(AT_FLOAT8_TYPES), at::kHalf,
                        at::kBFloat16);
}

size_t checked_index(int64_t index, int64_t length) {
  TORCH_CHECK_INDEX(-length <= index && index < length, "a formula's index ", index,
                    " is out of range for a list of ", length);
  return index < 0 ? index + length : index;
}

}  // namespace formulas
}  // namespace DERIVGEN_NAMESPACE
