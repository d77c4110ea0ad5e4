// Vectors, and the functions of them that are exact or round once. Included for each variant.

#undef DERIVGEN_BY_TYPE
#if DERIVGEN_REAL_BITS == 32
using Real = float;
using Integer = int32_t;
using Unsigned = uint32_t;
#define DERIVGEN_BY_TYPE(on_float, on_double) on_float
#else
using Real = double;
using Integer = int64_t;
using Unsigned = uint64_t;
#define DERIVGEN_BY_TYPE(on_float, on_double) on_double
#endif

#undef DERIVGEN_X86
#if DERIVGEN_VECTOR_BITS == 512
#define DERIVGEN_X86(name) DERIVGEN_BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
#elif DERIVGEN_VECTOR_BITS == 256
#define DERIVGEN_X86(name) DERIVGEN_BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)
#elif defined(__x86_64__)
#define DERIVGEN_X86(name) DERIVGEN_BY_TYPE(_mm_##name##_ps, _mm_##name##_pd)
#endif

// Inlining the maths is most of a loop's speed, and most of the time to compile it. So the
// variants that few people run call it instead.
#undef DERIVGEN_MATHS
#if DERIVGEN_REAL_BITS == 32 && (DERIVGEN_VECTOR_BITS > 128 || !defined(__x86_64__))
#define DERIVGEN_MATHS DERIVGEN_INLINE
constexpr bool is_common_variant = true;
#else
#define DERIVGEN_MATHS DERIVGEN_CALLED
constexpr bool is_common_variant = false;
#endif

using Vector [[gnu::vector_size(DERIVGEN_VECTOR_BITS / 8)]] = Real;
using Bits [[gnu::vector_size(DERIVGEN_VECTOR_BITS / 8)]] = Unsigned;
using Integers [[gnu::vector_size(DERIVGEN_VECTOR_BITS / 8)]] = Integer;
using Mask = Integers;  // Each lane is all ones or all zeros.

constexpr Dtype precision = DERIVGEN_BY_TYPE(float32, float64);
constexpr int64_t width = sizeof(Vector) / sizeof(Real);
constexpr int mantissa_bits = DERIVGEN_BY_TYPE(23, 52);
constexpr Unsigned exponent_bias = DERIVGEN_BY_TYPE(127, 1023);
constexpr Unsigned sign_bit = Unsigned(1) << (DERIVGEN_REAL_BITS - 1);
constexpr Real infinity = __builtin_inf();
constexpr Real not_a_number = __builtin_nan("");
constexpr Real smallest_normal = DERIVGEN_BY_TYPE(0x1p-126, 0x1p-1022);
constexpr Real whole_numbers = Unsigned(1) << mantissa_bits;  // From here on, all are whole.

DERIVGEN_INLINE Vector splat(Real number) { return number - Vector{}; }
DERIVGEN_INLINE Vector from_mask(Mask mask) { return mask ? splat(1) : Vector{}; }
DERIVGEN_INLINE Mask to_mask(Vector x) { return x != 0; }
DERIVGEN_INLINE Vector where(Mask mask, Vector then, Vector otherwise) {
  return mask ? then : otherwise;
}

DERIVGEN_INLINE bool any_above(Vector x, Real limit) {
#if DERIVGEN_VECTOR_BITS == 512
  return DERIVGEN_BY_TYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(x, splat(limit), _CMP_GT_OQ);
#elif defined(DERIVGEN_X86)
  return DERIVGEN_X86(movemask)(Vector(x > limit));
#else
  const Mask above = x > limit;
  Integer any = 0;
  for (int lane = 0; lane < width; ++lane) {
    any |= above[lane];
  }
  return any;
#endif
}

// `a * b + c`, rounded once if `has_fma`.
#if DERIVGEN_VECTOR_BITS > 128
constexpr bool has_fma = true;
DERIVGEN_INLINE Vector fma(Vector a, Vector b, Vector c) { return DERIVGEN_X86(fmadd)(a, b, c); }
#elif defined(__aarch64__)
constexpr bool has_fma = true;
DERIVGEN_INLINE Vector fma(Vector a, Vector b, Vector c) {
  return DERIVGEN_BY_TYPE(vfmaq_f32, vfmaq_f64)(c, a, b);
}
#else
constexpr bool has_fma = false;
DERIVGEN_INLINE Vector fma(Vector a, Vector b, Vector c) { return a * b + c; }
#endif
DERIVGEN_INLINE Vector fma(Vector a, Real b, Vector c) { return fma(a, splat(b), c); }
DERIVGEN_INLINE Vector fma(Vector a, Real b, Real c) { return fma(a, splat(b), splat(c)); }

// For the rare case that has no vector code.
DERIVGEN_CALLED Vector each_lane(double (*function)(double), Vector x) {
  for (int lane = 0; lane < width; ++lane) {
    x[lane] = Real(function(x[lane]));
  }
  return x;
}

DERIVGEN_INLINE Vector sqrt(Vector x) {
#if DERIVGEN_VECTOR_BITS == 512
  return DERIVGEN_X86(maskz_sqrt)(-1, x);  // g++ 12 warns of the plain forms' own insides.
#elif defined(DERIVGEN_X86)
  return DERIVGEN_X86(sqrt)(x);
#elif defined(__aarch64__)
  return DERIVGEN_BY_TYPE(vsqrtq_f32, vsqrtq_f64)(x);
#else
  return each_lane(::sqrt, x);
#endif
}

