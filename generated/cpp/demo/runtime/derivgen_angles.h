// Trigonometric functions and their inverses, within 4 ULP. Included for each variant.

constexpr Real pi = 3.14159265358979323846;
constexpr Real pi_middle = DERIVGEN_BY_TYPE(-0x1.777a5cp-24, 0x1.1a62633145c07p-53);
constexpr Real pi_low = DERIVGEN_BY_TYPE(-0x1.ee59dap-49, -0x1.f1976b7ed8fbcp-109);
constexpr Real inverse_pi = 0.318309886183790671538;
// Past this, three parts of pi are too few.
constexpr Real largest_angle = DERIVGEN_BY_TYPE(0x1p15, 0x1p30);

DERIVGEN_INLINE Vector less_half_turns(Vector x, Vector count) {
  return fma(count, -pi_low, fma(count, -pi_middle, fma(count, -pi, x)));
}

// Up to a quarter turn.
DERIVGEN_INLINE Vector small_sin(Vector x) {
  const Vector square = x * x;
  return fma(x * square, polynomial(square, sin_coefficients), x);
}

// Rounding could take it just past 1. `shifted` is `rounder` plus the number of half turns.
DERIVGEN_INLINE Vector signed_sin(Vector rest, Vector shifted) {
  const Vector sine = at_least(at_most(small_sin(rest), 1), -1);
  return Vector(Bits(sine) ^ (Bits(shifted) << (DERIVGEN_REAL_BITS - 1)));
}

// A lane's result must not depend on its neighbours.
[[gnu::cold]] DERIVGEN_CALLED Vector with_large(double (*function)(double), Vector x, Vector near) {
  return abs(x) > largest_angle ? each_lane(function, x) : near;
}

DERIVGEN_INLINE Vector at_any_angle(double (*function)(double), Vector x, Vector near) {
  if (!has_fma) {
    return each_lane(function, x);
  }
  return any_above(abs(x), largest_angle) ? with_large(function, x, near) : near;
}

DERIVGEN_MATHS Vector sin(Vector x) {
  const Vector size = abs(x), shifted = fma(size, inverse_pi, rounder);
  const Vector sine = signed_sin(less_half_turns(size, shifted - rounder), shifted);
  return at_any_angle(::sin, x, times_sign(sine, x));
}

DERIVGEN_MATHS Vector cos(Vector x) {
  const Vector size = abs(x), shifted = fma(size, inverse_pi, 0.5) + rounder;
  const Vector rest = less_half_turns(size, (shifted - rounder) - Real(0.5));
  return at_any_angle(::cos, x, signed_sin(rest, shifted));
}

DERIVGEN_MATHS Vector tan(Vector x) {
  const Vector size = abs(x), shifted = fma(size, 2 * inverse_pi, rounder);
  const Vector rest = less_half_turns(size, (shifted - rounder) * Real(0.5)), square = rest * rest;
  const Vector small = fma(rest * square, polynomial(square, tan_coefficients), rest);
  return at_any_angle(::tan, x, times_sign((Bits(shifted) & 1) == 0 ? small : -1 / small, x));
}

// From 0 to 1.
DERIVGEN_INLINE Vector small_atan(Vector x) {
  const Vector square = x * x;
  return fma(x * square, polynomial(square, atan_coefficients), x);
}

DERIVGEN_MATHS Vector atan(Vector x) {
  const Vector size = abs(x), angle = small_atan(size > 1 ? 1 / size : size);
  return times_sign(size > 1 ? pi / 2 - angle : angle, x);
}

DERIVGEN_MATHS Vector atan2(Vector y, Vector x) {
  const Vector across = abs(x), up = abs(y);
  const Vector ratio = (up > across ? across : up) / (up > across ? up : across);
  Vector angle = small_atan(up == across ? from_mask(up != 0) : ratio);
  angle = up > across ? pi / 2 - angle : angle;
  return times_sign(Integers(x) < 0 ? pi - angle : angle, y);
}

// The arcsine of `size` up to a half, and from there on half of its arccosine.
DERIVGEN_INLINE Vector folded_asin(Vector size) {
  const Vector square = size > Real(0.5) ? (1 - size) * Real(0.5) : size * size;
  const Vector sine = size > Real(0.5) ? sqrt(square) : size;
  return fma(sine * square, polynomial(square, asin_coefficients), sine);
}

DERIVGEN_MATHS Vector asin(Vector x) {
  const Vector size = abs(x), angle = folded_asin(size);
  return times_sign(size > Real(0.5) ? fma(angle, -2, pi / 2) : angle, x);
}

DERIVGEN_MATHS Vector acos(Vector x) {
  const Vector size = abs(x), angle = times_sign(folded_asin(size), x);
  return size > Real(0.5) ? fma(angle, 2, x < 0 ? splat(pi) : Vector{}) : pi / 2 - angle;
}

DERIVGEN_MATHS Vector hypot(Vector x, Vector y) {
  constexpr Real large = DERIVGEN_BY_TYPE(0x1p50, 0x1p500),
                 step = DERIVGEN_BY_TYPE(0x1p90, 0x1p600);
  const Vector longer = at_least(abs(x), abs(y));
  const Vector scale = longer > large       ? splat(1 / step)
                       : longer < 1 / large ? splat(step)
                                            : splat(1);
  const Vector a = x * scale, b = y * scale, length = sqrt(fma(a, a, b * b)) / scale;
  return abs(x) == infinity ? abs(x) : abs(y) == infinity ? abs(y) : length;
}
