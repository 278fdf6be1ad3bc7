"""All that is public, one item a line. `python -m tests.support.surface` prints today's."""

import inspect
import re

import click

import toolvet
from tests.support import ROOT
from toolvet import pytest_plugin
from toolvet.api.server import ConnectOptions
from toolvet.cli import main
from toolvet.proxy.guard import METADATA_PATH
from toolvet.proxy.serve.listener import HEALTH_PATH


def commands(group=main, path=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield from commands(command, (*path, name)) if isinstance(command, click.Group) else [((*path, name), command)]


def parameters(function):
    """Positions count for those that can be given by position."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = "" if each.kind is each.KEYWORD_ONLY else f"{position}:"
        yield f"{place}{each.name}" + ("" if each.default is each.empty else f"={each.default!r}")


def python_api():
    for name in toolvet.__all__:
        thing = getattr(toolvet, name)
        yield f"python {name}"
        members = {member: getattr(thing, member) for member in vars(thing) if not member.startswith("_")}
        members |= {"__init__": thing.__init__} if name.endswith("Project") else {}
        for member, value in ({"__call__": thing} if inspect.isfunction(thing) else members).items():
            yield f"python {name}.{member}"
            yield from (
                f"python {name}.{member} {each}" for each in (parameters(value) if inspect.isfunction(value) else ())
            )
    yield from (f"python connect {keyword}" for keyword in ConnectOptions.__annotations__)
    yield from (f"pytest {name}" for name in vars(pytest_plugin) if name.startswith("toolvet_"))
    yield from (
        f"pytest {option}" for option in set(re.findall(r'"(--toolvet-\w+)"', inspect.getsource(pytest_plugin)))
    )


def surface():
    found = set(python_api())
    for path, command in commands():
        options = [
            word
            for each in command.params
            if isinstance(each, click.Option)
            for word in (*each.opts, *each.secondary_opts)
        ]
        found.update(" ".join(["command", *path, *option]) for option in [[], *([word] for word in options)])
    folder = ROOT / "src/toolvet/proxy/enforcement"
    control = (folder / "control.py").read_text() + (folder / "approver_routes.py").read_text()
    found |= {f"route GET {HEALTH_PATH}", f"route GET {METADATA_PATH}/{{server}}/mcp"}
    return found | {f"route {verb} {path}" for verb, path in re.findall(r'\("([A-Z]+)", "(/[^"]+)"', control)}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
