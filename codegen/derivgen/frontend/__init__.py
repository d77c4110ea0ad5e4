"""Text to values: `spec` reads YAML, `formula` parses, and `resolve` gives names and types."""
