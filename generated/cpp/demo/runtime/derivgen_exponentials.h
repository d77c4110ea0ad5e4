// Exponentials, logarithms and their kin, within 4 ULP. Included for each variant.

constexpr Real log2_e = 1.44269504088896340736;
constexpr Real ln2 = 0.693147180559945309417;
// The first part is short, so that its product with an exponent is exact.
constexpr Real ln2_high = DERIVGEN_BY_TYPE(0x1.62ep-1, 0x1.62e42feep-1);
constexpr Real ln2_low = DERIVGEN_BY_TYPE(0x1.0bfbe8p-15, 0x1.a39ef35793c76p-33);
// Adding this rounds to a whole number, and leaves that number in the low bits.
constexpr Real rounder = whole_numbers * 1.5;
// Past this, `exp` is zero or infinite.
constexpr Real exp_limit = DERIVGEN_BY_TYPE(110, 760);

// `2 ** n`, from `n + rounder`. It must be a normal number.
DERIVGEN_INLINE Vector power_of_two(Vector shifted) {
  return Vector((Bits(shifted) + exponent_bias) << mantissa_bits);
}

// Scaling by this last leaves a first factor that is a normal number.
constexpr Real headroom = DERIVGEN_BY_TYPE(0x1p64, 0x1p128);

// `x * 2 ** n` for an `x` near 1. It may overflow or be subnormal.
DERIVGEN_INLINE Vector scaled(Vector x, Vector n) {
#if DERIVGEN_VECTOR_BITS == 512
  return DERIVGEN_X86(maskz_scalef)(-1, x, n);
#else
  const Vector last = Integers(n) < 0 ? splat(1 / headroom) : splat(headroom);
  const Bits biased_twice = Bits(n + (rounder + 2 * exponent_bias)) << mantissa_bits;
  return x * Vector(biased_twice - Bits(last)) * last;
#endif
}

// `x` as `n * ln(2) + rest`.
struct Reduced {
  Vector n, rest;
  Vector scale;  // `2 ** n`, if that is a normal number.
};

DERIVGEN_INLINE Reduced reduced(Vector x) {
  const Vector biased = fma(x, log2_e, rounder + exponent_bias);
  const Vector n = biased - (rounder + exponent_bias);
  return {n, fma(n, -ln2_low, fma(n, -ln2_high, x)), Vector(Bits(biased) << mantissa_bits)};
}

DERIVGEN_INLINE Vector small_expm1(Vector x) {
  return fma(x * x, polynomial(x, exp_coefficients), x);
}

DERIVGEN_INLINE Vector small_exp(Vector x) {
  return fma(x * x, polynomial(x, exp_coefficients), x + 1);
}

DERIVGEN_INLINE Vector within_exp_limits(Vector x) {
  return at_most(at_least(x, -exp_limit), exp_limit);
}

DERIVGEN_INLINE Vector exp_of_negative(Vector x) {
  const Reduced parts = reduced(at_least(x, -exp_limit));
#if DERIVGEN_VECTOR_BITS == 512
  return scaled(small_exp(parts.rest), parts.n);
#else
  const Vector raised = Vector(Bits(parts.scale) + (Bits(splat(headroom)) - Bits(splat(1))));
  return small_exp(parts.rest) * raised * (1 / headroom);
#endif
}

// For a sum whose second part is below the last bit of its first.
DERIVGEN_INLINE Vector exp_of_sum(Vector high, Vector low) {
  const Vector x = within_exp_limits(high);
  const Vector n = fma(x, log2_e, rounder) - rounder;
  const Vector exact = fma(n, -ln2_high, x);
  const Vector small = fma(n, -ln2_low, x == high ? low : Vector{});
  const Vector rest = exact + small;
  return scaled(1 + (exact + fma(rest * rest, polynomial(rest, exp_coefficients), small)), n);
}

// Where `2 ** n` is a normal number.
DERIVGEN_INLINE Vector bounded_expm1(Vector x) {
  const Reduced parts = reduced(x);
  return fma(parts.scale, small_expm1(parts.rest), parts.scale - 1);
}

DERIVGEN_MATHS Vector exp(Vector x) {
  const Reduced parts = reduced(within_exp_limits(x));
  return scaled(small_exp(parts.rest), parts.n);
}

DERIVGEN_MATHS Vector exp2(Vector x) {
  x = at_most(at_least(x, -exp_limit * log2_e), exp_limit * log2_e);
  const Vector n = (x + rounder) - rounder;
  return scaled(small_exp((x - n) * ln2), n);
}

