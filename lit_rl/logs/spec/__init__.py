"""The spec, and the steps that take a machine's own export to rows."""
