"""JSON Schema: validate a value, compare two schemas, and infer the shape of values that have none."""

from toolvet.schema.refs import UnusableSchema, escape, lookup, resolve, subschemas
from toolvet.schema.validate import Problem, Validator

__all__ = ["Problem", "UnusableSchema", "Validator", "escape", "lookup", "resolve", "subschemas"]
