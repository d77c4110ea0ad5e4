"""The rules: a resolved spec in, diagnostics out."""
