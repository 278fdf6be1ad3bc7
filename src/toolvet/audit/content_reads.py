"""Read a server's resources and prompts during an audit. The checks then judge each read as they judge a call."""

from collections.abc import Iterator

from toolvet.audit.arguments.slots import strings_in
from toolvet.audit.execution import ServerRunner
from toolvet.audit.script import ScriptCall
from toolvet.core.prompt_injection.search import find_injections
from toolvet.core.results import Check, Evidence, Result
from toolvet.core.wire import Json
from toolvet.servers.calls import CallRecord
from toolvet.servers.content.items import content_items
from toolvet.servers.content.reading import judge_reads, read_content
from toolvet.servers.inventory import Inventory


async def audit_content(runner: ServerRunner) -> list[Result]:
    """Read the content in a run of its own. Return the results for what fails, and for the declarations."""
    inventory, server = runner.inventory, runner.target.name
    if inventory is None or not content_items(inventory):
        return []
    async with runner.start_run("explore") as caller:

        async def read(name: str, arguments: Json) -> CallRecord | None:
            has_calls_left = runner.spent.calls < runner.budget.calls
            return (await caller.call(ScriptCall(name, arguments))).record if caller.usable and has_calls_left else None

        attempts = await read_content(caller.session, inventory, read)
    return [*judge_reads("audit.content", server, inventory, attempts), *_check_declarations(server, inventory)]


def _check_declarations(server: str, inventory: Inventory) -> Iterator[Result]:
    tools = [str(tool.get("name")) for tool in inventory.tools if isinstance(tool, dict)]
    for item in content_items(inventory):
        for injection in find_injections("\n".join(strings_in(item.declaration)), tools)[:1]:
            yield Check("audit.injected_instructions", server, item.name).finding(
                injection.severity, f"Its declaration {injection.description}.", [Evidence("text", injection.excerpt)]
            )
