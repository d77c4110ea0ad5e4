// How a kernel reads and writes tensors of any dtype and strides. Included for each variant.
//
// An offset or a step counts elements. A lane that is not in `lanes` touches no memory, and
// reads as zero.

DERIVGEN_INLINE Buffer buffer_of(const Launch* launch, int position, int64_t run) {
  Buffer buffer = launch->buffers[position];
  buffer.data += run * buffer.run_step;
  return buffer;
}

template <class T>
DERIVGEN_INLINE T* place(const Buffer& buffer, int64_t offset) {
  return reinterpret_cast<T*>(buffer.data) + offset;
}

// One element.

DERIVGEN_CALLED Real read_any(const char* data, Dtype dtype, int64_t offset) {
  const auto half = [&] { return uint32_t(reinterpret_cast<const uint16_t*>(data)[offset]); };
  switch (data ? dtype : none) {
    case float32:
      return reinterpret_cast<const float*>(data)[offset];
    case float64:
      return Real(reinterpret_cast<const double*>(data)[offset]);
    case bfloat16:
      return __builtin_bit_cast(float, half() << 16);
    case float16: {
      const uint32_t bits = (half() & 0x8000) << 16 | (half() & 0x7fff) << 13;
      const bool is_finite = (half() & 0x7c00) != 0x7c00;
      return __builtin_bit_cast(float, is_finite ? bits : bits | 0x7f800000) * 0x1p112f;
    }
    case int64:
      return Real(reinterpret_cast<const int64_t*>(data)[offset]);
    case int32:
      return Real(reinterpret_cast<const int32_t*>(data)[offset]);
    case boolean:
      return data[offset] != 0;
    default:
      return 0;
  }
}

// `x` is already rounded to the dtype.
DERIVGEN_INLINE void write_any(char* data, Dtype dtype, int64_t offset, Real x) {
  if (dtype == float32) {
    reinterpret_cast<float*>(data)[offset] = float(x);
  } else if (dtype == float64) {
    reinterpret_cast<double*>(data)[offset] = x;
  } else if (dtype == int64) {
    reinterpret_cast<int64_t*>(data)[offset] = to_integer(x);
  } else if (dtype == boolean) {
    data[offset] = x != 0;
  } else {
    const uint32_t bits = __builtin_bit_cast(uint32_t, dtype == bfloat16 ? float(x) : float(x) * 0x1p-112f);
    const uint32_t narrow = (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff) | (x != x) << 9;
    reinterpret_cast<uint16_t*>(data)[offset] = dtype == bfloat16 ? bits >> 16 : narrow;
  }
}

DERIVGEN_INLINE Vector load(const Buffer& buffer, int64_t offset) {
  const bool is_own = __builtin_expect(buffer.dtype == precision, true);
  return splat(is_own ? *place<Real>(buffer, offset) : read_any(buffer.data, buffer.dtype, offset));
}

DERIVGEN_INLINE int64_t load_integer(const Buffer& buffer, int64_t offset) {
  return buffer.data ? *place<int64_t>(buffer, offset) : 0;
}

DERIVGEN_INLINE bool load_truth(const Buffer& buffer, int64_t offset) {
  return buffer.data && buffer.data[offset];
}

DERIVGEN_INLINE void store_integer(const Buffer& buffer, int64_t offset, int64_t x) {
  *place<int64_t>(buffer, offset) = x;
}

// A vector whose lanes lie anywhere.

template <int... Lane>
DERIVGEN_INLINE Vector gathered(const Real* data, const Longs& offsets, std::integer_sequence<int, Lane...>) {
  return Vector{data[offsets[Lane]]...};
}

DERIVGEN_CALLED Vector load_scattered(const char* data, Dtype dtype, const Longs& offsets, Lanes lanes) {
  alignas(Vector) Real x[width];
  if (dtype == precision && is_whole(lanes)) {
    return gathered(reinterpret_cast<const Real*>(data), offsets, LaneNumbers());
  }
  for (int lane = 0; lane < width; ++lane) {
    const int64_t offset = offsets[lane];
    x[lane] = !has(lanes, lane)    ? 0
              : dtype == precision ? reinterpret_cast<const Real*>(data)[offset]
                                   : read_any(data, dtype, offset);
  }
  return __builtin_bit_cast(Vector, x);
}

template <int... Lane>
DERIVGEN_INLINE Vector spaced(const Real* data, int64_t step, std::integer_sequence<int, Lane...>) {
  return Vector{data[Lane * step]...};
}

