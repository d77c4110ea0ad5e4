"""Notices when one spec is about to replace the output of another.

Output has the same bytes wherever its spec lies, so the ops' names tell specs apart.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from derivgen.diagnostics import Diagnostic
from derivgen.ir.spec import Spec
from derivgen.output.folders import folder_of
from derivgen.output.manifest import read_manifest
from derivgen.source import Span

_MAX_NAMED = 3


def check_replacement(
    spec: Spec, output: Path, namespace: str, op_names: Mapping[str, Sequence[str]]
) -> list[Diagnostic]:
    """Warns if most of the old ops would go, and most of the new ones are not there."""
    own = {op.name for op in spec.ops}
    for target, names in op_names.items():
        folder = folder_of(output, target, namespace)
        manifest = read_manifest(folder)
        old = manifest.ops if manifest else ()
        lost = [name for name in old if name not in own]
        num_kept = len(old) - len(lost)
        if lost and 2 * num_kept < max(1, min(len(old), len(names))):
            listed = ", ".join(f"`{name}`" for name in lost[:_MAX_NAMED])
            more = f" and {len(lost) - _MAX_NAMED} more" * (len(lost) > _MAX_NAMED)
            message = (
                f"another spec seems to have written {folder} for the namespace "
                f"`{namespace}`: this one replaces it, and removes {listed}{more}"
            )
            help = "give each spec its own namespace, or `include` one in the other"
            span = Span(spec.source, 0, 0)
            return [Diagnostic("replaced-output", message, span, None, "warning", help)]
    return []
