"""Runs an op in blocks through a matrix product whose large result is only reduced.

The entry's own op is unchanged, and its public op becomes a `choice`.

- `shapes.py`: turns what inference assumed into tests. It lowers each call alone, and sees
  from the indices at which one element reads its operands whether a dimension can be cut.
- `rewriting.py`: settles branches and sizes, moves slices and reshapes of rows before the
  product, and writes out the composites that are in the way.
- `tiling.py`: finds the large products, and for each a loop's axes, its inputs and what it
  gives. A reduction across blocks gives one number for each block.
- `block.py`: derives one block, and plans its two ops.
- `loops.py`, `node.py`: write the loops, and derive what lies around them. A dtype that is
  needed outside comes from a block of one row.
- `operators.py`: chooses the kinds of call, and writes the choice.
"""
