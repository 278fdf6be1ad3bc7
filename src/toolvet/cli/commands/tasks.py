import sys
from functools import partial
from typing import TYPE_CHECKING

import click

from toolvet.cli import run
from toolvet.cli.operating import print_table, require_terminal, with_state
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config
from toolvet.errors import ToolvetError
from toolvet.policy import hand_over, reset_task
from toolvet.process import person
from toolvet.report import policy_text
from toolvet.report.screen import Screen
from toolvet.text import one_line
from toolvet.wire import Replied

if TYPE_CHECKING:
    from toolvet.policy import State


@click.group()
def command() -> None:
    """Manage tasks. Budgets, flow rules and safe mode apply to each task separately.

    \b
    Examples:
      toolvet tasks list
      toolvet tasks show t-3f9a1c07be
      toolvet tasks compensate 7
    """


@command.command("list")
@json_option
@with_state
def list_tasks(config: Config, state: "State", as_json: bool) -> None:
    """List the tasks that are not closed."""
    tasks = [hand_over(state, task.id) for task in state.tasks.all() if not task.closed]
    if as_json:
        print_json({"tasks": tasks})
    else:
        rows = [(each.task, each.identity, each.state, each.spent["calls"], each.summary) for each in tasks]
        print_table(["task", "who", "state", "calls", "writes"], rows, "There is no open task.")


@command.command()
@click.argument("task")
@json_option
@with_state
def show(config: Config, state: "State", task: str, as_json: bool) -> None:
    """Show a task's hand-over: which writes are confirmed, only prepared, not sent, or unknown."""
    found = hand_over(state, task)
    print_json(found) if as_json else policy_text.hand_over(Screen(), found)


@command.command()
@click.argument("task")
@with_state
def reset(config: Config, state: "State", task: str) -> None:
    """Reset a task: restore its budgets, and forget what it has read."""
    reset_task(state, task)
    click.echo(f"Reset {one_line(task)}.")


@command.command()
@click.argument("write", type=click.IntRange(1, 2**63 - 1))
@click.option("-y", "--yes", is_flag=True, help="Send the call without asking for confirmation.")
@with_state
def compensate(config: Config, state: "State", write: int, yes: bool) -> None:
    """Undo a write with the call that `policy.tools` declares for it. It is sent once, and traced."""
    from toolvet.client.failure import explain
    from toolvet.config.tracing import open_trace
    from toolvet.policy import compensation
    from toolvet.report.inspection import show_reply

    undo = compensation.pending_compensation(state.journal.get(write))
    Screen().line(f"{undo.tool} {policy_text.compact(undo.arguments)}")
    if not yes:
        require_terminal("Pass --yes to send this call.")
        click.confirm("Send it?", abort=True)
    with open_trace(config, "compensate", config.data_folder / "traces" / "compensations.jsonl") as trace:
        tell = partial(click.echo, err=True)
        outcome = run(compensation.compensate(config, state, write, trace, by=person(), tell=tell))
    if not isinstance(outcome, Replied):
        raise ToolvetError(f"the compensation got no reply: {trace.masker.text(explain(outcome)[1])}")
    show_reply(outcome.message)
    sys.exit(int(outcome.message.failed))
