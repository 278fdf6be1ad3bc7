"""Find calls that make a server's tools work, and then repeat each candidate finding from fresh state."""

from toolvet.audit.explore.confirm import confirm_findings
from toolvet.audit.explore.exploration import ExploredCall
from toolvet.audit.explore.explorer import Explorer

__all__ = ["ExploredCall", "Explorer", "confirm_findings"]
