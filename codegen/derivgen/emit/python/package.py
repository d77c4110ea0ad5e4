"""Lays a library out as a Python package."""

import re

from derivgen.emit.declarations import helper_titles, kernel_name
from derivgen.emit.python.expressions import string
from derivgen.emit.python.formatting import wrap
from derivgen.emit.python.functions import public_function
from derivgen.emit.python.nodes import OperatorPrinter
from derivgen.emit.templates import Templates
from derivgen.plan.model import LibraryPlan


def render_package(library: LibraryPlan, templates: Templates) -> dict[str, str]:
    return {
        "__init__.py": wrap(_public_module(library, templates)),
        "_nodes.py": wrap(_nodes_module(library, templates)),
        **templates.runtime("python", "*.py"),
    }


def _public_module(library: LibraryPlan, templates: Templates) -> str:
    functions = [
        public_function(item) for item in library.operators if item.public_schema
    ]
    signatures = " ".join(
        " ".join([*item.parameters, item.returns]) for item in functions
    )
    return templates.render(
        "python/__init__.py.jinja",
        namespace=library.namespace,
        functions=functions,
        uses_sequence="_Sequence[" in signatures,
        uses_torch="_torch." in signatures,
        uses_as_tensors="_torch.Tensor | _Sequence" in signatures,
    )


def _nodes_module(library: LibraryPlan, templates: Templates) -> str:
    helpers = [
        {
            "name": kernel_name(helper),
            "loader": "op_kernel" if helper.op else "python_kernel",
            "target": string(helper.op or helper.python or ""),
            "title": string(title),
        }
        for helper, title in helper_titles(library).items()
    ]
    module_names = {item.key for item in library.operators} | {
        item["name"] for item in helpers
    }
    class_names: set[str] = set()
    operators = [
        OperatorPrinter(item, module_names, class_names) for item in library.operators
    ]
    code = "\n".join(
        text
        for operator in operators
        for text in (
            *operator.arguments,
            *(item.body for item in operator.functions),
            *(method.body for node in operator.nodes for method in node.methods),
        )
    )
    used = set(re.findall(r"\b(math|torch|formulas|_regions)\.", code))
    return templates.render(
        "python/_nodes.py.jinja",
        namespace=library.namespace,
        helpers=helpers,
        kernel_loaders=sorted({helper["loader"] for helper in helpers}),
        operators=operators,
        uses_math="math" in used,
        uses_torch="torch" in used,
        uses_formulas="formulas" in used,
        uses_regions="_regions" in used,
    )
