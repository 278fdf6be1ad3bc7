"""The command `toolvet trace replay`."""

import sys
from pathlib import Path

import click
from msgspec import structs

from toolvet.cli.common import print_table
from toolvet.cli.options import config_option
from toolvet.cli.output import json_option, print_json
from toolvet.config import load_if_present
from toolvet.core.text import count, one_line


@click.command("replay")
@click.argument("file", type=Path)
@config_option
@click.option("--recorded", is_flag=True, help="Decide under the policy that the trace was recorded with.")
@json_option
def command(file: Path, path: Path | None, recorded: bool, as_json: bool) -> None:
    """Apply a policy to a trace's calls, and show the decisions that differ.

    The exit code is 1 if any decision differs. No server is started.

    \b
    Examples:
      toolvet trace replay week.jsonl -c stricter.yaml
      toolvet trace replay week.jsonl --recorded
    """
    from toolvet.proxy.policy.replay import recorded_policy, replay
    from toolvet.report.policy_text import compact_json

    config = load_if_present(path)
    if recorded or (config.policy is None and path is None):
        config = structs.replace(config, policy=recorded_policy(file))
    calls, differences = 0, []
    for each in replay(file, config):
        calls += 1
        differences += [each] * each.differs
    if as_json:
        print_json({"format": 1, "calls": calls, "differences": differences})
    else:
        rows = [
            (
                each.seq,
                one_line(f"{each.server}/{each.name} {compact_json(each.arguments)}", 80),
                each.recorded.effect,
                each.replayed.effect,
                each.replayed.rule,
                each.replayed.reason,
            )
            for each in differences
        ]
        print_table(["event", "call", "then", "now", "rule", "because"], rows, "No decision differs.")
        click.echo(f"{count(calls, 'call')} decided again, {len(differences):,} differently.")
    sys.exit(int(bool(differences)))
