"""Reports the options of an entry that need or exclude one another."""

from typing import Any

from derivgen.frontend.spec.fields import FieldReader, Fields
from derivgen.ir.schema import Schema
from derivgen.ir.spec import output_positions


def check_together(
    reader: FieldReader, schema: Schema, fields: Fields, options: dict[str, Any]
) -> None:
    saved = {word.value for word in options.get("saves", ())}
    for word in options.get("recomputes", ()):
        if word.value in saved:
            message = f"`{word.value}` is in both `save` and `recompute`"
            reader.report("invalid-spec", message, word.span)
    if options.get("casts_back") and "autocast" not in fields:
        help = "add `autocast: float32`, or remove the key"
        span = fields["cast_back"][0].span
        reader.report("invalid-spec", "`cast_back` needs `autocast`", span, help)
    if "consumes" not in options:
        return
    outputs = output_positions(schema)
    hidden = {outputs[word.value] for word in options.get("hidden", ())}
    for word in options["consumes"]:
        at = None if word.value in schema.by_name else outputs.get(word.value)
        if at is not None and at not in hidden:
            message = f"`{word.value}` is a result that the caller still holds"
            help = "only `grad`, arguments and `hidden` returns can be consumed"
            reader.report("invalid-spec", message, word.span, help)
