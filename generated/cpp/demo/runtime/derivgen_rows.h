// How a loop walks along a row, reads, writes and reduces. Included for each variant.

DERIVGEN_INLINE Vector load_whole(const Real* place) {
  Vector x;
  __builtin_memcpy(&x, place, sizeof(x));
  return x;
}

DERIVGEN_INLINE void store_whole(Real* place, Vector x) { __builtin_memcpy(place, &x, sizeof(x)); }

DERIVGEN_INLINE Vector lane_numbers() {
  static constexpr Real numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_whole(numbers);
}

// The part of a row that one vector holds.
struct Lanes {
  int64_t start, stop;  // `stop` is the row's.
  bool may_be_cut = true;

  DERIVGEN_INLINE explicit operator bool() const { return start < stop; }
  DERIVGEN_INLINE void operator++() { start += width; }
  DERIVGEN_INLINE bool is_whole() const {
    return !may_be_cut || __builtin_expect(start <= stop - width, true);
  }
  DERIVGEN_INLINE Mask mask() const { return lane_numbers() < Real(stop - start); }
  DERIVGEN_INLINE Vector columns() const { return lane_numbers() + Real(start); }
  // `x`, with `padding` past the row's end.
  DERIVGEN_INLINE Vector padded(Vector x, Real padding) const {
    return is_whole() ? x : where(mask(), x, splat(padding));
  }
};

DERIVGEN_INLINE Lanes whole_row(const Block& block) { return {0, block.length, !is_plain_block}; }
DERIVGEN_INLINE Lanes one_column(Vector index) {
  return {int64_t(index[0]), int64_t(index[0]) + 1};
}
DERIVGEN_INLINE bool is_column(Vector index, const Block& block) {
  return index[0] >= 0 && index[0] < Real(block.length);
}

#if DERIVGEN_VECTOR_BITS == 512
DERIVGEN_INLINE Vector load_part(const Real* place, Lanes lanes) {
  return DERIVGEN_X86(maskz_loadu)((1 << (lanes.stop - lanes.start)) - 1, place);
}
DERIVGEN_INLINE void store_part(Real* place, Lanes lanes, Vector x) {
  DERIVGEN_X86(mask_storeu)(place, (1 << (lanes.stop - lanes.start)) - 1, x);
}
#elif DERIVGEN_VECTOR_BITS == 256
DERIVGEN_INLINE Vector load_part(const Real* place, Lanes lanes) {
  return DERIVGEN_X86(maskload)(place, __m256i(lanes.mask()));
}
DERIVGEN_INLINE void store_part(Real* place, Lanes lanes, Vector x) {
  DERIVGEN_X86(maskstore)(place, __m256i(lanes.mask()), x);
}
#else
DERIVGEN_CALLED Vector load_part(const Real* place, Lanes lanes) {
  Vector x{};
  __builtin_memcpy(&x, place, (lanes.stop - lanes.start) * sizeof(Real));
  return x;
}
DERIVGEN_CALLED void store_part(Real* place, Lanes lanes, Vector x) {
  __builtin_memcpy(place, &x, (lanes.stop - lanes.start) * sizeof(Real));
}
#endif

// One row of an operand.
struct Row {
  Real* data;
  int64_t column_mask;
  bool adds;

  DERIVGEN_INLINE Vector load(Lanes lanes) const {
    const Real* place = data + (is_plain_block ? lanes.start : lanes.start & column_mask);
    return lanes.is_whole() ? load_whole(place) : load_part(place, lanes);
  }

  DERIVGEN_INLINE void store(Lanes lanes, Vector x) const {
    if (data && lanes.is_whole()) {
      store_whole(data + lanes.start, x);
    } else if (data) {
      store_part(data + lanes.start, lanes, x);
    }
  }

  // For an output that may be summed over rows.
  DERIVGEN_INLINE void accumulate(Lanes lanes, Vector x) const {
    if (data) {
      store(lanes, adds ? x + load(lanes) : x);
    }
  }

  // For an operand with one value a row.
  DERIVGEN_INLINE Vector load() const { return splat(*data); }
  DERIVGEN_INLINE void store(Vector x) const {
    if (data) {
      *data = x[0];
    }
  }
};

DERIVGEN_INLINE Row row_of(const Block& block, int position, int64_t row) {
  const Operand& operand = block.operands[position];
  return {static_cast<Real*>(operand.data) + row * operand.row_step, operand.column_mask,
          operand.adds};
}

constexpr int64_t cache_line = 64;

// In a row's longest pass. Otherwise memory would be idle in that one, and hold up the others.
DERIVGEN_INLINE void fetch_ahead(const Block& block, int64_t row, Lanes lanes) {
  if (__builtin_expect(block.ahead == block.ahead_end, true) ||
      lanes.start * sizeof(Real) % cache_line != 0) {
    return;
  }
  for (const Ahead* item = block.ahead; item != block.ahead_end; ++item) {
    const int64_t offset = (row * block.length + lanes.start) * item->item_size;
    __builtin_prefetch(reinterpret_cast<const void*>(item->address + offset), 0, 2);
  }
}

