"""Reads `[tool.derivgen]` in `pyproject.toml`. A setting is the default of a flag."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from derivgen.diagnostics import suggest
from derivgen.errors import UsageError

DEFAULT_SPEC = "derivatives.yaml"


class Setting(NamedTuple):
    flag: str
    type: type = str
    is_list: bool = False
    is_path: bool = False  # Relative to the folder of `pyproject.toml`.
    command: str | None = None  # None for every command that has the flag.


SETTINGS = {
    "spec": Setting("spec", is_path=True),
    "namespace": Setting("--namespace"),
    "op": Setting("--op", is_list=True),
    "keep-going": Setting("--keep-going", bool),
    "helpers": Setting("--helpers", is_list=True, is_path=True),
    "header": Setting("--header", is_list=True, is_path=True),
    "native-functions": Setting("--native-functions", is_path=True),
    "entries-key": Setting("--entries-key"),
    "extra-key": Setting("--extra-key", is_list=True),
    "select": Setting("--select", is_list=True),
    "extend-select": Setting("--extend-select", is_list=True),
    "ignore": Setting("--ignore", is_list=True),
    "strict": Setting("--strict", bool),
    "templates": Setting("--templates", is_path=True),
    "no-fuse": Setting("--no-fuse", bool),
    "triton": Setting("--triton", bool),
    "output": Setting("-o", is_path=True, command="generate"),
    "target": Setting("--target", is_list=True, command="generate"),
    "build-output": Setting("-o", is_path=True, command="build"),
    "source": Setting("--source", is_list=True, is_path=True),
    "include": Setting("-I", is_list=True, is_path=True),
    "device": Setting("--device", command="verify"),
    "seed": Setting("--seed", int),
}
_TYPE_NAMES = {str: "a string", bool: "`true` or `false`", int: "an integer"}


def parse_with_settings(
    command: str, parser: argparse.ArgumentParser, argv: Sequence[str]
) -> argparse.Namespace:
    """The arguments, with the settings of the spec's project where no flag is given.

    `settings_file` is where those came from, and `for_spec(path)` gives the same
    arguments under the settings of another spec.
    """
    flags = {
        flag: action
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }
    actions = {
        key: flags[setting.flag]
        for key, setting in SETTINGS.items()
        if setting.flag in flags and setting.command in (None, command)
    }
    # argparse leaves an attribute that exists alone unless its flag is given.
    unset = argparse.Namespace(**{action.dest: None for action in actions.values()})
    given = parser.parse_intermixed_args(argv, unset)
    given.for_spec = partial(_configure, given, actions)
    first = getattr(given, "spec", None) or next(iter(vars(given).get("files", ())), "")
    return _configure(given, actions, first)


def _configure(
    given: argparse.Namespace, actions: dict[str, argparse.Action], spec: str
) -> argparse.Namespace:
    path, settings = find_settings(os.path.dirname(spec))
    arguments = argparse.Namespace(**vars(given), settings_file=path)
    for key, action in actions.items():
        if getattr(arguments, action.dest, None) is None:
            if key in settings:
                value = _as_flag(f"{path}: `{key}`", settings[key], action)
            else:
                value = _convert(action.default, action)
            setattr(arguments, action.dest, value)
    if getattr(arguments, "spec", None) is None:
        arguments.spec = settings.get("spec", DEFAULT_SPEC)
    return arguments


def _convert(value: Any, action: argparse.Action) -> Any:
    is_converted = isinstance(value, str) and callable(action.type)
    return action.type(value) if is_converted else value  # type: ignore[misc, operator]


def _as_flag(owner: str, value: Any, action: argparse.Action) -> Any:
    if isinstance(value, list):
        return [_as_flag(owner, item, action) for item in value]
    if isinstance(value, bool):
        return action.const if value else action.default
    if action.choices and value not in action.choices:
        raise UsageError(f"{owner} takes {' or '.join(action.choices)}, not `{value}`")
    try:
        return _convert(value, action)
    except (argparse.ArgumentTypeError, ValueError) as error:
        raise UsageError(f"{owner}: {error}") from None


def find_settings(start: str) -> tuple[str | None, dict[str, Any]]:
    """The nearest `pyproject.toml` at or above `start` that has settings, and those."""
    folder = os.path.abspath(start)
    while True:
        path = os.path.join(folder, "pyproject.toml")
        if os.path.isfile(path):
            path = path if os.path.isabs(start) else os.path.relpath(path)
            if (table := _read_table(path)) is not None:
                return path, {key: _check(path, key, table[key]) for key in table}
        # A repository's output must not depend on where it is checked out.
        is_root = os.path.exists(os.path.join(folder, ".git"))
        if is_root or folder == os.path.dirname(folder):
            return None, {}
        folder = os.path.dirname(folder)


def _read_table(path: str) -> dict[str, Any] | None:
    with open(path, "rb") as file:
        data = file.read()
    if b"derivgen" not in data.replace(b"\0", b""):
        return None
    import tomllib

    try:
        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool")
    except UnicodeDecodeError:
        raise UsageError(f"{path}: TOML must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: {error}") from None
    table = tools.get("derivgen") if isinstance(tools, dict) else None
    if not isinstance(table, dict | None):
        raise UsageError(f"{path}: `tool.derivgen` must be a table")
    return table


def _check(path: str, key: str, value: Any) -> Any:
    if key not in SETTINGS:
        help = suggest(key, SETTINGS) or f"the settings are {', '.join(SETTINGS)}"
        raise UsageError(f"{path}: `[tool.derivgen]` has no setting `{key}`; {help}")
    setting = SETTINGS[key]
    items = value if setting.is_list and isinstance(value, list) else [value]
    if any(type(item) is not setting.type for item in items):
        expected = "a list of strings" if setting.is_list else _TYPE_NAMES[setting.type]
        raise UsageError(f"{path}: `{key}` must be {expected}")
    if setting.is_path:
        items = [os.path.join(os.path.dirname(path), item) for item in items]
    return items if setting.is_list else items[0]
