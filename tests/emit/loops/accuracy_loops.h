// Included for each variant, as a spec's kernels are.

inline void apply(int function, const Launch* launch) {
  const Buffer* const buffers = launch->buffers;
  for (int64_t index = 0; index < launch->stop; index += width) {
    const Lanes lanes = first_lanes(launch->stop - index);
    const Vector x = load(buffers[0], index, 1, lanes), y = load(buffers[1], index, 1, lanes);
    int number = 0;
#define APPLY(name, value, expected)           \
  if (function == number++) {                  \
    store(buffers[2], index, 1, lanes, value); \
  }
    FUNCTIONS(APPLY)
#undef APPLY
  }
}
