// What a reduction holds while its loop runs. Included for each variant.
//
// `each` gives every lane's own result, and `result` that of them all, in every lane.

template <bool IsSum>
DERIVGEN_INLINE Vector combined(Vector a, Vector b) {
  return IsSum ? a + b : maximum(a, b);
}

// Combines the lanes that lie `Distance` apart: those of `a` into the lower, and of `b` into the upper.
template <bool IsSum, int Distance, int... Lane>
DERIVGEN_INLINE Vector folded(Vector a, Vector b, std::integer_sequence<int, Lane...>) {
  return combined<IsSum>(__builtin_shufflevector(a, b, (Lane + (Lane & Distance ? width : 0))...),
                         __builtin_shufflevector(a, b, ((Lane ^ Distance) + (Lane & Distance ? width : 0))...));
}

template <bool IsSum, int Distance = width / 2>
DERIVGEN_INLINE Vector of_lanes(Vector x) {
  if constexpr (Distance > 0) {
    return of_lanes<IsSum, Distance / 2>(folded<IsSum, Distance>(x, x, LaneNumbers()));
  }
  return IsSum ? x : splat(x[0]);  // Zeros of both signs are equally large.
}

// `of_lanes` of each row, in that row's lane. A sum has the same bits.
template <bool IsSum, int Distance = 1>
DERIVGEN_INLINE Vector of_rows(const Vector* rows) {
  if constexpr (Distance < width) {
    return folded<IsSum, Distance>(of_rows<IsSum, 2 * Distance>(rows),
                                   of_rows<IsSum, 2 * Distance>(rows + Distance), LaneNumbers());
  }
  return *rows;
}

// Adds in levels, so that no addition meets a total of many more terms than its other side.
struct Sum {
  static constexpr bool is_sum = true;
  Vector recent, earlier, earliest;
  uint32_t count;

  DERIVGEN_INLINE Sum() : recent{}, earlier{}, earliest{}, count(0) {}

  DERIVGEN_INLINE void add(Vector x) {
    recent += x;
    if (__builtin_expect(++count % 32 == 0, false)) {
      earlier += recent;
      recent = Vector{};
      if (count % (32 * 64) == 0) {
        earliest += earlier;
        earlier = Vector{};
      }
    }
  }
  DERIVGEN_INLINE void add(Vector x, Lanes lanes) { add(is_whole(lanes) ? x : where(lanes, x, Vector{})); }
  DERIVGEN_INLINE Vector each() const { return recent + earlier + earliest; }
  DERIVGEN_INLINE Vector result() const { return of_lanes<true>(each()); }
};

struct Maximum {
  static constexpr bool is_sum = false;
  Vector largest;
  Vector unordered;  // NaN where one was met. Kept apart, it holds up no comparison.

  DERIVGEN_INLINE Maximum() : largest(splat(-infinity)), unordered{} {}

  DERIVGEN_INLINE void add(Vector x) {
    largest = at_least(largest, x);
    unordered = x != x ? x : unordered;
  }
  DERIVGEN_INLINE void add(Vector x, Lanes lanes) {
    add(is_whole(lanes) ? x : where(lanes, x, splat(-infinity)));
  }
  DERIVGEN_INLINE Vector each() const { return unordered != unordered ? unordered : largest; }
  DERIVGEN_INLINE Vector result() const { return of_lanes<false>(each()); }
};

// The reductions of up to `width` rows, whose lanes are combined all at once.
template <class Reduction>
struct Batch {
  Vector rows[width];

  DERIVGEN_INLINE void put(int64_t row, const Reduction& reduction) { rows[row] = reduction.each(); }
  DERIVGEN_INLINE Vector results(int64_t count) {
    return count == 1 ? of_lanes<Reduction::is_sum>(rows[0]) : of_several(count);
  }

 private:
  DERIVGEN_CALLED Vector of_several(int64_t count) {
    for (int64_t row = count; row < width; ++row) {
      rows[row] = rows[0];
    }
    return of_rows<Reduction::is_sum>(rows);
  }
};
