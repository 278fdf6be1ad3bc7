"""Compare the reads of a server's resources and prompts with the locked ones."""

from collections.abc import Iterator, Sequence

from toolvet.contract.drift.probes import compare_effects, compare_probe_reply
from toolvet.contract.lock import LockedProbe
from toolvet.core.results import Check, Result


def compare_content(
    server: str, old: Sequence[LockedProbe], new: Sequence[LockedProbe]
) -> Iterator[tuple[str, list[Result]]]:
    """Yield the results for each item that both sides have read, with its pointer in the old entry.

    An item that only one side lists is a change of the declarations, and is reported there.
    """
    current = {read.tool: read for read in new}
    for index, before in enumerate(old):
        if after := current.get(before.tool):
            check = Check("contract.content", server, before.tool)
            yield (
                f"/content/{index}",
                compare_probe_reply(check, before, after) + compare_effects(server, before, after),
            )
