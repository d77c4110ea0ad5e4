"""Each output folder's list of the files that derivgen wrote there."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from derivgen.output.files import OutputError, read_if_present
from derivgen.version import __version__

MANIFEST_NAME = ".derivgen.json"
_FORMAT = 2  # The first had no subfolders.
# The list decides what is removed, so no name in it may lead out of the folder.
FILE_NAME = re.compile(r"(?:\w+/)?\w[\w.+-]*")


class Manifest(NamedTuple):
    files: frozenset[str]
    # Of the tools that last changed a file. They explain stale output and never cause it.
    versions: dict[str, str]
    ops: tuple[str, ...] = ()  # They tell specs apart. Nor do they cause stale output.

    def encode(self) -> bytes:
        fields = {
            "format": _FORMAT,
            "written_by": self.versions,
            "ops": self.ops,
            "files": sorted(self.files),
        }
        return json.dumps(fields, indent=2).encode() + b"\n"


def current_versions(target: str) -> dict[str, str]:
    if target != "python":
        return {"derivgen": __version__}
    from importlib.metadata import version

    return {"derivgen": __version__, "black": version("black")}


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST_NAME
    data = read_if_present(path)
    if data is None:
        return None
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case {"format": int(number)} if number > _FORMAT:
            raise OutputError(f"a newer derivgen wrote {path}: upgrade derivgen")
        case {
            "format": 1 | 2,
            "written_by": dict(versions),
            "files": list(files),
        } if all(isinstance(name, str) and FILE_NAME.fullmatch(name) for name in files):
            ops = fields.get("ops")
            names = map(str, ops) if isinstance(ops, list) else ()
            return Manifest(frozenset(files), versions, tuple(names))
    raise OutputError(
        f"{path} is damaged, so derivgen cannot tell which files are its own: "
        "restore it, or delete the generated files together with it"
    )
