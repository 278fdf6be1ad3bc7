"""What every other package builds on: the wire, results, the trace, JSON Schema, conditions and small helpers."""
