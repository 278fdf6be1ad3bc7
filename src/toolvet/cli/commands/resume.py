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
@click.option("--task", metavar="ID", help="Resume this task, and take it out of safe mode.")
@click.option("--fresh-budget", is_flag=True, help="Also reset what the task has spent of its budgets.")
@with_state
def command(config: Config, state: "PolicyState", server: str | None, task: str | None, fresh_budget: bool) -> None:
    """End a suspension, or a task's safe mode.

    \b
    Examples:
      toolvet resume
      toolvet resume cases
      toolvet resume --task t-3f9a1c07be --fresh-budget
    """
    from toolvet.proxy.policy import resume_task

    if (server and task) or (fresh_budget and not task):
        raise UsageError("name either a server or a task. --fresh-budget goes with --task.")
    if task:
        resume_task(state, task, fresh_budget=fresh_budget)
    if task or state.suspensions.resume("server" if server else "everything", server or ""):
        click.echo(f"Resumed {one_line(server or task or 'everything')}.")
    else:
        click.echo(f"There was no suspension of {one_line(server or 'everything')}.")
    for suspension in state.suspensions.all():
        click.echo(f"Still in force: {one_line(str(suspension))}.")
