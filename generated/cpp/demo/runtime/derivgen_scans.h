// Running totals of a row that lies in scratch memory. Included for each variant.

using Wide [[gnu::vector_size(DERIVGEN_VECTOR_BITS / 8)]] = double;
using Half [[gnu::vector_size(DERIVGEN_VECTOR_BITS / 16)]] = float;

enum class Running { copy, sum, prod, logsumexp, reversed_sum, reversed_prod, reversed_logsumexp };

// `exp(peak) * (1 + excess)`. In this form, no addition waits for a logarithm.
struct LogTotal {
  Vector peak, excess;

  DERIVGEN_INLINE LogTotal operator+(const LogTotal& other) const {
    const Vector gap = -abs(peak - other.peak), ratio = exp(gap < 0 ? gap : Vector{});
    return {maximum(peak, other.peak),
            peak > other.peak ? fma(1 + other.excess, ratio, excess) : fma(1 + excess, ratio, other.excess)};
  }
};

// `Step` is 1 for one row, and `width` if each lane has a row of its own.
// As ATen does, it adds up in float64.
template <Running Kind, int Step>
struct Scan {
  Real* row;
  int64_t length;

  DERIVGEN_INLINE void put(int64_t index, Vector x) const { store_whole(row + index * Step, x); }

  DERIVGEN_INLINE void put(int64_t index, Real x) const { row[index] = x; }

  // An index may be out of range where a choice discards the item.
  DERIVGEN_INLINE Vector item(int64_t index) const {
    return Step == 1 ? splat(row[inside(index)]) : load_whole(row + inside(index) * Step);
  }
  DERIVGEN_INLINE Vector item(const Longs& indices) const {
    Vector x;
    for (int lane = 0; lane < width; ++lane) {
      x[lane] = row[inside(indices[lane]) * Step + lane % Step];
    }
    return x;
  }
  DERIVGEN_INLINE Vector items(int64_t first) const {
    return Step == 1 ? load_own(row + first, first_lanes(length - first) & ~first_lanes(-first))
                     : item(Longs(first, 1));
  }

  DERIVGEN_CALLED static void run(Real* row, int64_t length) {
    double totals[Step];
    for (double& total : totals) {
      total = is_product;
    }
    int64_t done = 0;
    // Eight float32 factors cannot overflow float64 in any order. Float64 ones could.
    if constexpr (Step == 1 && precision == float32) {
      Wide total = totals[0] - Wide{};
      for (; done + half <= length; done += half) {
        Real* const part = row + (is_reversed ? length - half - done : done);
        Half x;
        __builtin_memcpy(&x, part, sizeof(x));
        const Wide own = with_all_earlier<1>(__builtin_convertvector(x, Wide));
        x = __builtin_convertvector(combined(total, own), Half);
        __builtin_memcpy(part, &x, sizeof(x));
        total = combined(total, own[is_reversed ? 0 : half - 1] - Wide{});
      }
      totals[0] = total[0];
    }
    for (; done < length; ++done) {
      Real* const part = row + (is_reversed ? length - 1 - done : done) * Step;
      for (int lane = 0; lane < Step; ++lane) {
        part[lane] = Real(totals[lane] = combined(totals[lane], double(part[lane])));
      }
    }
  }
  DERIVGEN_CALLED static void run_on_logarithms(Real* row, int64_t length) {
    const int64_t count = (length * Step + width - 1) / width;
    LogTotal total{splat(-infinity), Vector{}};
    for (int64_t done = 0; done < count; ++done) {
      const int64_t first = (is_reversed ? count - 1 - done : done) * width;
      const Vector x = where(first_lanes(length * Step - first), load_whole(row + first), splat(-infinity));
      total = total + with_all_earlier<Step>(LogTotal{x, Vector{}});
      store_whole(row + first, total.peak + log1p(total.excess));
      if constexpr (Step == 1) {
        constexpr int last = is_reversed ? 0 : width - 1;
        total = {splat(total.peak[last]), splat(total.excess[last])};
      }
    }
  }
  DERIVGEN_INLINE void run() const {
    if constexpr (Kind == Running::logsumexp || Kind == Running::reversed_logsumexp) {
      run_on_logarithms(row, length);
    } else if constexpr (Kind != Running::copy) {
      run(row, length);
    }
  }

 private:
  static constexpr bool is_product = Kind == Running::prod || Kind == Running::reversed_prod;
  static constexpr bool is_reversed = Kind >= Running::reversed_sum;
  static constexpr int half = sizeof(Wide) / sizeof(double);
  using Halves = std::make_integer_sequence<int, half>;

  template <class T>
  DERIVGEN_INLINE static T combined(T a, T b) {
    return is_product ? a * b : a + b;
  }

  // For each lane the one that comes `Distance` before it, if there is one.
  template <int Distance, class T, int... Lane>
  DERIVGEN_INLINE static T earlier(T x, T otherwise, std::integer_sequence<int, Lane...>) {
    constexpr int shift = is_reversed ? Distance : -Distance, count = sizeof...(Lane);
    return __builtin_shufflevector(x, otherwise, (unsigned(Lane + shift) < count ? Lane + shift : count)...);
  }

  template <int Distance>
  DERIVGEN_INLINE static Wide with_all_earlier(Wide x) {
    if constexpr (Distance < half) {
      return with_all_earlier<2 * Distance>(combined(x, earlier<Distance>(x, double(is_product) - Wide{}, Halves())));
    }
    return x;
  }

  template <int Distance>
  DERIVGEN_INLINE static LogTotal with_all_earlier(const LogTotal& x) {
    if constexpr (Distance < width) {
      return with_all_earlier<2 * Distance>(x + LogTotal{earlier<Distance>(x.peak, splat(-infinity), LaneNumbers()),
                                                         earlier<Distance>(x.excess, Vector{}, LaneNumbers())});
    }
    return x;
  }

  DERIVGEN_INLINE int64_t inside(int64_t index) const { return uint64_t(index) < uint64_t(length) ? index : 0; }
};
