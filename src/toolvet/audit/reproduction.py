"""Write the command that reproduces a finding."""

import json
from collections.abc import Sequence

from toolvet.audit.execution import ServerRunner
from toolvet.audit.options import AuditOptions
from toolvet.audit.script import ScriptCall, make_portable
from toolvet.config import Config
from toolvet.config.reproduce import command_line


def reproduce_command(config: Config, runner: ServerRunner, options: AuditOptions, script: Sequence[ScriptCall]) -> str:
    """Return the `toolvet audit` command line that makes these calls again."""
    variables = config.variables(runner.template.workspace if runner.template else None)
    argv = ["audit", *([runner.target.name] if config.path else []), *options.flags()]
    if script and runner.settings.hosts and not options.live_writes:
        argv.append("--no-live-writes")  # These calls may be the explorer's, although --call makes them the user's.
    for tool, arguments in script:
        argv += ["--call", tool, json.dumps(make_portable(arguments, variables), ensure_ascii=False)]
    return command_line(config, *argv)
