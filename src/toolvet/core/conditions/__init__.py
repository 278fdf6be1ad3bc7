"""Conditions in the Common Expression Language, for policies and invariants."""

from toolvet.core.conditions.expression import Condition, ConditionError, Expression

__all__ = ["Condition", "ConditionError", "Expression"]