DERIVGEN_INLINE Vector abs(Vector x) { return Vector(Bits(x) & ~sign_bit); }
// `x`, negated where `other` has its sign bit set.
DERIVGEN_INLINE Vector times_sign(Vector x, Vector other) {
  return Vector(Bits(x) ^ (Bits(other) & sign_bit));
}
DERIVGEN_INLINE Vector copysign(Vector x, Vector other) { return times_sign(abs(x), other); }
DERIVGEN_INLINE Vector sign(Vector x) { return x > 0 ? splat(1) : x < 0 ? splat(-1) : Vector{}; }

// These keep a NaN in `x`, and ignore one in `limit`.
#if DERIVGEN_VECTOR_BITS == 512
DERIVGEN_INLINE Vector at_least(Vector x, Vector limit) {
  return DERIVGEN_X86(maskz_max)(-1, limit, x);
}
DERIVGEN_INLINE Vector at_most(Vector x, Vector limit) {
  return DERIVGEN_X86(maskz_min)(-1, limit, x);
}
#elif defined(DERIVGEN_X86)
DERIVGEN_INLINE Vector at_least(Vector x, Vector limit) { return DERIVGEN_X86(max)(limit, x); }
DERIVGEN_INLINE Vector at_most(Vector x, Vector limit) { return DERIVGEN_X86(min)(limit, x); }
#else
DERIVGEN_INLINE Vector at_least(Vector x, Vector limit) { return x < limit ? limit : x; }
DERIVGEN_INLINE Vector at_most(Vector x, Vector limit) { return x > limit ? limit : x; }
#endif
DERIVGEN_INLINE Vector at_least(Vector x, Real limit) { return at_least(x, splat(limit)); }
DERIVGEN_INLINE Vector at_most(Vector x, Real limit) { return at_most(x, splat(limit)); }

DERIVGEN_INLINE Vector maximum(Vector a, Vector b) { return b != b ? b : at_least(a, b); }
DERIVGEN_INLINE Vector minimum(Vector a, Vector b) { return b != b ? b : at_most(a, b); }

// Halves go to the even neighbour.
DERIVGEN_INLINE Vector round(Vector x) {
  const Vector size = abs(x);
  return size < whole_numbers ? times_sign((size + whole_numbers) - whole_numbers, x) : x;
}

DERIVGEN_INLINE Vector floor(Vector x) {
  const Vector nearest = round(x);
  return nearest > x ? nearest - 1 : nearest;
}

DERIVGEN_INLINE Vector ceil(Vector x) { return -floor(-x); }
DERIVGEN_INLINE Vector trunc(Vector x) { return times_sign(floor(abs(x)), x); }

// Exact, and with the sign of `x`. A quotient that is rounded up leaves a rest below zero.
DERIVGEN_MATHS Vector fmod(Vector x, Vector y) {
  const Vector size = abs(x), step = abs(y), count = floor(size / step);
  Vector rest = fma(-count, step, size);
  rest = rest < 0 ? rest + step : rest;
  if (!has_fma || any_above(rest == rest ? count : splat(infinity), whole_numbers)) {
    for (int lane = 0; lane < width; ++lane) {
      rest[lane] = Real(::fmod(double(size[lane]), double(step[lane])));
    }
  }
  return copysign(rest, x);
}

// To the nearest number of a type with `digits` bits after the point.
DERIVGEN_INLINE Vector narrowed(Vector x, int digits, Real smallest, Real largest) {
  const int dropped = mantissa_bits - digits;
  const Unsigned last_place = Unsigned(1) << dropped;
  const Vector size = abs(x);
  const Bits nudged = Bits(size) + (last_place / 2 - 1) + ((Bits(size) >> dropped) & 1);
  const Real shift = smallest * Real(last_place);
  const Vector nearest = size >= smallest ? Vector(nudged & -last_place) : (size + shift) - shift;
  return times_sign(nearest > largest ? splat(infinity) : nearest, x);
}

DERIVGEN_CALLED Vector rounded_narrowly(Vector x, Dtype dtype) {
#if DERIVGEN_REAL_BITS == 64
  x = narrowed(x, 23, 0x1p-126, 0x1.fffffep127);  // ATen too reaches the half types this way.
#endif
  return dtype == float16    ? narrowed(x, 10, 0x1p-14, 65504)
         : dtype == bfloat16 ? narrowed(x, 7, 0x1p-126, 0x1.fep127)
                             : x;
}

#if DERIVGEN_REAL_BITS == 32
// In the upper half of each lane.
DERIVGEN_INLINE Bits nearest_bfloat16(Vector x) {
  return x == x ? Bits(x) + 0x7fff + ((Bits(x) >> 16) & 1) : Bits(splat(not_a_number));
}
#endif

DERIVGEN_INLINE Vector rounded(Vector x, Dtype dtype) {
  if (!has_halves || dtype >= precision || dtype < float16) {
    return x;
  }
#if DERIVGEN_REAL_BITS == 32
  if (__builtin_expect(dtype == bfloat16, true)) {
    return Vector(nearest_bfloat16(x) & 0xffff0000);
  }
#endif
  return rounded_narrowly(x, dtype);
}

// The coefficients come lowest power first. A long one runs as two chains, to halve the wait.
template <size_t Size>
DERIVGEN_INLINE Vector polynomial(Vector x, const Real (&coefficients)[Size]) {
  constexpr int num_chains = Size > 3 && has_fma ? 2 : 1;
  const Vector step = num_chains == 2 ? x * x : x;
  Vector even = splat(coefficients[Size - 1]), odd = splat(coefficients[Size - 2]);
#pragma GCC unroll 32
  for (int power = Size - 1 - num_chains; power >= 0; power -= num_chains) {
    even = fma(even, step, splat(coefficients[power]));
    if (num_chains == 2 && power > 0) {
      odd = fma(odd, step, splat(coefficients[power - 1]));
    }
  }
  return num_chains == 1 ? even : Size % 2 ? fma(odd, x, even) : fma(even, x, odd);
}
