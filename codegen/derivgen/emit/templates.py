"""Finds the templates, and the runtime files that are copied to a subfolder of the output."""

import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

_PACKAGE = Path(__file__).parents[1]
RUNTIME_FOLDERS = {"cpp": "runtime", "python": "_runtime"}
_FOR_NODES = ("derivgen_fusion.h", "derivgen_fusion_impl.h", "derivgen_host_impl.h")
_INCLUDE = re.compile(r'^#include "([\w.]+)"', re.MULTILINE)
_IMPORT = re.compile(r"^from \.(?=(\w+)| import (\w+))", re.MULTILINE)


class Templates:
    def __init__(self, user_folder: Path | None) -> None:
        # The user's, then an installed package's, then a checkout's.
        candidates = (
            user_folder,
            _PACKAGE / "templates",
            _PACKAGE.parents[1] / "templates",
        )
        self.folders = [folder for folder in candidates if folder and folder.is_dir()]
        self.files_used: dict[Path, None] = {}
        self.environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(self.folders),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )

    def _find(self, name: str) -> Path:
        path = next(
            path for folder in self.folders if (path := folder / name).is_file()
        )
        self.files_used[path] = None
        return path

    def render(self, name: str, /, **context: object) -> str:
        self._find(name)
        return self.environment.get_template(name).render(context)

    def runtime(self, target: str, pattern: str, into: str = "") -> dict[str, str]:
        """The files of `target` that are the same for every spec, by their output paths.

        `into` names another target, whose output they are to be part of.
        """
        subfolder = RUNTIME_FOLDERS[into or target.partition("/")[0]]
        own = next(
            folder for folder in self.folders[::-1] if (folder / target).is_dir()
        )
        names = sorted(path.name for path in (own / target).glob(pattern))
        return {
            f"{subfolder}/{name}": self._find(f"{target}/{name}").read_text("utf-8")
            for name in names
        }

    def kernel_runtime(self) -> dict[str, str]:
        """The C++ in a Python package: that of the C++ nodes which needs no torch, and its own."""
        namespace = "cpp/derivgen_namespace.h.jinja"
        files = {
            "_runtime/derivgen_namespace.h": self.render(
                namespace, runtime_namespace="derivgen_kernels"
            ),
            **self.runtime("cpp", "derivgen_config.h", "python"),
            **self.runtime("cpp/loops", "*.h", "python"),
            **self.runtime("python/cpu", "derivgen_*"),
        }
        return {at: text for at, text in files.items() if not at.endswith(_FOR_NODES)}


def linked_to_runtime(target: str, files: Mapping[str, str]) -> dict[str, str]:
    """Templates name every file as if it lay beside them. This gives the real paths."""
    folder = RUNTIME_FOLDERS[target]

    def include(match: re.Match[str]) -> str:
        path = f"{folder}/{match[1]}"
        return f'#include "{path}"' if path in files else match[0]

    def import_(match: re.Match[str]) -> str:
        if f"{folder}/{match[1] or match[2]}.py" not in files:
            return match[0]
        return f"from .{folder}." if match[1] else f"from .{folder}"

    pattern, change = (_INCLUDE, include) if target == "cpp" else (_IMPORT, import_)
    linked = {
        name: text if "/" in name else pattern.sub(change, text)
        for name, text in files.items()
    }
    return linked if target == "cpp" else {f"{folder}/__init__.py": ""} | linked
