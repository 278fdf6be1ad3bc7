"""Hold live traffic to the invariants that judge trials, for the objectives of `toolvet watch`."""

from toolvet.scenario.live.objectives import ObjectiveMeter

__all__ = ["ObjectiveMeter"]
