"""`derivgen build`: generates and compiles the C++ nodes, or the Python nodes' kernels."""

import argparse
from pathlib import Path

from derivgen.cli import common
from derivgen.cli.formats import MACHINE_FORMATS
from derivgen.cli.generate import (
    add_rendering_arguments,
    add_triton_argument,
    load_and_render,
    replacement_warnings,
    result_stream,
)
from derivgen.compile.kernels import compile_into_package
from derivgen.compile.platforms import this_platform
from derivgen.compile.shared_library import compile_library
from derivgen.compile.toolchain import (
    CUDA_SUFFIX,
    CompileError,
    find_compiler,
    find_toolchain,
)
from derivgen.compile.tracing import trace_errors
from derivgen.errors import UsageError
from derivgen.output.files import locked
from derivgen.output.folders import folder_of, write_output

_SUFFIXES = (".cpp", ".cc", ".cxx", ".c++", ".C", ".c", CUDA_SUFFIX)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_spec_arguments(parser)
    add_rendering_arguments(parser, default_output="build/derivgen")
    parser.add_argument(
        "--target",
        choices=("python", "cpp"),
        default="cpp",
        help="the C++ nodes (default), or the Python package with its CPU kernels",
    )
    add_triton_argument(parser)
    add_source_arguments(parser)
    common.add_switch(parser, "--debug", "compile quickly, without optimisation")


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    help = "a C++ or CUDA file of kernels to compile into the library"
    common.add_repeatable(parser, "--source", "FILE", help, type=Path)
    help = "a folder to search for the kernels' headers"
    common.add_repeatable(parser, "-I", "DIR", help, type=Path, dest="include_dirs")


def run(arguments: argparse.Namespace) -> int:
    check_paths(arguments)
    target = arguments.target
    loaded, rendered = load_and_render(arguments, [target], has_cpu_kernels=True)
    diagnostics = loaded.diagnostics
    # A missing tool is named before anything is written.
    if target == "cpp":
        find_toolchain(arguments.source)
    elif not arguments.no_fuse:
        find_compiler(this_platform())
    diagnostics += replacement_warnings(arguments, loaded, rendered)
    if diagnostics and arguments.format not in MACHINE_FORMATS:
        common.report(diagnostics, arguments.format)  # Not only after a long build.
        diagnostics = []
    output, namespace = arguments.output, loaded.namespace
    folder = folder_of(output, target, namespace)
    folder.mkdir(parents=True, exist_ok=True)
    mode = "debug" if arguments.debug else "release"
    try:
        # Held across both steps, so that this run compiles the text that it wrote.
        with locked(folder.parent):
            write_output(output, namespace, rendered.folders, rendered.op_names)
            common.show_progress(f"building {folder} ({mode})")
            built = _compiled(arguments, folder, output / mode / namespace)
    except CompileError as error:
        common.show_progress(error.log)
        failures = trace_errors(
            error.log, folder, rendered.origins, loaded.resolved.spec
        )
        return common.report([*diagnostics, *failures], arguments.format)
    if arguments.format in MACHINE_FORMATS:
        common.report(diagnostics, arguments.format)
    print(built, file=result_stream(arguments))
    return 0


def _compiled(arguments: argparse.Namespace, folder: Path, build_dir: Path) -> Path:
    """The library to load, or the package to import."""
    if arguments.target == "python":
        compile_into_package(folder, arguments.debug)
        return folder
    return compile_library(
        folder,
        build_dir,
        sources=arguments.source,
        include_dirs=arguments.include_dirs,
        is_debug=arguments.debug,
        progress=common.show_progress,
    )


def check_paths(arguments: argparse.Namespace) -> None:
    for path in arguments.source:
        if not path.is_file():
            raise UsageError(f"the source {path} is not a file")
        if path.suffix not in _SUFFIXES:
            raise UsageError(
                f"the source {path} is not a C++ file or a CUDA file: "
                "build other languages with CMake or setuptools"
            )
    for path in arguments.include_dirs:
        if not path.is_dir():
            raise UsageError(f"the include folder {path} is not a folder")
