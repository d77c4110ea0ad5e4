// Included for each variant, as a spec's loops are.

inline void apply(int function, const Block& block) {
  const Row first = row_of(block, 0, 0), second = row_of(block, 1, 0);
  const Row result = row_of(block, 2, 0);
  for (Lanes lanes = whole_row(block); lanes; ++lanes) {
    const Vector x = first.load(lanes), y = second.load(lanes);
    int number = 0;
#define APPLY(name, value, expected) \
  if (function == number++) {        \
    result.store(lanes, value);      \
  }
    FUNCTIONS(APPLY)
#undef APPLY
  }
}