DERIVGEN_CALLED Vector load_apart(const char* data, Dtype dtype, int64_t offset, int64_t step, Lanes lanes) {
  if (dtype == precision && is_whole(lanes)) {
    return spaced(reinterpret_cast<const Real*>(data) + offset, step, LaneNumbers());
  }
  if (lanes.bits && (step == 0 || !data)) {
    return where(lanes, splat(read_any(data, dtype, offset)), Vector{});
  }
  return load_scattered(data, dtype, Longs(offset, step), lanes);
}

DERIVGEN_CALLED void store_apart(char* data, Dtype dtype, int64_t offset, int64_t step, Lanes lanes, Vector x) {
  if (dtype == precision && is_whole(lanes)) {
#pragma GCC unroll 16
    for (int lane = 0; lane < width; ++lane) {
      reinterpret_cast<Real*>(data)[offset + lane * step] = x[lane];
    }
    return;
  }
  x = dtype < precision ? rounded_narrowly(x, dtype) : x;
  for (int lane = 0; lane < width; ++lane) {
    if (has(lanes, lane)) {
      write_any(data, dtype, offset + lane * step, x[lane]);
    }
  }
}

DERIVGEN_INLINE Vector load_scattered(const Buffer& buffer, const Longs& offsets, Lanes lanes) {
  return load_scattered(buffer.data, buffer.dtype, offsets, lanes);
}

DERIVGEN_INLINE Vector load_apart(const Buffer& buffer, int64_t offset, int64_t step, Lanes lanes) {
  return load_apart(buffer.data, buffer.dtype, offset, step, lanes);
}

DERIVGEN_INLINE void store_apart(const Buffer& buffer, int64_t offset, int64_t step, Lanes lanes, Vector x) {
  store_apart(buffer.data, buffer.dtype, offset, step, lanes, x);
}

DERIVGEN_INLINE void store(const Buffer& buffer, int64_t offset, Vector x) {
  if (__builtin_expect(buffer.dtype == precision, true)) {
    *place<Real>(buffer, offset) = x[0];
  } else {
    store_apart(buffer, offset, 0, Lanes{1}, x);
  }
}

DERIVGEN_CALLED Longs load_integers(Buffer buffer, const Longs& offsets, Lanes lanes) {
  Longs x(0);
  for (int lane = 0; lane < width; ++lane) {
    x.set(lane, has(lanes, lane) ? load_integer(buffer, offsets[lane]) : 0);
  }
  return x;
}

DERIVGEN_INLINE Longs load_integers(const Buffer& buffer, int64_t offset, int64_t step, Lanes lanes) {
  if (!is_whole(lanes) || __builtin_expect(step != 1 || !buffer.data, false)) {
    return load_integers(buffer, Longs(offset, step), lanes);
  }
  const int64_t* const first = place<int64_t>(buffer, offset);
  Longs x;
  __builtin_memcpy(x.parts, first, sizeof(x));
  // What goes by these indices cannot start before they arrive.
  __builtin_prefetch(first + 8 * width), __builtin_prefetch(first + 8 * width + 8);
  return x;
}

DERIVGEN_INLINE void store_integers(const Buffer& buffer, const Longs& offsets, Lanes lanes, const Longs& x) {
  for (int lane = 0; lane < width; ++lane) {
    if (has(lanes, lane)) {
      store_integer(buffer, offsets[lane], x[lane]);
    }
  }
}

// A vector whose lanes usually lie side by side.

DERIVGEN_INLINE Vector load_whole(const Real* place) {
  Vector x;
  __builtin_memcpy(&x, place, sizeof(x));
  return x;
}

DERIVGEN_INLINE void store_whole(Real* place, Vector x) { __builtin_memcpy(place, &x, sizeof(x)); }

DERIVGEN_INLINE Vector load_own(const Real* place, Lanes lanes) {
  if (!lanes.bits) {
    return Vector{};  // Its page may not be mapped, which a masked load is slow to find out.
  }
#if DERIVGEN_VECTOR_BITS == 512
  // On some processors a masked access hides the stream from the prefetcher.
  return is_whole(lanes) ? load_whole(place) : DERIVGEN_X86(maskz_loadu)(lanes.bits, place);
#elif DERIVGEN_VECTOR_BITS == 256
  return is_whole(lanes) ? load_whole(place) : DERIVGEN_X86(maskload)(place, __m256i(to_mask(lanes)));
#else
  return is_whole(lanes) ? load_whole(place) : load_apart(reinterpret_cast<const char*>(place), precision, 0, 1, lanes);
#endif
}

