// Rows of a few components, as in `[N, 3]`: whole vectors of memory, shuffled so that each
// component has a vector of its own. Included for each variant.

template <int Count>
struct Components {
  Vector items[Count];
};

// Where a lane of the result comes from, counting the lanes of all the vectors given.
constexpr int origin(int count, bool splits, int target, int lane) {
  const int place = target * width + lane;
  return splits ? lane * count + target : place % count * width + place / count;
}

template <int Count, bool Splits, int Target, int Source, int... Lane>
DERIVGEN_INLINE Vector taking(Vector so_far, Vector source, std::integer_sequence<int, Lane...>) {
  if constexpr (((origin(Count, Splits, Target, Lane) / width == Source) || ...)) {
    return __builtin_shufflevector(so_far, source,
                                   (origin(Count, Splits, Target, Lane) / width == Source
                                        ? width + origin(Count, Splits, Target, Lane) % width
                                        : Lane)...);
  }
  return so_far;
}

template <int Count, bool Splits, int Target, int... Source>
DERIVGEN_INLINE Vector gathered(const Components<Count>& given, std::integer_sequence<int, Source...>) {
  Vector x = given.items[origin(Count, Splits, Target, 0) / width];
  ((x = taking<Count, Splits, Target, Source>(x, given.items[Source], LaneNumbers())), ...);
  return x;
}

template <int Count, bool Splits, int... Target>
DERIVGEN_INLINE Components<Count> shuffled(const Components<Count>& given, std::integer_sequence<int, Target...> all) {
  return {gathered<Count, Splits, Target>(given, all)...};
}

// It reads the rows from `first` to `last`. Of that it reads only `Used`, so as not to pass the end.
template <int Count, int Used>
DERIVGEN_INLINE Components<Count> load_shuffled(const Buffer& buffer, int64_t offset, int64_t step, int first = 0,
                                                int last = width - 1) {
  Components<Count> x;
#pragma GCC unroll 32
  for (int part = 0; part < Count; ++part) {
    const Lanes lanes = first_lanes(last * Count + Used - part * width) & ~first_lanes(first * Count - part * width);
    x.items[part] = load(buffer, offset + part * width * step, step, lanes);
  }
  return shuffled<Count, true>(x, std::make_integer_sequence<int, Count>());
}

template <int Count>
DERIVGEN_INLINE void store_shuffled(const Buffer& buffer, int64_t offset, int64_t step, const Components<Count>& x,
                                    int num_rows = width) {
  const Components<Count> parts = shuffled<Count, false>(x, std::make_integer_sequence<int, Count>());
#pragma GCC unroll 32
  for (int part = 0; part < Count; ++part) {
    store(buffer, offset + part * width * step, step, first_lanes(num_rows * Count - part * width), parts.items[part]);
  }
}

template <int Count, int Used>
DERIVGEN_CALLED Components<Count> load_any_components(Buffer buffer, int64_t offset, int64_t step, Lanes lanes) {
  if constexpr (is_common_variant && !is_plain) {
    if (is_whole(lanes)) {
      return load_shuffled<Count, Used>(buffer, offset, step);
    }
  }
  Components<Count> x{};
  if constexpr (is_common_variant && is_plain) {
    if (lanes.bits) {
      x = load_shuffled<Count, Used>(buffer, offset, 1, __builtin_ctz(lanes.bits), 31 - __builtin_clz(lanes.bits));
    }
    for (int part = 0; part < Used; ++part) {
      x.items[part] = where(lanes, x.items[part], Vector{});
    }
    return x;
  }
  for (int part = 0; part < Used; ++part) {
    x.items[part] = load_apart(buffer, offset + part * step, Count * step, lanes);
  }
  return x;
}

template <int Count>
DERIVGEN_CALLED void store_any_components(Buffer buffer, int64_t offset, int64_t step, Lanes lanes, Components<Count> x) {
  if constexpr (is_common_variant && !is_plain) {
    if (is_whole(lanes)) {
      return store_shuffled(buffer, offset, step, x);
    }
  } else if constexpr (is_common_variant) {
    return store_shuffled(buffer, offset, 1, x, __builtin_popcount(lanes.bits));  // They are the first ones.
  }
  for (int part = 0; part < Count; ++part) {
    store_apart(buffer, offset + part * step, Count * step, lanes, x.items[part]);
  }
}

// The first `Count` components of rows that lie anywhere.
template <int Count>
DERIVGEN_MATHS Components<Count> load_records(const Buffer& buffer, const Longs& offsets, Lanes lanes) {
  Components<Count> x;
  if (is_whole(lanes) && __builtin_expect(buffer.dtype == precision, true)) {
    int64_t places[width];
    __builtin_memcpy(places, offsets.parts, sizeof(places));
    for (int lane = 0; lane < width; ++lane) {
      __builtin_memcpy(reinterpret_cast<Real*>(&x) + lane * Count, place<Real>(buffer, places[lane]), Count * sizeof(Real));
    }
    return shuffled<Count, true>(x, std::make_integer_sequence<int, Count>());
  }
  for (int part = 0; part < Count; ++part) {
    x.items[part] = load_scattered(buffer, offsets + part, lanes);
  }
  return x;
}

// Lane by lane, since two may meet in one row.
template <int Count>
DERIVGEN_MATHS void add_records(const Buffer& buffer, const Longs& offsets, Lanes lanes, const Components<Count>& x) {
  const Components<Count> rows = shuffled<Count, false>(x, std::make_integer_sequence<int, Count>());
  int64_t places[width];
  __builtin_memcpy(places, offsets.parts, sizeof(places));
  for (int lane = 0; lane < width; ++lane) {
    if (__builtin_expect(has(lanes, lane), true)) {
      Real* const __restrict totals = place<Real>(buffer, places[lane]);
#pragma GCC unroll 4
      for (int part = 0; part < Count; ++part) {
        totals[part] += reinterpret_cast<const Real*>(&rows)[lane * Count + part];
      }
    }
  }
}

// `step` is from one component to the next.
template <int Count, int Used = Count>
DERIVGEN_INLINE Components<Count> load_components(const Buffer& buffer, int64_t offset, int64_t step, Lanes lanes) {
  if constexpr (is_plain) {
    if (is_whole(lanes)) {
      return load_shuffled<Count, Used>(buffer, offset, 1);
    }
  }
  return load_any_components<Count, Used>(buffer, offset, step, lanes);
}

template <int Count>
DERIVGEN_INLINE void store_components(const Buffer& buffer, int64_t offset, int64_t step, Lanes lanes, const Components<Count>& x) {
  if constexpr (is_plain) {
    if (is_whole(lanes)) {
      return store_shuffled(buffer, offset, 1, x);
    }
  }
  store_any_components(buffer, offset, step, lanes, x);
}
