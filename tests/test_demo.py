import os

from tests.support import toolvet


def test_the_demo_shows_every_step_and_leaves_no_files(tmp_path, state_folder):
    ran = toolvet("demo", cwd=tmp_path)
    assert ran.code == 0, ran.err
    for shown in (
        "Declared read-only, but it created",
        "Declared read-only, but it sent DELETE /v1/drafts/{draft_id}",
        "its code is not what was approved: server.py was changed.",
        "toolvet refused the operation DELETE /v1/issues/42",
        "Tool blocked by toolvet policy",
        'renamed to "items"',
        "never-repeats",
    ):
        assert shown in ran.out
    assert not [*tmp_path.iterdir(), *(state_folder / "policy").glob("*")]


def test_with_no_sandbox_it_shows_the_rest_and_says_what_is_missing(tmp_path):
    ran = toolvet("demo", cwd=tmp_path, env={"PATH": os.devnull})
    assert ran.code == 3 and "never-repeats" in ran.out and "bubblewrap" in ran.err


def test_the_tutorial_project_overwrites_nothing(tmp_path):
    (tmp_path / ".mcp.json").write_text("mine")
    ran = toolvet("demo", "--tutorial", tmp_path)
    assert ran.code == 2 and "is not empty" in ran.err
    assert (tmp_path / ".mcp.json").read_text() == "mine"