DERIVGEN_MATHS Vector expm1(Vector x) {
  const Reduced parts = reduced(at_most(at_least(x, -50), exp_limit));
  const Vector small = small_expm1(parts.rest);
  // Past 2 ** 80 the 1 is lost anyway, and the scale alone might overflow.
  const Vector n = at_most(parts.n, 80), scale = power_of_two(n + rounder);
  return copysign(fma(scale, small, scale - 1) * power_of_two(parts.n - n + rounder), x);
}

DERIVGEN_MATHS Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(-abs(x));
  return (Integers(x) < 0 ? small : splat(1)) / (1 + small);
}

DERIVGEN_MATHS Vector tanh(Vector x) {
  const Vector size = at_most(abs(x), DERIVGEN_BY_TYPE(10, 20));
  const Vector grown = bounded_expm1(size + size);
  return times_sign(grown / (grown + 2), x);
}

DERIVGEN_INLINE Vector half_exp(Vector size) {
  const Reduced parts = reduced(at_most(size, exp_limit));
  return scaled(small_exp(parts.rest), parts.n - 1);
}

DERIVGEN_MATHS Vector cosh(Vector x) {
  const Vector half = half_exp(abs(x));
  return half + Real(0.25) / half;
}

DERIVGEN_MATHS Vector sinh(Vector x) {
  const Vector size = abs(x), square = x * x, half = half_exp(size);
  const Vector small = fma(size * square, polynomial(square, sinh_coefficients), size);
  return times_sign(size < 1 ? small : half - Real(0.25) / half, x);
}

// A positive, normal `x` as `(1 + fraction) * 2 ** n`, with `1 + fraction` nearest to 1.
struct Split {
  Vector n, fraction;
  Bits exponent;  // `n`, in the exponent's place.
};

DERIVGEN_INLINE Split split_normal(Vector x) {
  const Bits one = Bits(splat(1)), lowest = Bits(splat(0.70710678118654752440));
  const Bits biased = (Bits(x) + (one - lowest)) >> mantissa_bits;
  const Bits exponent = (biased << mantissa_bits) - one;
  const Vector n = Vector(biased | Bits(splat(whole_numbers))) - (whole_numbers + exponent_bias);
  return {n, Vector(Bits(x) - exponent) - 1, exponent};
}

DERIVGEN_INLINE Split split(Vector x) {
  Split parts = split_normal(x < smallest_normal ? x * whole_numbers : x);
  parts.n = x < smallest_normal ? parts.n - mantissa_bits : parts.n;
  return parts;
}

// log(1 + f) is 2 atanh(s), for s = f / (2 + f), and 2 s is f - s f.
DERIVGEN_INLINE Vector small_log1p(Vector f) {
  const Vector s = f / (2 + f), square = s * s;
  return fma(s, fma(square, polynomial(square, log_coefficients), -f), f);
}

// `ordinary`, unless the logarithm of `x` is not finite.
DERIVGEN_INLINE Vector finite_log(Vector x, Vector ordinary) {
  const Vector special = x == 0 ? splat(-infinity) : splat(not_a_number);
  return x <= 0 ? special : x < infinity ? ordinary : x;
}

DERIVGEN_MATHS Vector log(Vector x) {
  const Split parts = split(x);
  return finite_log(x, fma(parts.n, ln2, small_log1p(parts.fraction)));
}

DERIVGEN_MATHS Vector log2(Vector x) {
  const Split parts = split(x);
  return finite_log(x, fma(small_log1p(parts.fraction), log2_e, parts.n));
}

// In two parts, so that a power of ten gives a whole number.
DERIVGEN_MATHS Vector log10(Vector x) {
  constexpr Real high = DERIVGEN_BY_TYPE(0x1.344p-2, 0x1.34413508p-2);
  constexpr Real low = 0.301029995663981195213738894724493L - high;
  const Split parts = split(x);
  const Vector small = fma(small_log1p(parts.fraction), 0.434294481903251827651, parts.n * low);
  return finite_log(x, fma(parts.n, high, small));
}

DERIVGEN_MATHS Vector log1p(Vector x) {
  const Vector sum = 1 + x;
  const Split parts = split_normal(sum);
  // What the sum rounded away, at the fraction's scale.
  const Vector scale = Vector(Bits(splat(2)) - parts.exponent) * Real(0.5);
  const Vector fraction = fma(x - (sum - 1), scale, parts.fraction);
  return finite_log(sum, copysign(fma(parts.n, ln2, small_log1p(fraction)), x));
}

// A number with twice the precision, as a sum.
struct Pair {
  Vector high, low;
};

