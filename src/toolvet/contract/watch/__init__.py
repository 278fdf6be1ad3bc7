"""Monitor the health of servers over time, for `toolvet watch`.

`watcher` checks each server on its own schedule, `alerts` decides which alerts to raise, `history` stores the check and
its alerts in one transaction, and `alert_sender` delivers the stored alerts. So a restart at any moment neither loses
an alert nor raises it again.
"""

from toolvet.contract.watch.alerts import Sample
from toolvet.contract.watch.history import HealthHistory, Summary
from toolvet.contract.watch.watcher import HealthWatcher

__all__ = ["HealthHistory", "HealthWatcher", "Sample", "Summary"]
