from pathlib import Path
from tempfile import TemporaryDirectory

import click

from toolvet.errors import UsageError


@click.command()
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Work in this folder, and keep it afterwards.",
)
def command(keep: Path | None) -> None:
    """Show each step of toolvet on a bundled example, offline, in a temporary folder.

    \b
    Examples:
      toolvet demo
      toolvet demo --keep playground
    """
    from toolvet.demo.stage import Stage
    from toolvet.demo.tour import tour

    if keep and keep.exists() and any(keep.iterdir()):
        raise UsageError(f"{keep} is not empty. Name a new folder.")
    with TemporaryDirectory(prefix="toolvet-demo-") as scratch:
        stage = Stage((keep or Path(scratch)).resolve())
        tour(stage)
    kept = f"The project is in {stage.folder}, and its approvals need TOOLVET_STATE_DIR={stage.state}."
    stage.tell("Next", kept if keep else "In a project of your own: toolvet init, toolvet audit, toolvet lock.")
