"""The build.ninja that makes one shared library."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from zlib import crc32

from derivgen.compile.toolchain import CUDA_SUFFIX, Toolchain, ToolchainError

# With one name for its namespace, the runtime's object fits every library. Its symbols are
# hidden, so libraries in one process still keep apart.
_SHARED_NAMESPACE = "-DDERIVGEN_NAMESPACE=derivgen_runtime"
_CUDA_RULE = (
    "command = $nvcc $cuda_flags $includes -MD -MF $out.d -c $in -o $out",
    "depfile = $out.d",
    "deps = gcc",
)
_PATH_ESCAPES = str.maketrans({"$": "$$", " ": "$ ", ":": "$:", "|": "${pipe}"})


def ninja_text(
    toolchain: Toolchain,
    library_name: str,
    objects: Mapping[Path, str],
    *,
    cached: Collection[Path],
    sources: Collection[Path] = (),
    include_dirs: Sequence[Path],
    is_debug: bool,
) -> str:
    """`objects` names each source's object. Those of `cached` are there already.

    `sources` are the user's.
    """
    platform = toolchain.platform
    variables = {
        "compiler": toolchain.compiler,
        "compile_flags": [*toolchain.compile_flags(is_debug), _SHARED_NAMESPACE],
        "includes": [f"-I{folder}" for folder in include_dirs],
        "link_flags": toolchain.link_flags(),
    }
    rules = {
        "compile": [*platform.compile_rule, "description = compile $name"],
        "link": [f"command = {platform.link_command}", "description = link $out"],
    }
    if toolchain.cuda:
        variables["nvcc"] = [toolchain.cuda.nvcc]
        variables["cuda_flags"] = toolchain.cuda_flags(is_debug)
        rules["cuda"] = [*_CUDA_RULE, "description = compile $name"]
    lines = ["# ninja has no escape for this character.", "pipe = |"]
    for name, words in variables.items():
        lines.append(f"{name} = {_one_line(platform.join(words)).replace('$', '$$')}")
    for name, rule in rules.items():
        lines += ["", f"rule {name}", *(f"  {line}" for line in rule)]
    lines.append("")
    for source, name in objects.items():
        if source not in cached:
            kind = "cuda" if source.suffix == CUDA_SUFFIX else "compile"
            lines.append(f"build {name}: {kind} {_path(str(source))}")
            lines.append(f"  name = {_path(source.name)}")
            if source in sources:
                flags = platform.join(toolchain.openmp_flags())
                lines.append(f"  compile_flags = {flags} $compile_flags")
    lines.append(f"build {_path(library_name)}: link {' '.join(objects.values())}")
    return "\n".join(lines) + "\n"


def object_name(source: Path, toolchain: Toolchain) -> str:
    # Two of the user's sources may have the same name.
    stem = re.sub(r"\W", "_", source.stem, flags=re.ASCII)
    return f"{stem}-{crc32(os.fsencode(source)):08x}{toolchain.platform.object_suffix}"


def _path(text: str) -> str:
    return _one_line(text).translate(_PATH_ESCAPES)


def _one_line(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise ToolchainError(f"ninja cannot take the line break in {text!r}")
    return text
