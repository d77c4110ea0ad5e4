// Prints the largest error, in ULP, of each vector function against libm's `long double` one.
// A zero, an infinity or a NaN that is not libm's own counts as an infinite error.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <random>
#include <vector>

// clang-format off
#define SAME(X, name) X(name, name(x), name##l(x))
#define FUNCTIONS(X)                                                                              \
  SAME(X, acos) SAME(X, asin) SAME(X, atan) SAME(X, ceil) SAME(X, cos) SAME(X, cosh) SAME(X, erf) \
  SAME(X, erfc) SAME(X, exp) SAME(X, exp2) SAME(X, expm1) SAME(X, floor) SAME(X, log)             \
  SAME(X, log10) SAME(X, log1p) SAME(X, log2) SAME(X, sin) SAME(X, sinh) SAME(X, sqrt)            \
  SAME(X, tan) SAME(X, tanh) SAME(X, trunc)                                                       \
  X(round, round(x), rintl(x))                                                                    \
  X(sigmoid, sigmoid(x), 1 / (1 + expl(-x)))                                                      \
  X(atan2, atan2(x, y), atan2l(x, y))                                                             \
  X(hypot, hypot(x, y), hypotl(x, y))                                                             \
  X(pow, pow(x, y), powl(x, y))
// clang-format on

#define DERIVGEN_LOOPS "accuracy_loops.h"
#include "derivgen_targets.h"

using namespace accuracy::fusion;

const Variants<decltype(&baseline_float::apply)> variants = DERIVGEN_VARIANTS(apply);

template <class T>
double error_of(T actual, long double expected) {
  using limits = std::numeric_limits<T>;
  if (std::isnan(expected) || std::isnan(actual)) {
    return std::isnan(expected) && std::isnan(actual) ? 0 : INFINITY;
  }
  if (std::signbit(actual) != std::signbit(expected) || (expected == 0 && actual != 0)) {
    return INFINITY;
  }
  if (std::isinf(T(expected)) || std::isinf(actual)) {
    return T(expected) == actual ? 0 : INFINITY;
  }
  const int exponent = std::max(std::ilogb(expected), limits::min_exponent - 1);
  return std::ldexp(std::abs(actual - expected), limits::digits - 1 - exponent);
}

template <class T>
void draw(std::vector<T>& xs, std::vector<T>& ys, int size) {
  using limits = std::numeric_limits<T>;
  std::vector<T> special{limits::quiet_NaN()};
  for (const T x : {T(0), T(0.5), T(1), T(2), T(2.5), T(3), T(1000), limits::infinity(),
                    limits::max(), limits::min(), limits::denorm_min(), 1 / limits::epsilon() + 1}) {
    special.insert(special.end(), {x, -x});
  }
  for (const T x : special) {
    xs.insert(xs.end(), special.size(), x);
    ys.insert(ys.end(), special.begin(), special.end());
  }
  std::mt19937_64 random;
  const auto between = [&](double limit) {
    return std::uniform_real_distribution(-limit, limit)(random);
  };
  const auto any = [&] {
    return std::bit_cast<T>(std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>(random()));
  };
  const double range = std::log(limits::max()) * 1.2;
  while (xs.size() < size_t(size)) {
    const T near_one = 1 + between(1) * std::exp2(between(10) - 10);
    const T near_zero_of_sine = std::round(std::exp2(between(16) + 16)) * (M_PIl / 2);
    const T choices[] = {any(),         T(between(1.1)),   T(between(7)),
                         T(between(30)), T(between(range)), T(std::exp2(between(30))),
                         near_one,      near_zero_of_sine, T(between(4) * limits::min())};
    const T x = choices[random() % std::size(choices)];
    const T whole_range_of_pow = between(range) / std::log(std::abs(x));
    const T others[] = {any(), whole_range_of_pow, std::round(whole_range_of_pow), T(x * between(3))};
    xs.push_back(x);
    ys.push_back(others[random() % std::size(others)]);
  }
}

template <class T>
void measure(int num_targets, int size) {
  std::vector<T> xs, ys, results(size);
  std::vector<long double> wanted(size);
  draw(xs, ys, size);
  const auto buffer = [](std::vector<T>& items) {
    return Buffer{reinterpret_cast<char*>(items.data()), sizeof(T) == 8 ? float64 : float32, sizeof(T), 0, 0};
  };
  const Buffer buffers[] = {buffer(xs), buffer(ys), buffer(results)};
  const Launch launch{buffers, nullptr, nullptr, 0, size, 1, nullptr, false};
  const auto check = [&](int function, const char* name, auto expected) {
    std::transform(xs.begin(), xs.end(), ys.begin(), wanted.begin(), expected);
    for (int target = 0; target < num_targets; ++target) {
      variants[target][sizeof(T) == 8](function, &launch);
      double worst = 0;
      int place = 0;
      for (int index = 0; index < size; ++index) {
        if (const double error = error_of(results[index], wanted[index]); error > worst) {
          worst = error, place = index;
        }
      }
      std::printf("%.2f %s float%zu target=%d x=%.17g y=%.17g\n", worst, name, 8 * sizeof(T),
                  target, double(xs[place]), double(ys[place]));
    }
  };
  int function = 0;
#define CHECK(name, value, expected) \
  check(function++, #name, [](long double x, [[maybe_unused]] long double y) { return expected; });
  FUNCTIONS(CHECK)
}

// The arguments are how many targets this machine runs, and how many numbers to try.
int main(int, char** arguments) {
  measure<float>(std::atoi(arguments[1]), std::atoi(arguments[2]));
  measure<double>(std::atoi(arguments[1]), std::atoi(arguments[2]));
}