// `a` is the larger, or zero.
DERIVGEN_INLINE Pair exact_sum(Vector a, Vector b) {
  const Vector sum = a + b;
  return {sum, b - (sum - a)};
}

DERIVGEN_INLINE Pair product(const Pair& a, const Pair& b) {
  const Vector high = a.high * b.high;
  return {high, fma(a.high, b.low, fma(a.low, b.high, fma(a.high, b.high, -high)))};
}

// `pow` multiplies the logarithm's error by up to `exp_limit`.
DERIVGEN_INLINE Pair precise_log(Vector x) {
  constexpr Real two_thirds = 2.0 / 3, two_thirds_low = DERIVGEN_BY_TYPE(-0x1p-24, 0x1p-53) / 3;
  const Split parts = split(x);
  const Pair divisor = exact_sum(splat(2), parts.fraction);
  const Vector inverse = 1 / divisor.high, s = parts.fraction * inverse;
  const Pair ratio{s, fma(-s, divisor.low, fma(-s, divisor.high, parts.fraction)) * inverse};
  const Pair square = product(ratio, ratio);
  const Vector tail = square.high * polynomial(square.high, precise_log_coefficients);
  const Pair series = exact_sum(splat(two_thirds), tail + two_thirds_low);
  const Pair cubic = product(product(square, ratio), series);
  const Pair small = exact_sum(s + s, cubic.high);
  const Pair whole = exact_sum(parts.n * ln2_high, small.high);
  const Vector low = fma(ratio.low, 2, cubic.low) + small.low + whole.low;
  return exact_sum(whole.high, fma(parts.n, ln2_low, low));
}

DERIVGEN_CALLED Vector pow(Vector x, Vector y) {
  if (!has_fma) {
    for (int lane = 0; lane < width; ++lane) {
      x[lane] = Real(::pow(double(x[lane]), double(y[lane])));
    }
    return x;
  }
  const Vector size = abs(x);
  const Pair logarithm = precise_log(size);
  const Pair exponent = product({finite_log(size, logarithm.high), logarithm.low}, {y, Vector{}});
  Vector result = size == 1 ? size : exp_of_sum(exponent.high, exponent.low);
  const Vector half = y * Real(0.5);
  const Vector of_whole = round(half) == half ? result : times_sign(result, x);
  result = where((x < 0) & (x > -infinity), splat(not_a_number), result);
  result = round(y) == y ? of_whole : result;
  return y == 0 ? splat(1) : result;
}

// For an exponent that is a number. ATen has the same short cuts.
DERIVGEN_INLINE Vector power(Vector x, Vector exponent) {
  const Real y = exponent[0];
  return y == 2      ? x * x
         : y == 1    ? x
         : y == 3    ? x * x * x
         : y == 0.5  ? sqrt(x)
         : y == -0.5 ? 1 / sqrt(x)
         : y == -1   ? 1 / x
         : y == -2   ? 1 / (x * x)
         : y == 4    ? (x * x) * (x * x)
         : y == 0    ? splat(1)
                     : pow(x, exponent);
}

DERIVGEN_INLINE Vector small_erf(Vector x) {
  return fma(x, polynomial(x * x, erf_coefficients), x);
}

DERIVGEN_MATHS Vector erf(Vector x) {
  const Vector size = at_most(abs(x), DERIVGEN_BY_TYPE(4, 6));
  const Vector exponent = polynomial(size - 1, log_erfc_coefficients);
  const Reduced parts = reduced(exponent);
  const Vector large = fma(-parts.scale, small_exp(parts.rest), splat(1));
  return times_sign(size < 1 ? small_erf(size) : large, x);
}

DERIVGEN_CALLED Vector erfc(Vector x) {
  if (!has_fma) {
    return each_lane(::erfc, x);
  }
  const Vector size = at_most(abs(x), DERIVGEN_BY_TYPE(11, 28)), square = size * size;
  const Vector gaussian = exp_of_sum(-square, fma(-size, size, square));
  const Vector t = (size - 3) / (size + 3);
  const Pair divisor = exact_sum(size + size, splat(1));
  // The polynomial is (1 + 2 x) exp(x x) erfc(x) - 1, which is small and nearly flat.
  const Vector excess = polynomial(t, erfc_coefficients);
  const Vector inverse = 1 / divisor.high;
  const Vector error = fma(-inverse, divisor.low, fma(-inverse, divisor.high, splat(1)));
  const Vector tail = gaussian * fma(inverse, excess + error, inverse);
  return size < Real(0.5) ? 1 - small_erf(x) : x < 0 ? 2 - tail : tail;
}
