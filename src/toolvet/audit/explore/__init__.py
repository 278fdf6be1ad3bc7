"""Make a server's tools really do their job, and then make each suspicion repeat itself from fresh state."""

from toolvet.audit.explore.confirm import confirm
from toolvet.audit.explore.explorer import Explorer, Trial

__all__ = ["Explorer", "Trial", "confirm"]
