"""Monitor the health of servers over time, for `toolvet watch`.

`watcher` checks each server on its own schedule, `alerts` decides which alerts to raise, `history` stores the check and
its alerts in one transaction, and `alert_sender` delivers the stored alerts. So a restart at any moment neither loses
an alert nor raises it again.
"""

from toolvet.monitor.alerts import Sample
from toolvet.monitor.history import History, Summary
from toolvet.monitor.watcher import Watcher

__all__ = ["History", "Sample", "Summary", "Watcher"]
