from typing import TYPE_CHECKING

import click

from toolvet.cli.common import with_state
from toolvet.config import Config
from toolvet.core.errors import UsageError
from toolvet.core.text import one_line

if TYPE_CHECKING:
    from toolvet.proxy.policy import PolicyState


@click.command()
@click.argument("server", required=False)
@click.option("--task", metavar="ID", help="Only this task.")
@click.option("--reason", default="", metavar="TEXT", help="The reason that refused callers are given.")
@with_state
def command(config: Config, state: "PolicyState", server: str | None, task: str | None, reason: str) -> None:
    """Make proxies refuse calls immediately: those of one task, those to one server, or all.

    \b
    Examples:
      toolvet suspend --reason 'incident 12'
      toolvet suspend cases
      toolvet suspend --task t-3f9a1c07be
    """
    if config.policy is None:
        raise UsageError("this configuration has no `policy`, so its proxies only relay and cannot be suspended.")
    if server and task:
        raise UsageError("name either a server or a task.")
    if server:
        config.server(server)
    scope = "server" if server else "task" if task else "everything"
    state.suspensions.suspend(scope, server or (state.tasks.get(task).id if task else ""), reason)  # type: ignore[arg-type]
    click.echo(f"Suspended {one_line(server or task or 'everything')}. `toolvet resume` ends that.")
