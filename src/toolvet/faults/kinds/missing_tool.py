"""The tool is not listed, and a call to it is answered as one to an unknown tool."""

from toolvet.faults.base import DeclarationFault, Hit
from toolvet.wire import Json, Outcome, Replied
from toolvet.wire.revisions import INVALID_PARAMS


class MissingTool(DeclarationFault, frozen=True):
    methods = ("tools/list", "tools/call")
    detail = "the tool was left out of the list"

    def redeclare(self, tool: Json) -> None:
        return None

    async def strike(self, hit: Hit) -> Outcome:
        if hit.request.method == "tools/list":
            return await super().strike(hit)
        hit.record("the tool is unknown")
        return Replied(hit.request.error_reply(INVALID_PARAMS, f"Unknown tool: {hit.request.tool}"))
