"""Writes the records out as specs, with an entry for each overload."""

import functools
import re
from pathlib import Path

import yaml

from derivgen import ops
from derivgen.ops.signatures import Flag, packaged_table

FOLDER = Path(ops.__file__).parent / "records"


def _read(path):
    return yaml.load(path.read_bytes(), yaml.CSafeLoader)


@functools.cache
def named_records():
    """Each name that a record claims, with the record, in the files' order."""
    return [
        (name, record | {"names": [first, *record.get("also", ())]})
        for path in sorted(FOLDER.glob("*.yaml"))
        for first, record in _read(path).items()
        for name in (first, *record.get("also", ()))
    ]


@functools.cache
def covered_overloads():
    """The record of each overload that has one, by a name such as `add.Tensor`."""
    records, table = dict(named_records()), packaged_table()
    schemas = [item.schema for name in table.names() for item in table.overloads(name)]
    return {
        ".".join(filter(None, (schema.name, schema.overload))): record
        for schema in schemas
        if (
            record := records.get(f"{schema.name}.{schema.overload or 'default'}")
            or records.get(schema.name)
        )
        and Flag.OWN not in table.find(schema.full_name).flags
        and not any(item.type.name.startswith("Dimname") for item in schema.arguments)
    }


def with_field(*fields):
    return [
        name
        for name, record in covered_overloads().items()
        if any(field in record for field in fields)
    ]


def can_be_entry(name):
    """An entry may have no parameter named `grad`."""
    return "grad" not in schema_of(name).by_name


def schema_of(name):
    return packaged_table().find(name).schema


def op_name(name):
    return "of_" + name.replace(".", "_").replace("__", "_u_")


def _entry(name):
    """With ATen's function as its forward, and no formulas."""
    schema = schema_of(name)
    signature = "(" + packaged_table().find(name).text.partition("(")[2]
    arguments = ", ".join(
        f"{item.name}={item.name}" if item.is_keyword_only else item.name
        for item in schema.arguments
    )
    return {
        "name": op_name(name) + re.sub(r"\(a(?: -> \*)?\)", "", signature),
        "forward": f"torch.ops.aten.{schema.name}.{schema.overload or 'default'}({arguments})",
        "complex": True,
    }


def rule_entry(name):
    """The rule as the entry's own formulas."""
    tensors = {item.name for item in schema_of(name).arguments if item.type.has_tensors}
    rule = covered_overloads()[name]["rule"]
    keys = tensors | {"let", "output_differentiability"}
    return _entry(name) | {key: value for key, value in rule.items() if key in keys}


def body_entry(name):
    """The body as the entry's forward."""
    entry, body = _entry(name), covered_overloads()[name]["body"]
    return entry | {"name": f"body_{entry['name']}", "forward": body}


def accepts_entry(name):
    """The condition under which the body is fused, in the entry's forward."""
    entry, condition = _entry(name), covered_overloads()[name]["accepts"]
    forward = f'{entry["forward"]} if ({condition}) else not_implemented("it")'
    return entry | {"name": f"accepts_{entry['name']}", "forward": forward}


def derived_entry(name):
    return _entry(name) | {"derive": True}


def write_spec(path, entries, has_helpers=False):
    helpers = sorted(FOLDER.glob("helpers/*.yaml")) if has_helpers else ()
    spec = {
        "namespace": path.stem,
        "helpers": [helper for file in helpers for helper in _read(file)],
        "ops": list(entries),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    text = yaml.dump(spec, Dumper=yaml.CSafeDumper, sort_keys=False, width=1000)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path
