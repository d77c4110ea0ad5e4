"""The build.ninja that makes one shared library."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from zlib import crc32

from derivgen.compile.toolchain import Toolchain, ToolchainError

# The library is moved into place, so it is always whole, and a process that has the old
# one loaded keeps it.
_RULES = """\
# ninja has no escape for this character.
pipe = |

rule compile
  command = $compiler $compile_flags -MD -MF $out.d -c $in -o $out
  depfile = $out.d
  deps = gcc
  description = compile $name

rule link
  command = $compiler $in $link_flags -o $out.tmp && mv -f $out.tmp $out
  description = link $out
"""
_PATH_ESCAPES = str.maketrans({"$": "$$", " ": "$ ", ":": "$:", "|": "${pipe}"})


def ninja_text(
    toolchain: Toolchain,
    library_name: str,
    sources: Sequence[Path],
    include_dirs: Sequence[Path],
    is_debug: bool,
) -> str:
    compile_flags = toolchain.compile_flags(is_debug)
    compile_flags += [f"-I{folder}" for folder in include_dirs]
    lines = [
        f"compiler = {_command(toolchain.compiler)}",
        f"compile_flags = {_command(compile_flags)}",
        f"link_flags = {_command(toolchain.link_flags())}",
        _RULES,
    ]
    objects = [_object_name(source) for source in sources]
    for source, name in zip(sources, objects, strict=True):
        lines.append(f"build {name}: compile {_path(str(source))}")
        lines.append(f"  name = {_path(source.name)}")
    lines.append(f"build {_path(library_name)}: link {' '.join(objects)}")
    return "\n".join(lines) + "\n"


def _object_name(source: Path) -> str:
    # Two of the user's sources may have the same name.
    stem = re.sub(r"\W", "_", source.stem, flags=re.ASCII)
    return f"{stem}-{crc32(os.fsencode(source)):08x}.o"


def _command(words: Sequence[str]) -> str:
    return shlex.join(map(_one_line, words)).replace("$", "$$")


def _path(text: str) -> str:
    return _one_line(text).translate(_PATH_ESCAPES)


def _one_line(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise ToolchainError(f"ninja cannot take the line break in {text!r}")
    return text
