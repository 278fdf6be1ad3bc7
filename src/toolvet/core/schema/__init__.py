"""JSON Schema: validate a value, compare two schemas, and infer the shape of values that have none."""

from toolvet.core.schema.refs import UnusableSchema, escape, lookup, resolve, subschemas
from toolvet.core.schema.validate import SchemaViolation, Validator

__all__ = ["SchemaViolation", "UnusableSchema", "Validator", "escape", "lookup", "resolve", "subschemas"]
