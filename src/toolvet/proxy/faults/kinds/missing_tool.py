"""The tool is not listed, and a call to it is answered as one to an unknown tool."""

from toolvet.core.wire import Json, Outcome, Replied
from toolvet.core.wire.revisions import INVALID_PARAMS
from toolvet.proxy.faults.base import ChosenRequest, DeclarationFault


class MissingTool(DeclarationFault, frozen=True):
    methods = ("tools/list", "tools/call")
    detail = "the tool was left out of the list"

    def change_declaration(self, tool: Json) -> None:
        return None

    async def inject(self, chosen: ChosenRequest) -> Outcome:
        if chosen.request.method == "tools/list":
            return await super().inject(chosen)
        chosen.record("the tool is unknown")
        return Replied(chosen.request.error_reply(INVALID_PARAMS, f"Unknown tool: {chosen.request.tool}"))
