// Moves runs between a tensor and a loop's buffer. Included for each variant.

template <class Stored>
DERIVGEN_INLINE void convert_vector(const Stored* __restrict source, Real* __restrict target) {
  for (int index = 0; index < 4 * width; ++index) {
    target[index] = Real(Integer(source[index]));
  }
}

#if DERIVGEN_REAL_BITS == 32
using Halves [[gnu::vector_size(sizeof(Vector) / 2)]] = uint16_t;

#if DERIVGEN_VECTOR_BITS == 512
DERIVGEN_INLINE Bits widened(Halves x) { return Bits(_mm512_maskz_cvtepu16_epi32(-1, __m256i(x))); }
DERIVGEN_INLINE Halves halved(Bits x) {
  return Halves(_mm512_maskz_cvtepi32_epi16(-1, __m512i(x)));
}
DERIVGEN_INLINE Vector from_float16(Halves x) { return _mm512_maskz_cvtph_ps(-1, __m256i(x)); }
DERIVGEN_INLINE Halves to_float16(Vector x) { return Halves(_mm512_maskz_cvtps_ph(-1, x, 0)); }
#elif DERIVGEN_VECTOR_BITS == 256
DERIVGEN_INLINE Bits widened(Halves x) { return Bits(_mm256_cvtepu16_epi32(__m128i(x))); }
DERIVGEN_INLINE Halves halved(Bits x) {
  return Halves(_mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)),
                                 _mm256_extracti128_si256(__m256i(x), 1)));
}
DERIVGEN_INLINE Vector from_float16(Halves x) { return _mm256_cvtph_ps(__m128i(x)); }
DERIVGEN_INLINE Halves to_float16(Vector x) { return Halves(_mm256_cvtps_ph(x, 0)); }
#else
DERIVGEN_INLINE Bits widened(Halves x) { return __builtin_convertvector(x, Bits); }
DERIVGEN_INLINE Halves halved(Bits x) { return __builtin_convertvector(x, Halves); }
#endif
#endif

int64_t widen(Rounding type, const void* source, void* target, int64_t length) {
  Real* const reals = static_cast<Real*>(target);
  int64_t done = 0;
  for (; type == Rounding::boolean && done + 4 * width <= length; done += 4 * width) {
    convert_vector(static_cast<const uint8_t*>(source) + done, reals + done);
  }
#if DERIVGEN_REAL_BITS == 32
  Halves halves;
  for (; type == Rounding::bfloat16 && done + width <= length; done += width) {
    __builtin_memcpy(&halves, static_cast<const uint16_t*>(source) + done, sizeof(halves));
    store_whole(reals + done, Vector(widened(halves) << 16));
  }
#if DERIVGEN_VECTOR_BITS > 128
  for (; type == Rounding::float16 && done + width <= length; done += width) {
    __builtin_memcpy(&halves, static_cast<const uint16_t*>(source) + done, sizeof(halves));
    store_whole(reals + done, from_float16(halves));
  }
#endif
#endif
  return done;
}

DERIVGEN_INLINE void test_vector(const Real* __restrict source, uint8_t* __restrict target) {
  for (int index = 0; index < 4 * width; ++index) {
    target[index] = source[index] != 0;
  }
}

int64_t narrow(Rounding type, const void* source, void* target, int64_t length) {
  const Real* const reals = static_cast<const Real*>(source);
  int64_t done = 0;
  for (; type == Rounding::boolean && done + 4 * width <= length; done += 4 * width) {
    test_vector(reals + done, static_cast<uint8_t*>(target) + done);
  }
#if DERIVGEN_REAL_BITS == 32
  for (; type == Rounding::bfloat16 && done + width <= length; done += width) {
    const Halves halves = halved(nearest_bfloat16(load_whole(reals + done)) >> 16);
    __builtin_memcpy(static_cast<uint16_t*>(target) + done, &halves, sizeof(halves));
  }
#if DERIVGEN_VECTOR_BITS > 128
  for (; type == Rounding::float16 && done + width <= length; done += width) {
    const Halves halves = to_float16(load_whole(reals + done));
    __builtin_memcpy(static_cast<uint16_t*>(target) + done, &halves, sizeof(halves));
  }
#endif
#endif
  return done;
}

DERIVGEN_INLINE void add_run(const Real* __restrict source, double* __restrict target, int length) {
  for (int index = 0; index < length; ++index) {
    target[index] += source[index];
  }
}

void add(const void* source, double* target, int64_t length) {
  const Real* const reals = static_cast<const Real*>(source);
  int64_t done = 0;
  for (; done + width <= length; done += width) {
    add_run(reals + done, target + done, width);
  }
  add_run(reals + done, target + done, int(length - done));
}

double sum(const void* source, int64_t length) {
  const Row row{static_cast<Real*>(const_cast<void*>(source)), -1, false};
  // Four vectors at a time, since each addition to `total` waits for the one before.
  const int64_t quarter = length / (4 * width) * width;
  Sum total;
  for (Lanes lanes{0, quarter}; lanes; ++lanes) {
    const Real* const place = row.data + 4 * lanes.start;
    total.add(lanes, (load_whole(place) + load_whole(place + width)) +
                         (load_whole(place + 2 * width) + load_whole(place + 3 * width)));
  }
  for (Lanes lanes{4 * quarter, length}; lanes; ++lanes) {
    total.add(lanes, row.load(lanes));
  }
  return total.result()[0];
}

constexpr Transfers functions{widen, narrow, add, sum};
constexpr const Transfers* table = &functions;