DERIVGEN_INLINE void store_own(Real* place, Lanes lanes, Vector x) {
#if DERIVGEN_VECTOR_BITS == 512
  is_whole(lanes) ? store_whole(place, x) : DERIVGEN_X86(mask_storeu)(place, lanes.bits, x);
#elif DERIVGEN_VECTOR_BITS == 256
  is_whole(lanes) ? store_whole(place, x) : DERIVGEN_X86(maskstore)(place, __m256i(to_mask(lanes)), x);
#else
  is_whole(lanes) ? store_whole(place, x) : store_apart(reinterpret_cast<char*>(place), precision, 0, 1, lanes, x);
#endif
}

// Only AVX-512 can convert less than a whole vector.
#if DERIVGEN_REAL_BITS == 32 && DERIVGEN_VECTOR_BITS == 512
constexpr bool converts_halves = true;
DERIVGEN_INLINE Vector load_halves(const uint16_t* place, bool is_bfloat16, Lanes lanes) {
  const __m256i x = is_whole(lanes) ? _mm256_loadu_si256(reinterpret_cast<const __m256i*>(place))
                                    : _mm256_maskz_loadu_epi16(lanes.bits, place);
  return is_bfloat16 ? Vector(Bits(_mm512_maskz_cvtepu16_epi32(-1, x)) << 16) : _mm512_maskz_cvtph_ps(-1, x);
}
DERIVGEN_INLINE void store_halves(uint16_t* place, bool is_bfloat16, Lanes lanes, Vector x) {
  const __m256i halves = is_bfloat16 ? _mm512_maskz_cvtepi32_epi16(-1, __m512i(nearest_bfloat16(x) >> 16))
                                     : _mm512_maskz_cvtps_ph(-1, x, 0);
  is_whole(lanes) ? _mm256_storeu_si256(reinterpret_cast<__m256i*>(place), halves)
                  : _mm256_mask_storeu_epi16(place, lanes.bits, halves);
}
#elif DERIVGEN_REAL_BITS == 32 && DERIVGEN_VECTOR_BITS == 256
constexpr bool converts_halves = true;
DERIVGEN_INLINE Vector load_halves(const uint16_t* place, bool is_bfloat16, Lanes) {
  const __m128i x = _mm_loadu_si128(reinterpret_cast<const __m128i*>(place));
  return is_bfloat16 ? Vector(Bits(_mm256_cvtepu16_epi32(x)) << 16) : _mm256_cvtph_ps(x);
}
DERIVGEN_INLINE void store_halves(uint16_t* place, bool is_bfloat16, Lanes, Vector x) {
  const __m256i bits = __m256i(nearest_bfloat16(x) >> 16);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(place),
                   is_bfloat16 ? _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1))
                               : _mm256_cvtps_ph(x, 0));
}
#else
constexpr bool converts_halves = false;
DERIVGEN_INLINE Vector load_halves(const uint16_t*, bool, Lanes) { return Vector{}; }
DERIVGEN_INLINE void store_halves(uint16_t*, bool, Lanes, Vector) {}
#endif

DERIVGEN_INLINE bool are_halves(const Buffer& buffer) {
  return converts_halves && (buffer.dtype == bfloat16 || buffer.dtype == float16);
}

DERIVGEN_INLINE bool holds_bfloat16(const Buffer& buffer) {
  return has_halves && __builtin_expect(buffer.dtype == bfloat16, true);
}

using Bytes [[gnu::vector_size(width)]] = int8_t;

DERIVGEN_INLINE Mask load_truths(const Buffer& buffer, int64_t offset, int64_t step, Lanes lanes) {
  if (step == 1 && is_whole(lanes)) {
#if DERIVGEN_VECTOR_BITS == 512
    const __m128i x = _mm_maskz_loadu_epi8(all_lanes.bits, buffer.data + offset);
    return to_mask(Lanes{_mm_test_epi8_mask(x, x)});
#else
    Bytes x;
    __builtin_memcpy(&x, buffer.data + offset, width);
    return __builtin_convertvector(x, Integers) != 0;
#endif
  }
  return to_mask(load_apart(buffer, offset, step, lanes));
}

DERIVGEN_INLINE void store_truths(const Buffer& buffer, int64_t offset, int64_t step, Lanes lanes, Mask x) {
  if (step == 1 && is_whole(lanes)) {
    const Bytes bytes = __builtin_convertvector(x & 1, Bytes);
    __builtin_memcpy(buffer.data + offset, &bytes, width);
  } else {
    store_apart(buffer, offset, step, lanes, from_mask(x));
  }
}

DERIVGEN_CALLED Vector load_rarely(Buffer buffer, int64_t offset, int64_t step, Lanes lanes) {
  if (buffer.dtype == precision && step == 1) {
    return load_own(place<Real>(buffer, offset), lanes);
  }
  return buffer.dtype == boolean ? from_mask(load_truths(buffer, offset, step, lanes))
                                 : load_apart(buffer, offset, step, lanes);
}

