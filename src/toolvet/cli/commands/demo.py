from pathlib import Path
from tempfile import TemporaryDirectory

import click

from toolvet.core.errors import UsageError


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
    from toolvet.demo.project import DemoProject
    from toolvet.demo.steps import run_demo

    if keep and keep.exists() and any(keep.iterdir()):
        raise UsageError(f"{keep} is not empty. Name a new folder.")
    with TemporaryDirectory(prefix="toolvet-demo-") as temp_folder:
        stage = DemoProject((keep or Path(temp_folder)).resolve())
        run_demo(stage)
    kept_message = f"The project is in {stage.folder}, and its approvals need TOOLVET_STATE_DIR={stage.state_folder}."
    stage.print_step(
        "Next", kept_message if keep else "In a project of your own: toolvet init, toolvet audit, toolvet lock."
    )
