"""The seven checks. Each is a pure function of the trace, so a stored trace can be judged again."""

from toolvet.audit.checks.verdicts import CHECKS, Reproducer, judge, observe, told

__all__ = ["CHECKS", "Reproducer", "judge", "observe", "told"]
