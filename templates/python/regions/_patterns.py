"""Lets one plan serve calls that differ only in their sizes and numbers.

Planning runs once on `Traced` numbers. They record its arithmetic, and the outcome of each
comparison, as a function with no branch. That gives the plan's constants for any other numbers,
or None if planning would have gone another way.
"""

import operator

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "truediv": "/"}
_ARITHMETIC |= {"and": "&", "mod": "%"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def pattern_of(description, numbers):
    """`description` without its sizes and reals, which go to `numbers`. 0 and 1 stay."""
    kind = type(description)
    if isinstance(description, tuple):
        return tuple([pattern_of(item, numbers) for item in description])
    if kind is str or (kind is int and description > 1):
        numbers.append(float.fromhex(description) if kind is str else description)
        return kind
    return str(description) if kind is bool else description


def concrete(item):
    if type(item) is tuple:
        return tuple(map(concrete, item))
    return item.value if type(item) is Traced else item


def _trace_of(item):
    if type(item) is tuple:
        return next(filter(None, map(_trace_of, item)), None)
    return item.trace if type(item) is Traced else None


def traced(function, *operands):
    """Calls a function whose own comparisons need no record, such as `min`."""
    if not (trace := _trace_of(operands)):
        return function(*operands)
    return trace.result(trace.text(function) + trace.text(operands), function, operands)


class Trace:
    def __init__(self):
        self._parameters, self._lines, self._scope, self._known = [], {}, {}, {}

    def described(self, description):
        """With a `Traced` for each number that `pattern_of` takes."""
        if isinstance(description, tuple):
            return tuple(map(self.described, description))
        pattern_of(description, numbers := [])
        if not numbers:
            return description
        self._parameters.append(f"given{len(self._parameters)}")
        return Traced(self, self._parameters[-1], numbers[0])

    def text(self, item):
        if type(item) is tuple:
            return f"({''.join(f'{self.text(part)}, ' for part in item)})"
        if type(item) in (Traced, int):
            return item.name if type(item) is Traced else f"({item})"
        self._scope[f"object{id(item)}"] = item
        return f"object{id(item)}"

    def result(self, text, function, operands):
        if text not in self._known:
            try:
                value = function(*concrete(operands))
            except (ArithmeticError, ValueError):
                for item in operands:
                    self.pin(item)
                raise
            self._known[text] = Traced(self, f"value{len(self._known)}", value)
            self._lines[f"{self._known[text].name} = {text}"] = None
        return self._known[text]

    def assume(self, text, holds):
        self._lines[f"if {'not ' * holds}({text}): return None"] = None
        return holds

    def pin(self, item):
        """For what is not recorded. `repr` tells 0.0 from -0.0, and a NaN is equal to itself."""
        self.assume(f"repr({self.text(item)}) == {repr(concrete(item))!r}", True)
        return concrete(item)

    def function(self, results):
        lines = [*self._lines, f"return {self.text(results)}"]
        body = "".join(f"\n        {line}" for line in lines)
        source = (
            f"def follow({', '.join(self._parameters)}):\n    try:{body}\n"
            "    except (ArithmeticError, ValueError):\n        return None"
        )
        exec(compile(source, "<pattern of a plan>", "exec"), self._scope)
        return self._scope["follow"]


class Traced:
    """It is no `int`, so that nothing can read its value unseen."""

    def __init__(self, trace, name, value):
        self.trace, self.name, self.value = trace, name, value

    def __bool__(self):
        return self.trace.assume(self.name, bool(self.value))

    def __neg__(self):
        return traced(operator.neg, self)

    def __abs__(self):
        return traced(abs, self)

    def __index__(self):
        return operator.index(self.trace.pin(self))

    def __float__(self):
        return float(self.trace.pin(self))

    def __hash__(self):
        return hash(self.trace.pin(self))


def _operator(name, sign, is_reflected=False):
    function = getattr(operator, f"__{name}__")

    def method(self, other):
        if type(concrete(other)) not in (int, float, bool):
            return NotImplemented
        operands = (other, self) if is_reflected else (self, other)
        text = f" {sign} ".join(map(self.trace.text, operands))
        if name in _COMPARISONS:
            return self.trace.assume(text, function(*concrete(operands)))
        return self.trace.result(text, function, operands)

    return method


for _name, _sign in (_ARITHMETIC | _COMPARISONS).items():
    setattr(Traced, f"__{_name}__", _operator(_name, _sign))
for _name, _sign in _ARITHMETIC.items():
    setattr(Traced, f"__r{_name}__", _operator(_name, _sign, is_reflected=True))
