"""The audit's checks. Each is a pure function of the events in the trace."""

from toolvet.audit.checks.verdicts import CHECKS, judge, observe, told

__all__ = ["CHECKS", "judge", "observe", "told"]
