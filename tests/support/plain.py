"""Runs a spec's own text as plain PyTorch, so that autograd can be the judge."""

import ast
import math
import re
import textwrap

import torch
import torch.nn.functional as F
import yaml

_NAMES = {"torch": torch, "F": F, "math": math, "randn": torch.randn}


class Plain:
    """Each `forward` and `body` of a spec as a Python function."""

    def __init__(self, text):
        spec = yaml.load(text, yaml.CSafeLoader)
        self.entries = {entry["name"].partition("(")[0]: entry for entry in spec["ops"]}
        self.names = dict(_NAMES)
        for entry in (*spec.get("helpers", ()), *spec["ops"]):
            self.names[entry["name"].partition("(")[0]] = self._function(entry)

    def __getitem__(self, name):
        return self.names[name]

    def schema(self, name):
        return torch._C.parse_schema(self.entries[name]["name"])

    def _function(self, entry):
        parameters = torch._C.parse_schema(entry["name"]).arguments
        text = entry.get("forward") or entry.get("body")
        lets = _lets_read(entry.get("let", {}), text)

        def function(*arguments):
            defaults = [item.default_value for item in parameters[len(arguments) :]]
            names = (item.name for item in parameters)
            scope = self.names | dict(zip(names, (*arguments, *defaults), strict=True))
            for key, formula in lets.items():
                try:
                    exec(f"{key} = {formula}", scope)
                except RuntimeError:
                    continue  # Only a branch that is not taken may read it.
            if not re.search(r"^return\b", text, re.MULTILINE):
                return eval(f"({text})", scope)
            names = ", ".join(item.name for item in parameters)
            exec(f"def forward({names}):\n{textwrap.indent(text, '    ')}", scope)
            return eval(f"forward({names})", scope)

        return function

    def samples(self, name):
        """Each as a list of every argument, with new tensors of float64."""
        parameters = self.schema(name).arguments

        def value(item):
            if isinstance(item, list):
                return list(map(value, item))
            if not isinstance(item, str) or "(" not in item:
                return item
            tensor = eval(item, dict(_NAMES))
            return tensor.double() if tensor.is_floating_point() else tensor

        return [
            [value(sample.get(item.name, item.default_value)) for item in parameters]
            for sample in self.entries[name]["samples"]
        ]


def _lets_read(lets, text):
    """They are written in the order that Python needs."""
    read, found = _names(text) if lets else set(), {}
    for key, formula in reversed(lets.items()):
        if read & _names(key):
            found[key] = formula
            read |= _names(formula)
    return dict(reversed(found.items()))


def _names(text):
    nodes = ast.walk(ast.parse(text if "\nreturn" in text else f"({text})"))
    return {node.id for node in nodes if isinstance(node, ast.Name)}
