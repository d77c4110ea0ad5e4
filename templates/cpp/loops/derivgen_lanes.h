// Sets of lanes, and vectors of integers. Included for each variant.

using LaneNumbers = std::make_integer_sequence<int, width>;

template <int... Lane>
DERIVGEN_INLINE Integers numbered(std::integer_sequence<int, Lane...>) {
  return Integers{Lane...};
}

DERIVGEN_INLINE Vector lane_numbers() { return __builtin_convertvector(numbered(LaneNumbers()), Vector); }

// A bit for each lane: those within a loop's range, or where a test of indices holds.
struct Lanes {
  uint32_t bits;
};

constexpr Lanes all_lanes{(1u << width) - 1};

DERIVGEN_INLINE Lanes operator&(Lanes a, Lanes b) { return {a.bits & b.bits}; }
DERIVGEN_INLINE Lanes operator|(Lanes a, Lanes b) { return {a.bits | b.bits}; }
DERIVGEN_INLINE Lanes operator^(Lanes a, Lanes b) { return {a.bits ^ b.bits}; }
DERIVGEN_INLINE Lanes operator~(Lanes a) { return a ^ all_lanes; }
DERIVGEN_INLINE bool is_whole(Lanes lanes) { return __builtin_expect(lanes.bits == all_lanes.bits, true); }
DERIVGEN_INLINE bool has(Lanes lanes, int lane) { return lanes.bits >> lane & 1; }

DERIVGEN_INLINE Lanes first_lanes(int64_t count) {
  if (__builtin_expect(count >= width, true)) {
    return all_lanes;
  }
  return {count > 0 ? (1u << count) - 1 : 0};
}

// In vectors. A long chain of maths goes over one stretch at a time, link by link.
constexpr int64_t stretch = 32;
DERIVGEN_INLINE int64_t batch_end(int64_t first, int64_t count, int64_t stop) {
  return stop - first < count ? stop : first + count;
}
DERIVGEN_INLINE int64_t stretch_end(int64_t first, int64_t stop) { return batch_end(first, stretch * width, stop); }
DERIVGEN_INLINE int64_t clamped(int64_t index, int64_t size) { return index < 0 ? 0 : batch_end(0, index, size); }

DERIVGEN_INLINE Lanes one_lane(int64_t lane) { return {uint64_t(lane) < width ? 1u << lane : 0}; }
DERIVGEN_INLINE Lanes to_lanes(bool holds) { return {holds ? all_lanes.bits : 0}; }

DERIVGEN_INLINE Lanes to_lanes(Mask mask) {
#if DERIVGEN_VECTOR_BITS == 512
  return {DERIVGEN_BY_TYPE(_mm512_movepi32_mask, _mm512_movepi64_mask)(__m512i(mask))};
#elif defined(DERIVGEN_X86)
  return {uint32_t(DERIVGEN_X86(movemask)(Vector(mask)))};
#else
  Lanes lanes{0};
  for (int lane = 0; lane < width; ++lane) {
    lanes.bits |= uint32_t(mask[lane] & 1) << lane;
  }
  return lanes;
#endif
}

DERIVGEN_INLINE Mask to_mask(bool holds) { return Mask{} - Integer(holds); }

DERIVGEN_INLINE Mask to_mask(Lanes lanes) {
#if DERIVGEN_VECTOR_BITS == 512
  return Mask(DERIVGEN_BY_TYPE(_mm512_movm_epi32, _mm512_movm_epi64)(lanes.bits));
#else
  return (Integer(lanes.bits) & (Integer(1) << numbered(LaneNumbers()))) != 0;
#endif
}

DERIVGEN_INLINE Vector where(Lanes lanes, Vector then, Vector otherwise) {
#if DERIVGEN_VECTOR_BITS == 512
  return DERIVGEN_X86(mask_blend)(lanes.bits, otherwise, then);
#else
  return is_whole(lanes) ? then : where(to_mask(lanes), then, otherwise);
#endif
}

// An integer for each lane. Only indices that differ from lane to lane are held so.
struct Longs {
  using Part [[gnu::vector_size(DERIVGEN_VECTOR_BITS / 8)]] = int64_t;
  static constexpr int part_width = sizeof(Part) / 8, num_parts = width / part_width;
  Part parts[num_parts];

