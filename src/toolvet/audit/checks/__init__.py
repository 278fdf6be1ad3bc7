"""The audit's checks. Each is a pure function of the events in the trace."""

from toolvet.audit.checks.results import CHECKS, best_candidates, build_observations, run_checks

__all__ = ["CHECKS", "best_candidates", "build_observations", "run_checks"]
