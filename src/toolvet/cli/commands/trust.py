from datetime import UTC, datetime
from pathlib import Path

import click

from toolvet.cli.common import require_terminal
from toolvet.cli.options import config_option
from toolvet.cli.output import json_option, print_json
from toolvet.config import load_or_find
from toolvet.core.errors import UsageError
from toolvet.core.text import format_utc, one_line
from toolvet.proxy.sharing import trust as stored


@click.group("trust")
def command() -> None:
    """Choose whose signed approvals you accept, in all of your projects.

    \b
    Examples:
      toolvet trust add security-team.pub
      toolvet trust list
      toolvet trust remove security-team
    """


@command.command()
@click.argument("file", type=click.Path(path_type=Path), metavar="PUBLIC_KEY_FILE")
@click.option("--name", metavar="NAME", help="What to call its owner. Default: the key's comment.")
def add(file: Path, name: str | None) -> None:
    """Trust each OpenSSH public key in a file. Get it from its owner, or compare its fingerprint with them."""
    keys = {key: one_line(name, 100) if name else comment for key, comment in stored.read_public_keys(file).items()}
    with stored.editing_trust() as trust:
        for key, owner in keys.items():
            trust.add_key(key, owner)
    for key, owner in keys.items():
        click.echo(f"You trust the approvals of {owner} ({key.fingerprint}).")


@command.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List the keys that you trust."""
    trust = stored.read_trust()
    rows = [
        {
            "name": key.name,
            "fingerprint": each,
            "added": format_utc(datetime.fromtimestamp(key.added, UTC)),
            "key": key.key,
        }
        for each, key in trust.keys.items()
    ]
    if as_json:
        print_json({"format": 1, "keys": rows, "runs_without_sandbox": trust.runs_without_sandbox})
        return
    for row in rows:  # A table would break a fingerprint that does not fit the terminal.
        click.echo(f"{row['fingerprint']}  {row['name']}, added {row['added']}")
    if not rows:
        click.echo("You trust no key. `toolvet trust add` adds one.")
    if trust.runs_without_sandbox and not stored.has_sandbox():
        click.echo("You have agreed that approved servers run without a sandbox on this machine.")


@command.command()
@click.argument("key", metavar="NAME|FINGERPRINT|PUBLIC_KEY_FILE")
def remove(key: str) -> None:
    """Stop trusting a key. Running proxies refuse the servers that it approved from their next call on."""
    with stored.editing_trust() as trust:
        removed = {fingerprint: trust.keys.pop(fingerprint) for fingerprint in trust.find_keys(key)}
    for fingerprint, each in removed.items():
        click.echo(f"You no longer trust {each.name} ({fingerprint}).")


@command.command()
@click.argument("server")
@config_option
def forget(server: str, path: Path | None) -> None:
    """Forget the newer decisions that you have seen about a server, so that an older approval can hold again."""
    from toolvet.proxy.sharing import receiving

    if not receiving.forget(load_or_find(path), server):
        raise UsageError(f'you have seen no signed decision about "{one_line(server)}" in this project.')
    click.echo(f'The signed decision that this checkout has about "{one_line(server)}" counts as the newest.')


@command.command("no-sandbox")
@click.option("--off", is_flag=True, help="Withdraw your agreement.")
@click.option("-y", "--yes", is_flag=True, help="Agree without being asked.")
def no_sandbox(off: bool, yes: bool) -> None:
    """Agree that approved servers run with your own rights, on a system that has no sandbox, such as macOS."""
    if not off and stored.has_sandbox():
        raise UsageError(
            "this is Linux, where approved servers always run confined. `toolvet doctor` tests the sandbox."
        )
    if not off:
        click.echo(
            "An approved server will be able to read your files and keys, and to reach any host. toolvet still checks "
            "its code, its declarations and each call."
        )
    if not (off or yes):
        require_terminal("Pass --yes to agree.")
        click.confirm("Agree, for this machine?", abort=True, err=True)
    with stored.editing_trust() as trust:
        trust.runs_without_sandbox = not off
    click.echo("Approved local servers no longer start here." if off else "Approved servers run unconfined here.")