// The variants that few people run call these, which halves the time to compile them.
DERIVGEN_MATHS Vector load(const Buffer& buffer, int64_t offset, int64_t step, Lanes lanes) {
  if (is_plain) {
    return holds_bfloat16(buffer) ? load_halves(place<uint16_t>(buffer, offset), true, lanes)
                                  : load_own(place<Real>(buffer, offset), lanes);
  }
  if (is_whole(lanes)) {
    if (__builtin_expect(step == 1 && are_halves(buffer), true)) {
      return load_halves(place<uint16_t>(buffer, offset), buffer.dtype == bfloat16, lanes);
    }
    if (__builtin_expect(uint64_t(step) <= 1 && buffer.dtype == precision, true)) {
      return step ? load_whole(place<Real>(buffer, offset)) : splat(*place<Real>(buffer, offset));
    }
  }
  return load_rarely(buffer, offset, step, lanes);
}

DERIVGEN_MATHS void store(const Buffer& buffer, int64_t offset, int64_t step, Lanes lanes, Vector x) {
  if (is_plain && holds_bfloat16(buffer)) {
    store_halves(place<uint16_t>(buffer, offset), true, lanes, x);
  } else if (is_plain) {
    store_own(place<Real>(buffer, offset), lanes, x);
  } else if (is_whole(lanes) && __builtin_expect(step == 1 && are_halves(buffer), true)) {
    store_halves(place<uint16_t>(buffer, offset), buffer.dtype == bfloat16, lanes, x);
  } else if (is_whole(lanes) && __builtin_expect(step == 1 && buffer.dtype == precision, true)) {
    store_whole(place<Real>(buffer, offset), x);
  } else {
    store_apart(buffer, offset, step, lanes, x);
  }
}

// Totals, which are of the kernel's own precision.

template <bool IsSum>
DERIVGEN_INLINE void combine(const Buffer& buffer, int64_t offset, Vector x) {
  *place<Real>(buffer, offset) = combined<IsSum>(splat(*place<Real>(buffer, offset)), x)[0];
}

template <bool IsSum>
DERIVGEN_INLINE void combine(const Buffer& buffer, int64_t offset, Lanes lanes, Vector x) {
  combine<IsSum>(buffer, offset, of_lanes<IsSum>(where(lanes, x, splat(IsSum ? 0 : -infinity))));
}

// Lane by lane, since two may meet in one place.
template <bool IsSum>
DERIVGEN_CALLED void combine_scattered(Buffer buffer, const Longs& offsets, Lanes lanes, Vector x) {
  alignas(Vector) Real terms[width];
  store_whole(terms, x);
#pragma GCC unroll 16
  for (int lane = 0; lane < width; ++lane) {
    if (IsSum && has(lanes, lane)) {
      *place<Real>(buffer, offsets[lane]) += terms[lane];
    } else if (has(lanes, lane)) {
      combine<IsSum>(buffer, offsets[lane], splat(terms[lane]));
    }
  }
}

template <bool IsSum>
DERIVGEN_INLINE void combine(const Buffer& buffer, int64_t offset, int64_t step, Lanes lanes, Vector x) {
  Real* const totals = place<Real>(buffer, offset);
  if (is_plain || step == 1) {
    store_own(totals, lanes, combined<IsSum>(load_own(totals, lanes), x));
  } else if (step == 0) {
    combine<IsSum>(buffer, offset, lanes, x);
  } else {
    combine_scattered<IsSum>(buffer, Longs(offset, step), lanes, x);
  }
}

// How far ahead the passes along a row fetch. Otherwise memory would be idle in all but the first.
DERIVGEN_INLINE int64_t next_row(int64_t length) { return length > 512 && length <= 16384 ? length : 512; }

DERIVGEN_INLINE void fetch(const Buffer& buffer, int64_t offset) {
  const int64_t size = has_halves ? buffer.element_size : sizeof(Real);
  const uintptr_t address = reinterpret_cast<uintptr_t>(buffer.data) + uintptr_t(offset) * size;
  if (buffer.data) {  // Each fetch from a page that is not mapped walks the page table.
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }
}

// A row of scratch memory. It has room for whole vectors.
DERIVGEN_INLINE Real* scratch_row(const Launch* launch, int slot, int64_t length) {
  return static_cast<Real*>(launch->scratch) + slot * ((length + 15) / 16 * 16);
}

// Scratch memory that holds a tensor, such as the state of a loop.
DERIVGEN_INLINE Buffer local_buffer(const Launch* launch, int64_t offset, Dtype dtype) {
  return {reinterpret_cast<char*>(static_cast<Real*>(launch->scratch) + offset), dtype, sizeof(Real), 0, 0};
}
