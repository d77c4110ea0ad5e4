"""Small specs for the tests of the reading layer, and ways to look at what was read."""

from textwrap import dedent

from derivgen.frontend.spec.reader import read_spec


def read(text, **options):
    data = text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode()
    return read_spec("spec.yaml", data, **options)


def spelling(span):
    return span.source.text[span.start : span.end]


def only_finding(text, **options):
    (finding,) = read(text, **options).diagnostics
    return finding


def meaning(spec):
    """All that a spec says, without where or how it was spelt."""

    def definitions(items):
        return [
            ([name.value for name in item.names], item.formula.tree) for item in items
        ]

    ops = [
        (
            op.schema,
            op.doc,
            op.forward and op.forward.tree,
            definitions(op.lets),
            [
                (item.dispatch_key, definitions((*item.gradients, *item.tangents)))
                for item in op.derivatives
            ],
        )
        for op in spec.ops
    ]
    helpers = [(item.schema, item.body and item.body.tree) for item in spec.helpers]
    return spec.namespace, ops, helpers, [str(item) for item in spec.diagnostics]
