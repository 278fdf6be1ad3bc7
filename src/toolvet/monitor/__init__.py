"""Health over time.

`watcher` checks each server on a schedule of its own, `alerts` decides what is worth telling, `history` stores the
check and its alerts in one transaction, and `courier` delivers what is stored. So a restart at any moment neither
loses an alert nor raises it again.
"""

from toolvet.monitor.alerts import Sample
from toolvet.monitor.history import History, Summary
from toolvet.monitor.watcher import Watcher

__all__ = ["History", "Sample", "Summary", "Watcher"]
