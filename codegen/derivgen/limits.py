"""The largest input that derivgen accepts. Each is far above real use."""

MAX_FORMULA_LENGTH = 50_000
MAX_FORMULA_DEPTH = 200
# Both count a formula with its `body` helpers written out in place.
MAX_EXPANDED_SIZE = 20_000
MAX_EXPANDED_DEPTH = 400
