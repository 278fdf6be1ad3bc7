import shutil
import time
from itertools import chain
from pathlib import Path

import click

from toolvet.cli.options import config_option
from toolvet.cli.output import json_option, print_json
from toolvet.config import Config
from toolvet.config.loading import load_or_find
from toolvet.config.policy import Policy
from toolvet.core.errors import UsageError
from toolvet.core.text import count, one_line

_DAY_S = 86_400


@click.command()
@click.option(
    "--days", type=click.FloatRange(0), default=30, metavar="N", help="Keep what is newer than this. Default: 30."
)
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
@json_option
@config_option
def command(path: Path | None, days: float, dry_run: bool, as_json: bool) -> None:
    """Delete old finished tasks, dossiers, runs and rotated traces.

    Whatever its age, this keeps what is in use, each server's newest and approved dossiers, the newest run, runs that
    were reviewed or rated, and tasks that wait for a person.

    \b
    Examples:
      toolvet prune --dry-run
      toolvet prune --days 7
    """
    from toolvet.proxy.policy import PolicyState
    from toolvet.proxy.policy.state.pruning import delete_finished_tasks, find_finished_tasks

    if days != days:  # click's range check lets NaN through.
        raise UsageError("--days takes a number that is not negative.")
    config = load_or_find(path, may_be_empty=True)
    before, idle_s = time.time() - days * _DAY_S, (config.policy or Policy()).task_idle_s
    with PolicyState.of(config) as state:
        tasks = (find_finished_tasks if dry_run else delete_finished_tasks)(state, before, idle_s)
        paths = _find_old_files(config, before, {approval.dossier for approval in state.dossier_approvals.all()})
    for old in () if dry_run else chain(*paths.values()):
        _delete(old)
    names = {"task": [task.id for task in tasks]} | {kind: [old.name for old in paths[kind]] for kind in paths}
    if as_json:
        print_json({"dry_run": dry_run} | {f"{kind}s": found for kind, found in names.items()})
        return
    for kind, found in names.items() if dry_run else ():
        for name in found:
            click.echo(f"{kind} {one_line(name)}")
    summary = ", ".join(count(len(found), kind) for kind, found in names.items() if found)
    verb = "Would delete" if dry_run else "Deleted"
    click.echo(f"{verb} {summary}." if summary else f"Nothing that is older than {days:g} days can be deleted.")


def _find_old_files(config: Config, before: float, approved: set[str]) -> dict[str, list[Path]]:
    from toolvet.audit.dossier import DossierStore
    from toolvet.core.trace.file import find_old_archives
    from toolvet.scenario.store import find_old_runs

    return {
        "dossier": DossierStore(config.data_folder).find_superseded(before, keep=approved),
        "run": find_old_runs(config, before),
        "trace": list(find_old_archives(config.data_folder / "traces", before)),
    }


def _delete(path: Path) -> None:
    """Delete a file or a folder. Of a link, only the link is deleted."""
    try:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise UsageError(f"cannot delete {path}: {error.strerror}") from None
