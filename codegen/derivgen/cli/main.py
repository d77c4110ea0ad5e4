"""The entry point. It imports only the command that is asked for."""

import argparse
import codecs
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import NoReturn

from derivgen.cli.formats.terminal import print_error
from derivgen.cli.settings import parse_with_settings
from derivgen.errors import SpecError, UsageError
from derivgen.version import __version__

# Each is a module here, with `add_arguments(parser)` and `run(arguments) -> int`.
COMMANDS = {
    "generate": "Write the autograd nodes of a spec.",
    "build": "Generate and compile the C++ nodes, or the Python nodes' kernels.",
    "lint": "Check formula files.",
    "verify": "Check the formulas numerically.",
    "bench": "Time each op beside its forward under autograd.",
    "explain": "Describe a lint rule, or the node of an op.",
    "derive": "Print an entry with its derived formulas written out.",
}
# These run torch and the user's code, whose cycles can hold large tensors.
_RUN_USERS_CODE = ("verify", "build", "bench")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, by default the process's own, and gives its exit status."""
    _never_fail_to_encode()
    was_collecting = gc.isenabled()
    try:
        try:
            return _run(list(sys.argv[1:] if argv is None else argv))
        finally:
            sys.stdout.flush()
    except SystemExit as exit:
        if isinstance(exit.code, int):
            return exit.code
        raise
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        _discard_output()
        return 141
    except UsageError as error:
        return _fail(str(error))
    except OSError as error:
        if error.filename is None:
            _discard_output()
            return _fail(error.strerror or str(error))
        return _fail(f"{error.filename}: {error.strerror}")
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return _fail(
            f"internal error: {type(error).__name__}: {error}\n"
            "This is a bug in derivgen. PYTHONDEVMODE=1 shows where it happened."
        )
    finally:
        if was_collecting:
            gc.enable()


def program() -> NoReturn:
    """The whole process. Unless it has run the user's code, it has nothing to tidy up."""
    if sys.flags.dev_mode or not {*sys.argv[1:2]}.isdisjoint(_RUN_USERS_CODE):
        sys.exit(main())
    gc.disable()
    status = main()
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)  # Python's own exit would free every tree and module first.


def _run(argv: list[str]) -> int:
    if not argv or argv[0] not in COMMANDS:
        return _run_without_command(argv)
    name = argv[0]
    if name not in _RUN_USERS_CODE:
        # A run builds many small trees that live to its end.
        gc.disable()
    command = import_module(f"derivgen.cli.{name}")
    parser = argparse.ArgumentParser(
        prog=f"derivgen {name}",
        description=COMMANDS[name],
        formatter_class=partial(argparse.HelpFormatter, max_help_position=30, width=88),
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    arguments = parse_with_settings(name, parser, argv[1:])
    try:
        status: int = command.run(arguments)
    except SpecError as error:
        from derivgen.cli.common import report

        status = report(error.diagnostics, arguments.format)
    return status


def _run_without_command(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="derivgen",
        description="Turns derivative formulas in YAML into autograd nodes for PyTorch.",
        epilog="`derivgen COMMAND --help` lists a command's flags.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--version", action="version", version=f"derivgen {__version__}"
    )
    parser.add_argument(
        "--cmake-dir",
        action="store_true",
        help="print the folder that holds derivgen's CMake package",
    )
    parser.add_argument(
        "--json-schema",
        action="store_true",
        help="print the JSON Schema of a spec, for editors",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    arguments = parser.parse_args(argv)
    package = os.path.dirname(os.path.dirname(__file__))
    if arguments.cmake_dir:
        print(os.path.join(package, "cmake").replace(os.sep, "/"))
    elif arguments.json_schema:
        with open(os.path.join(package, "spec.schema.json"), encoding="utf-8") as file:
            sys.stdout.write(file.read())
    else:
        parser.print_help(sys.stderr)
        return 2
    return 0


def _fail(message: str) -> int:
    print_error(message)
    return 2


def _discard_output() -> None:
    # Python flushes once more as it exits, and would fail again.
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _never_fail_to_encode() -> None:
    codecs.register_error("derivgen", _escape)
    for name in "stdout", "stderr":
        stream = getattr(sys, name)
        if stream is None:  # The caller closed it.
            setattr(sys, name, io.TextIOWrapper(io.BytesIO(), errors="derivgen"))
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="derivgen")


def _escape(error: UnicodeError) -> tuple[str | bytes, int]:
    """A path keeps its bytes, and other text that the locale lacks is escaped."""
    assert isinstance(error, UnicodeEncodeError)
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.lookup_error("backslashreplace")(error)
