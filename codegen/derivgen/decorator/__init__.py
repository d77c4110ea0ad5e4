"""`derivgen.op`: from a call of a Python function to the generated op that serves it."""
