"""Find calls that make a server's tools work, and then repeat each candidate finding from fresh state."""

from toolvet.audit.explore.confirm import confirm
from toolvet.audit.explore.explorer import Explorer, Trial

__all__ = ["Explorer", "Trial", "confirm"]
