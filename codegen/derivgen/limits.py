"""The largest input that derivgen accepts. Each is far above real use."""

import sys

# The size, the count and the depth hold with every alias written out in place, too.
MAX_FILE_SIZE = 4_000_000
MAX_YAML_NODES = 150_000
MAX_YAML_DEPTH = 50
# The size holds for a spec's files together, too.
MAX_INCLUDED_FILES = 1000
MAX_INCLUDE_DEPTH = 50
# Also of a list of a schema's names, such as the key `input, weight`.
MAX_SCHEMA_LENGTH = 10_000
MAX_FORMULA_LENGTH = 50_000
MAX_FORMULA_DEPTH = 200
# In one formula, with its loops unrolled and its local functions written out.
MAX_STATEMENTS = 3000  # Holds for the values that they name, too.
MAX_CALL_DEPTH = 30
MAX_FIRST_STEPS = 4  # Of a loop, in which a name may still hold a number or None.
MAX_HELD_ITEMS = 1000  # In the lists and tuples of one name.
MAX_HELD_DEPTH = 6  # Of those lists and tuples.
# Both count a formula with its `body` helpers written out in place.
MAX_EXPANDED_SIZE = 20_000
MAX_EXPANDED_DEPTH = 400
# What writing helpers out adds to all the formulas of a spec together.
MAX_ADDED_SIZE = 100_000
# In one formula, with its helpers written out. Python allows 100 indents and 20 loops.
MAX_NESTED_CONDITIONS = 60
MAX_NESTED_COMPREHENSIONS = 15
MAX_CONDITION_PATHS = 200  # That lead to one value.
MAX_DECLARED_CALLS = 16  # In the `shapes` of one entry.
MAX_RANK = 8  # Of a tensor in `shapes`.
# The C++ runtime holds a set of positions in one word.
MAX_POSITIONS = 63
# In keys, schemas and syntax. A file with more is hardly a spec, and reading stops.
MAX_READING_ERRORS = 1000


def allow_deep_recursion() -> None:
    """Every stage recurses over formulas, with several frames for each level."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 10_000))