DERIVGEN_INLINE Row scratch_row(const Block& block, int position) {
  const int64_t padded_length = (block.length + width - 1) / width * width;
  return {static_cast<Real*>(block.scratch) + position * padded_length, -1, false};
}

DERIVGEN_INLINE Vector number(const Block& block, int position) {
  return splat(Real(block.numbers[position]));
}

DERIVGEN_INLINE Vector scatter(Vector x, Lanes lanes, Vector column, Vector source) {
  return lanes.columns() == column ? source : x;
}

DERIVGEN_INLINE Vector scatter_add(Vector x, Lanes lanes, Vector column, Vector source) {
  return lanes.columns() == column ? x + source : x;
}

// A row that has nothing to sum holds copies of one value, and only the first counts.
DERIVGEN_INLINE Vector summand(Vector x, Lanes lanes, bool is_summed) {
  return is_summed ? x : scatter(Vector{}, lanes, Vector{}, x);
}

// `x` with each lane swapped for the one `Distance` away.
template <int Distance>
DERIVGEN_INLINE Vector exchanged(Vector x) {
#define DERIVGEN_PAIR(lane) (lane ^ Distance) % width, ((lane + 1) ^ Distance) % width
#if DERIVGEN_VECTOR_BITS / DERIVGEN_REAL_BITS == 2
  return __builtin_shufflevector(x, x, DERIVGEN_PAIR(0));
#elif DERIVGEN_VECTOR_BITS / DERIVGEN_REAL_BITS == 4
  return __builtin_shufflevector(x, x, DERIVGEN_PAIR(0), DERIVGEN_PAIR(2));
#elif DERIVGEN_VECTOR_BITS / DERIVGEN_REAL_BITS == 8
  return __builtin_shufflevector(x, x, DERIVGEN_PAIR(0), DERIVGEN_PAIR(2), DERIVGEN_PAIR(4),
                                 DERIVGEN_PAIR(6));
#else
  return __builtin_shufflevector(x, x, DERIVGEN_PAIR(0), DERIVGEN_PAIR(2), DERIVGEN_PAIR(4),
                                 DERIVGEN_PAIR(6), DERIVGEN_PAIR(8), DERIVGEN_PAIR(10),
                                 DERIVGEN_PAIR(12), DERIVGEN_PAIR(14));
#endif
#undef DERIVGEN_PAIR
}

// Adds in levels, so that no addition meets a total of many more terms than its other side.
struct Sum {
  static constexpr int64_t stretch = 32 * width;
  Vector recent, earlier, earliest;

  DERIVGEN_INLINE Sum() : recent{}, earlier{}, earliest{} {}

  DERIVGEN_INLINE void add(Lanes lanes, Vector x) {
    recent += lanes.padded(x, 0);
    if (__builtin_expect((lanes.start + width) % stretch == 0, false)) {
      earlier += recent;
      recent = Vector{};
      if ((lanes.start + width) % (64 * stretch) == 0) {
        earliest += earlier;
        earlier = Vector{};
      }
    }
  }

  // In every lane.
  DERIVGEN_INLINE Vector result() const {
    Vector total = recent + earlier + earliest;
    total = width > 8 ? total + exchanged<8>(total) : total;
    total = width > 4 ? total + exchanged<4>(total) : total;
    total = width > 2 ? total + exchanged<2>(total) : total;
    return total + exchanged<1>(total);
  }
};

struct Maximum {
  Vector largest;
  Vector unordered;  // NaN where one was met. Kept apart, it holds up no comparison.

  DERIVGEN_INLINE Maximum() : largest(splat(-infinity)), unordered{} {}

  DERIVGEN_INLINE void add(Lanes lanes, Vector x) {
    x = lanes.padded(x, -infinity);
    largest = at_least(largest, x);
    unordered = x != x ? x : unordered;
  }

  DERIVGEN_INLINE Vector result() const {
    Vector total = unordered != unordered ? unordered : largest;
    total = width > 8 ? maximum(total, exchanged<8>(total)) : total;
    total = width > 4 ? maximum(total, exchanged<4>(total)) : total;
    total = width > 2 ? maximum(total, exchanged<2>(total)) : total;
    return splat(maximum(total, exchanged<1>(total))[0]);
  }
};

struct Minimum {
  Maximum negated;

  DERIVGEN_INLINE Minimum() {}
  DERIVGEN_INLINE void add(Lanes lanes, Vector x) { negated.add(lanes, -x); }
  DERIVGEN_INLINE Vector result() const { return -negated.result(); }
};

struct First {
  Minimum column;

  DERIVGEN_INLINE First() {}
  DERIVGEN_INLINE void add(Lanes lanes, Vector holds) {
    column.add(lanes, where(to_mask(holds), lanes.columns(), splat(infinity)));
  }
  DERIVGEN_INLINE Vector result() const { return column.result(); }
};
