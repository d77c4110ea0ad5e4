"""The largest input that derivgen accepts. Each is far above real use."""

import sys

# The size, the count and the depth hold with every alias written out in place, too.
MAX_FILE_SIZE = 4_000_000
MAX_YAML_NODES = 150_000
MAX_YAML_DEPTH = 50
MAX_SCHEMA_LENGTH = 10_000
MAX_FORMULA_LENGTH = 50_000
MAX_FORMULA_DEPTH = 200
# Both count a formula with its `body` helpers written out in place.
MAX_EXPANDED_SIZE = 20_000
MAX_EXPANDED_DEPTH = 400


def allow_deep_recursion() -> None:
    """Every stage recurses over formulas, with several frames for each level."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 10_000))
