from pathlib import Path
from tempfile import TemporaryDirectory

import click

from toolvet.core.errors import UsageError

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.option("--keep", type=_FOLDER, metavar="FOLDER", help="Work in this folder, and keep it afterwards.")
@click.option("--tutorial", type=_FOLDER, metavar="FOLDER", help="Only write the tutorial's project into this folder.")
def command(keep: Path | None, tutorial: Path | None) -> None:
    """Show each step of toolvet on a bundled example, offline, in a temporary folder.

    \b
    Examples:
      toolvet demo
      toolvet demo --keep playground
      toolvet demo --tutorial shop
    """
    if keep and tutorial:
        raise UsageError("--keep runs the demo, and --tutorial does not. Give only one of them.")
    if (folder := keep or tutorial) and folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty. Name a new folder.")
    if tutorial:
        _write_tutorial(tutorial)
    else:
        _run(keep)


def _write_tutorial(folder: Path) -> None:
    from toolvet.demo.tutorial import write_tutorial_project

    write_tutorial_project(folder)
    click.echo(f"Wrote .mcp.json, server.py and data/ into {folder}.")


def _run(keep: Path | None) -> None:
    from toolvet.demo.project import DemoProject
    from toolvet.demo.steps import run_demo

    with TemporaryDirectory(prefix="toolvet-demo-") as temp_folder:
        demo = DemoProject((keep or Path(temp_folder)).resolve())
        run_demo(demo)
    kept_message = f"The project is in {demo.folder}, and its approvals need TOOLVET_STATE_DIR={demo.state_folder}."
    demo.print_step(
        "Next", kept_message if keep else "In a project of your own: toolvet init, toolvet audit, toolvet lock."
    )
