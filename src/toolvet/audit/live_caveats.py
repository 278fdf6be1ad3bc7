"""Tell the user what an audit sent to real services, and what it kept from them."""

from collections.abc import Iterator

from toolvet.audit.execution import ServerRunner
from toolvet.core.text import count
from toolvet.servers.live_access import LiveAccess


def describe_live_access(runner: ServerRunner) -> Iterator[str]:
    """Yield the caveats of an audit whose server could reach real hosts."""
    if not (hosts := ", ".join(runner.settings.hosts)):
        return
    if runner.server.rules.live_access is LiveAccess.EVERYTHING:
        yield f"It could reach {hosts}, and with --live-writes its effects there were real."
        return
    if runner.made_live_calls:
        yield f"The calls that you named could reach {hosts}. Their effects there were real, and were not observed."
    if runner.withheld_requests or not runner.made_live_calls:
        yield (
            f"Of toolvet's own calls, only requests that are known to read reached {hosts}. A stand-in answered "
            f"{count(runner.withheld_requests, 'other request')}. --live-writes lets everything through."
        )
    if runner.withheld_streams:
        yield (
            f"Traffic to {', '.join(sorted(runner.withheld_streams))} cannot be read as HTTP, so only your probes "
            "could reach the real service."
        )
