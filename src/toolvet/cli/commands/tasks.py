import sys
from functools import partial
from typing import TYPE_CHECKING

import click

from toolvet.cli import run_async
from toolvet.cli.common import print_table, require_terminal, with_state
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config
from toolvet.core.errors import ToolvetError
from toolvet.core.process import login_name
from toolvet.core.text import one_line
from toolvet.core.wire import Replied
from toolvet.proxy.policy import build_hand_over, reset_task
from toolvet.report import policy_text
from toolvet.report.screen import Screen

if TYPE_CHECKING:
    from toolvet.proxy.policy import PolicyState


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
def list_tasks(config: Config, state: "PolicyState", as_json: bool) -> None:
    """List the tasks that are not closed."""
    tasks = [build_hand_over(state, task.id) for task in state.tasks.all() if not task.closed]
    if as_json:
        print_json({"tasks": tasks})
    else:
        rows = [
            (each.task, each.identity, each.state.replace("_", " "), each.spent["calls"], each.summary)
            for each in tasks
        ]
        print_table(["task", "who", "state", "calls", "writes"], rows, "There is no open task.")


@command.command()
@click.argument("task")
@json_option
@with_state
def show(config: Config, state: "PolicyState", task: str, as_json: bool) -> None:
    """Show a task's hand-over: which writes are confirmed, only prepared, not sent, or unknown."""
    handover = build_hand_over(state, task)
    print_json(handover) if as_json else policy_text.print_hand_over(Screen(), handover)


@command.command()
@click.argument("task")
@with_state
def reset(config: Config, state: "PolicyState", task: str) -> None:
    """Reset a task: restore its budgets, and forget what it has read."""
    reset_task(state, task)
    click.echo(f"Reset {one_line(task)}.")


@command.command()
@click.argument("task")
@with_state
def close(config: Config, state: "PolicyState", task: str) -> None:
    """Close a task. Its calls are refused from then on, and `toolvet prune` may delete it."""
    state.tasks.close(task)
    click.echo(f"Closed {one_line(task)}.")


@command.command()
@click.argument("write", type=click.IntRange(1, 2**63 - 1))
@click.option("-y", "--yes", is_flag=True, help="Send the call without asking for confirmation.")
@with_state
def compensate(config: Config, state: "PolicyState", write: int, yes: bool) -> None:
    """Undo a write with the call that `policy.tools` declares for it. It is sent once, and traced."""
    from toolvet.config.tracing import open_trace
    from toolvet.proxy.policy import compensation
    from toolvet.report.inspection import show_reply
    from toolvet.servers.client.failure import explain_failure

    undo_call = compensation.pending_compensation(state.journal.get(write))
    Screen().line(f"{undo_call.tool} {policy_text.compact_json(undo_call.arguments)}")
    if not yes:
        require_terminal("Pass --yes to send this call.")
        click.confirm("Send it?", abort=True)
    with open_trace(config, "compensate", config.data_folder / "traces" / "compensations.jsonl") as trace:
        notify = partial(click.echo, err=True)
        outcome = run_async(compensation.compensate(config, state, write, trace, by=login_name(), warn=notify))
    if not isinstance(outcome, Replied):
        raise ToolvetError(f"the compensation got no reply: {trace.masker.text(explain_failure(outcome)[1])}")
    show_reply(outcome.message)
    sys.exit(int(outcome.message.failed))
