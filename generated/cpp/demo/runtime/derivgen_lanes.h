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
  int64_t lanes[width];

  DERIVGEN_INLINE Longs() {}
  DERIVGEN_INLINE Longs(int64_t first, int64_t step = 0) {
    for (int lane = 0; lane < width; ++lane) {
      lanes[lane] = first + lane * step;
    }
  }
};

#define DERIVGEN_EACH_LANE(Result, start, statement) \
  Result result start;                               \
  for (int lane = 0; lane < width; ++lane) {         \
    statement;                                       \
  }                                                  \
  return result
#define DERIVGEN_ON_LONGS(name, value)                         \
  DERIVGEN_INLINE Longs name(const Longs& a, const Longs& b) { \
    DERIVGEN_EACH_LANE(Longs, , result.lanes[lane] = value);   \
  }

using fusion::floor_divide;
DERIVGEN_ON_LONGS(operator+, a.lanes[lane] + b.lanes[lane])
DERIVGEN_ON_LONGS(operator-, a.lanes[lane] - b.lanes[lane])
DERIVGEN_ON_LONGS(operator*, a.lanes[lane] * b.lanes[lane])
DERIVGEN_ON_LONGS(floor_divide, floor_divide(a.lanes[lane], b.lanes[lane]))
DERIVGEN_INLINE Longs operator-(const Longs& a) { return 0 - a; }

DERIVGEN_INLINE Lanes operator==(const Longs& a, const Longs& b) {
  DERIVGEN_EACH_LANE(Lanes, {0}, result.bits |= uint32_t(a.lanes[lane] == b.lanes[lane]) << lane);
}
DERIVGEN_INLINE Lanes operator>=(const Longs& a, const Longs& b) {
  DERIVGEN_EACH_LANE(Lanes, {0}, result.bits |= uint32_t(a.lanes[lane] >= b.lanes[lane]) << lane);
}
DERIVGEN_INLINE Longs where(Lanes lanes, const Longs& a, const Longs& b) {
  DERIVGEN_EACH_LANE(Longs, , result.lanes[lane] = (has(lanes, lane) ? a : b).lanes[lane]);
}
DERIVGEN_INLINE Vector to_real(const Longs& a) {
  DERIVGEN_EACH_LANE(Vector, {}, result[lane] = Real(a.lanes[lane]));
}
// A lane past the range may hold anything.
DERIVGEN_INLINE int64_t to_integer(Real x) { return x > -0x1p62 && x < 0x1p62 ? int64_t(x) : 0; }
DERIVGEN_INLINE Longs to_integers(Vector x) {
  DERIVGEN_EACH_LANE(Longs, , result.lanes[lane] = to_integer(x[lane]));
}

// An index out of range becomes 0, so that nothing strays before the kernel fails.
DERIVGEN_INLINE int64_t checked(int64_t index, int64_t size, bool& is_valid) {
  const bool is_inside = uint64_t(index) < uint64_t(size);
  is_valid &= is_inside;
  return is_inside ? index : 0;
}
DERIVGEN_INLINE Longs checked(const Longs& index, int64_t size, bool& is_valid, Lanes lanes) {
  DERIVGEN_EACH_LANE(Longs, ,
                     result.lanes[lane] = checked(has(lanes, lane) ? index.lanes[lane] : 0, size, is_valid));
}

#undef DERIVGEN_ON_LONGS
#undef DERIVGEN_EACH_LANE
