import time
from collections.abc import Iterator
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from toolvet.cli.common import print_table, require_terminal
from toolvet.cli.options import Callback, config_option
from toolvet.cli.output import json_option, print_json
from toolvet.config import load_or_find
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.process import login_name
from toolvet.core.text import one_line, visible
from toolvet.report import policy_text
from toolvet.report.screen import Screen

if TYPE_CHECKING:
    from toolvet.cli.gateway_approvals import GatewayApprovals
    from toolvet.proxy.policy.state.approvals import ApprovalRequest, ApprovalRequests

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
      toolvet approvals login --url https://mcp.example.com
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

    url_option = click.option(
        "--url", metavar="URL", help="Answer on this gateway, with your login or with TOOLVET_TOKEN."
    )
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
    if as_json:
        print_json(approval)
    elif approval.for_task:
        tool = one_line(f"{approval.server}/{approval.tool}")
        click.echo(f"Took back {one_line(approval.id)}, so {tool} asks again. The calls that it let pass have run.")
    else:
        click.echo(f"Refused {one_line(approval.id)}.")


@command.command()
@click.option("--url", metavar="URL", required=True, help="The gateway's address.")
@click.option("--client-id", metavar="ID", help="A public client, if the issuer does not let clients register.")
@click.option("--redirect-uri", metavar="URL", help="The loopback address that this client was registered with.")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option("--forget", is_flag=True, help="Delete the stored login instead.")
def login(url: str, client_id: str | None, redirect_uri: str | None, no_browser: bool, forget: bool) -> None:
    """Log in to a gateway as an approver, through the browser."""
    from toolvet.cli.browser import show_login_url
    from toolvet.cli.gateway_approvals import GatewayApprovals
    from toolvet.config.auth import LoginSettings

    gateway = GatewayApprovals(url)
    if forget:
        click.echo("Forgot the login." if gateway.log_out() else "There is no login for this gateway.")
        return
    client = LoginSettings(client_id=client_id, redirect_uri=redirect_uri)
    gateway.log_in(partial(show_login_url, in_browser=not no_browser), client)
    click.echo("Logged in as an approver. `toolvet approvals watch` with the same --url asks about each held call.")


@command.command()
@_with_requests
def watch(requests: Requests) -> None:
    """Keep running, and ask about each request as it arrives."""
    require_terminal("Use `toolvet approvals list`, and then `grant` or `refuse`.")
    click.echo("Waiting for requests. Ctrl-C ends this.")
    poll_s = _GATEWAY_POLL_S if click.get_current_context().params["url"] else _POLL_S
    for approval in new_requests(requests, poll_s):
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
        except ToolvetError as error:
            click.echo(visible(str(error)))


def new_requests(requests: Requests, poll_s: float) -> Iterator["ApprovalRequest"]:
    """Yield each pending request once. A gateway that has answered before is waited for while it restarts."""
    from toolvet.servers.transport.oauth.fetch import NoResponseError

    shown: set[str] = set()
    has_answered = is_down = False
    while True:
        approval = None
        try:
            # The list is read again for each request, since others answer too while this person thinks.
            approval = next(
                (each for each in requests.open() if each.state == "pending" and each.id not in shown), None
            )
        except NoResponseError as error:
            if not has_answered:
                raise
            if not is_down:
                click.echo(f"{visible(str(error))} Still trying.", err=True)
            is_down = True
        else:
            if is_down:
                click.echo("The gateway answers again.", err=True)
            has_answered, is_down = True, False
        if approval:
            shown.add(approval.id)
            yield approval
        else:
            time.sleep(poll_s)
