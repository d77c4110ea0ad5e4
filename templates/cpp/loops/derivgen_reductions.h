// What a reduction holds while its loop runs. Included for each variant.
//
// `each` gives every lane's own result, and `result` that of them all, in every lane.

// `x` with each lane swapped for the one `Distance` away.
template <int Distance, int... Lane>
DERIVGEN_INLINE Vector exchanged(Vector x, std::integer_sequence<int, Lane...>) {
  return __builtin_shufflevector(x, x, (Lane ^ Distance) % width...);
}

DERIVGEN_INLINE Vector sum_of_lanes(Vector x) {
  x = width > 8 ? x + exchanged<8>(x, LaneNumbers()) : x;
  x = width > 4 ? x + exchanged<4>(x, LaneNumbers()) : x;
  x = width > 2 ? x + exchanged<2>(x, LaneNumbers()) : x;
  return x + exchanged<1>(x, LaneNumbers());
}

// Adds in levels, so that no addition meets a total of many more terms than its other side.
struct Sum {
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
  DERIVGEN_INLINE Vector result() const { return sum_of_lanes(each()); }
};

struct Maximum {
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
  DERIVGEN_INLINE Vector result() const {
    Vector x = each();
    x = width > 8 ? maximum(x, exchanged<8>(x, LaneNumbers())) : x;
    x = width > 4 ? maximum(x, exchanged<4>(x, LaneNumbers())) : x;
    x = width > 2 ? maximum(x, exchanged<2>(x, LaneNumbers())) : x;
    return splat(maximum(x, exchanged<1>(x, LaneNumbers()))[0]);
  }
};
