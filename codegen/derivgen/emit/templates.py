"""Finds the templates, and the runtime files that are copied beside the output."""

from __future__ import annotations

from pathlib import Path

import jinja2

_PACKAGE = Path(__file__).parents[1]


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

    def runtime(self, target: str, pattern: str) -> dict[str, str]:
        """The files of `target` that are the same for every spec."""
        own = next(
            folder for folder in self.folders[::-1] if (folder / target).is_dir()
        )
        names = sorted(path.name for path in (own / target).glob(pattern))
        return {
            name: self._find(f"{target}/{name}").read_text(encoding="utf-8")
            for name in names
        }
