import time
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from toolvet.cli.common import print_table, require_terminal
from toolvet.cli.options import Callback, config_option
from toolvet.cli.output import json_option, print_json
from toolvet.config import load_or_find
from toolvet.core.errors import UsageError
from toolvet.core.process import login_name
from toolvet.core.text import one_line, visible
from toolvet.report import policy_text
from toolvet.report.screen import Screen

if TYPE_CHECKING:
    from toolvet.cli.gateway_approvals import GatewayApprovals
    from toolvet.proxy.policy.state.approvals import ApprovalRequests

Requests: TypeAlias = "ApprovalRequests | GatewayApprovals"

_POLL_S = 0.25
_GATEWAY_POLL_S = 2


@click.group()
def command() -> None:
    """Grant or refuse the calls that wait for approval, here or on a gateway.

    \b
    Examples:
      toolvet approvals list
      toolvet approvals grant 3f9a1c07be
      toolvet approvals grant 3f9a1c07be --task
      toolvet approvals watch --url https://mcp.example.com
    """


def _with_requests(callback: Callback) -> Callback:
    """Add `-c` and `--url` to a command, and pass it the requests of that configuration or gateway."""

    @wraps(callback)
    def wrapper(path: Path | None, url: str | None, **kwargs: Any) -> None:
        from toolvet.proxy.policy import PolicyState

        if path and url:
            raise UsageError("name either a file with -c, or a gateway with --url.")
        if url:
            from toolvet.cli.gateway_approvals import GatewayApprovals

            callback(requests=GatewayApprovals(url), **kwargs)
        else:
            with PolicyState.of(load_or_find(path)) as state:
                callback(requests=state.approvals, **kwargs)

    url_option = click.option("--url", metavar="URL", help="Answer on this gateway, with the token in TOOLVET_TOKEN.")
    return config_option(url_option(wrapper))


@command.command("list")
@json_option
@_with_requests
def list_approvals(requests: Requests, as_json: bool) -> None:
    """List the approval requests, oldest first."""
    approvals = requests.all()
    if as_json:
        print_json({"approvals": approvals})
        return
    rows = [
        (
            each.id,
            policy_text.describe_state(each),
            each.identity,
            f"{each.server}/{each.tool}",
            one_line(policy_text.compact_json(each.arguments), 80),
        )
        for each in approvals
    ]
    print_table(["id", "state", "who", "tool", "arguments"], rows, "No call has asked for approval.")


@command.command()
@click.argument("approval_id", metavar="ID")
@json_option
@_with_requests
def show(requests: Requests, approval_id: str, as_json: bool) -> None:
    """Show one approval request in full."""
    approval = requests.get(approval_id)
    print_json(approval) if as_json else policy_text.print_approval(Screen(), approval)


@command.command()
@click.argument("approval_id", metavar="ID")
@click.option("--task", "for_task", is_flag=True, help="Grant this tool, with any arguments, for the rest of the task.")
@json_option
@_with_requests
def grant(requests: Requests, approval_id: str, for_task: bool, as_json: bool) -> None:
    """Grant a request, which lets its call run once."""
    approval = requests.grant(approval_id, login_name(), for_task=for_task)
    print_json(approval) if as_json else policy_text.print_approval(Screen(), approval)


@command.command()
@click.argument("approval_id", metavar="ID")
@json_option
@_with_requests
def refuse(requests: Requests, approval_id: str, as_json: bool) -> None:
    """Refuse a request, or take back a grant that is for a task or has not been used."""
    approval = requests.refuse(approval_id, login_name())
    print_json(approval) if as_json else click.echo(f"Refused {one_line(approval.id)}.")


@command.command()
@_with_requests
def watch(requests: Requests) -> None:
    """Keep running, and ask about each request as it arrives."""
    require_terminal("Use `toolvet approvals list`, and then `grant` or `refuse`.")
    click.echo("Waiting for requests. Ctrl-C ends this.")
    shown: set[str] = set()
    while True:
        for approval in [each for each in requests.open() if each.state == "pending" and each.id not in shown]:
            shown.add(approval.id)
            policy_text.print_approval(Screen(), approval)
            choices = ["grant", *["task"] * bool(approval.task_grant_s), "refuse", "skip"]
            if "task" in choices:
                click.echo("`grant` allows this call once, and `task` allows this tool for the rest of the task.")
            answer = click.prompt("Answer", type=click.Choice(choices))
            try:
                if answer == "refuse":
                    requests.refuse(approval.id, login_name())
                elif answer != "skip":
                    requests.grant(approval.id, login_name(), for_task=answer == "task")
            except UsageError as error:
                click.echo(visible(str(error)))
        time.sleep(_GATEWAY_POLL_S if click.get_current_context().params["url"] else _POLL_S)