  DERIVGEN_INLINE Longs() {}
  DERIVGEN_INLINE Longs(int64_t first, int64_t step = 0) {
    for (int part = 0; part < num_parts; ++part) {
      parts[part] = first + numbers(part, PartLanes()) * step;
    }
  }
  DERIVGEN_INLINE int64_t operator[](int lane) const { return parts[lane / part_width][lane % part_width]; }
  DERIVGEN_INLINE void set(int lane, int64_t x) { parts[lane / part_width][lane % part_width] = x; }

  using PartLanes = std::make_integer_sequence<int, part_width>;
  template <int... Lane>
  DERIVGEN_INLINE static Part numbers(int part, std::integer_sequence<int, Lane...>) {
    return Part{Lane...} + part * part_width;
  }
};

DERIVGEN_INLINE uint32_t signs(Longs::Part x) {
#if DERIVGEN_VECTOR_BITS == 512
  return _mm512_movepi64_mask(__m512i(x));
#elif DERIVGEN_VECTOR_BITS == 256
  return _mm256_movemask_pd(__m256d(x));
#else
  return (x[0] < 0) | (x[1] < 0) << 1;
#endif
}

#define DERIVGEN_EACH(index, count, Result, start, statement) \
  Result result start;                                        \
  _Pragma("GCC unroll 2") for (int index = 0; index < count; ++index) { statement; } \
  return result
#define DERIVGEN_EACH_LANE(...) DERIVGEN_EACH(lane, width, __VA_ARGS__)
#define DERIVGEN_EACH_PART(...) DERIVGEN_EACH(part, Longs::num_parts, __VA_ARGS__)
#define DERIVGEN_ON_LONGS(sign)                                                       \
  DERIVGEN_INLINE Longs operator sign(const Longs& a, const Longs& b) {               \
    DERIVGEN_EACH_PART(Longs, , result.parts[part] = a.parts[part] sign b.parts[part]); \
  }
#define DERIVGEN_TEST_LONGS(sign)                                                        \
  DERIVGEN_INLINE Lanes operator sign(const Longs& a, const Longs& b) {                  \
    DERIVGEN_EACH_PART(Lanes, {0},                                                       \
                       result.bits |= signs(a.parts[part] sign b.parts[part]) << part * a.part_width); \
  }

DERIVGEN_ON_LONGS(+)
DERIVGEN_ON_LONGS(-)
DERIVGEN_ON_LONGS(*)
DERIVGEN_TEST_LONGS(==)
DERIVGEN_TEST_LONGS(>=)
DERIVGEN_INLINE Longs operator-(const Longs& a) { return 0 - a; }

using fusion::floor_divide;
DERIVGEN_INLINE Longs floor_divide(const Longs& a, const Longs& b) {
  DERIVGEN_EACH_LANE(Longs, {0}, result.set(lane, floor_divide(a[lane], b[lane])));
}
DERIVGEN_INLINE Longs where(Lanes lanes, const Longs& a, const Longs& b) {
  DERIVGEN_EACH_PART(Longs, , {
    const Longs::Part is_first = lanes.bits & int64_t(1) << Longs::numbers(part, Longs::PartLanes());
    result.parts[part] = is_first != 0 ? a.parts[part] : b.parts[part];
  });
}
DERIVGEN_INLINE Vector to_real(const Longs& a) {
  DERIVGEN_EACH_LANE(Vector, {}, result[lane] = Real(a[lane]));
}
// A lane past the range may hold anything.
DERIVGEN_INLINE int64_t to_integer(Real x) { return x > -0x1p62 && x < 0x1p62 ? int64_t(x) : 0; }
DERIVGEN_INLINE Longs to_integers(Vector x) {
  DERIVGEN_EACH_LANE(Longs, {0}, result.set(lane, to_integer(x[lane])));
}

// An index out of range becomes 0, so that nothing strays before the kernel fails.
DERIVGEN_INLINE int64_t checked(int64_t index, int64_t size, bool& is_valid) {
  const bool is_inside = uint64_t(index) < uint64_t(size);
  is_valid &= is_inside;
  return is_inside ? index : 0;
}
DERIVGEN_INLINE Longs checked(const Longs& index, int64_t size, bool& is_valid, Lanes lanes) {
  const Lanes inside = (index >= 0) & ~(index >= size);
  is_valid &= !(lanes & ~inside).bits;
  return is_whole(inside) ? index : where(inside, index, 0);
}

#undef DERIVGEN_ON_LONGS
#undef DERIVGEN_TEST_LONGS
#undef DERIVGEN_EACH_PART
#undef DERIVGEN_EACH_LANE
#undef DERIVGEN_EACH
