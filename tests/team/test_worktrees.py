"""A user's own approval holds in their worktrees, and in no folder that only claims to be one."""

import pytest
from msgspec import structs

from tests.team.people import git
from toolvet import Project
from toolvet.proxy.policy.state.dossier_approvals import DossierApprovals


@pytest.fixture
def main(auditor):
    auditor.run("dossier", "approve", "s", "--yes")
    git(auditor.project, "init", "-q")
    git(auditor.project, "add", "toolvet.yaml", "server.py", "data")
    git(auditor.project, "commit", "-m", "Add the server")
    return auditor


def add_worktree(main, folder):
    git(main.project, "worktree", "add", "--detach", folder)
    return main.at(folder)


def test_the_server_works_on_the_worktrees_files_until_any_checkout_revokes(main, tmp_path):
    linked = add_worktree(main, main.project / ".claude/worktrees/task")
    (linked.project / "data/note").write_text("coffee")
    with linked.logged_in(), Project("toolvet.yaml").connect("s", policy=True, sandbox=False) as server:
        assert server.call("read").text == "coffee"
        assert "toolvet refused" in server.call("read", path=str(main.project / "data/note")).text
        add_worktree(main, tmp_path / "other").run("dossier", "revoke", "s")
        assert "was revoked" in server.call("read").text
    assert main.status.startswith(f"revoked by {main.home.name} at")
    main.run("dossier", "approve", "s", "--yes")
    assert linked.status.startswith("approved") and main.at(tmp_path / "other").status.startswith("approved")


def test_an_approval_that_was_made_in_a_worktree_holds_in_the_others(main, tmp_path):
    first, second = (add_worktree(main, tmp_path / name) for name in ("first", "second"))
    main.run("dossier", "revoke", "s")
    (first.project / ".toolvet").symlink_to(main.project / ".toolvet")
    first.run("dossier", "approve", "s", "--yes")
    for checkout in first, second, main:
        assert not checkout.approval.revoked and checkout.approval.needs.workspace == str(checkout.project)
    main.run("dossier", "revoke", "s")
    assert first.approval.revoked and second.approval.revoked
    main.run("dossier", "approve", "s", "--yes")
    assert first.approval.approved == main.approval.approved


def test_a_folder_that_only_claims_to_be_a_worktree_gains_nothing(main, tmp_path):
    linked = add_worktree(main, tmp_path / "real")
    (claimant := main.at(tmp_path / "claimant")).pull(main)
    pointer, record = claimant.project / ".git", claimant.project / "own/worktrees/claimant"
    record.mkdir(parents=True)
    (record / "gitdir").write_text(f"{pointer}\n")
    (record / "commondir").write_text(f"{main.project}/.git\n")
    assert linked.approval
    for target in main.project / ".git/worktrees/real", main.project / ".git", record, "\0":
        pointer.write_text(f"gitdir: {target}\n")
        assert claimant.approval is None
    for target in linked.project / ".git", main.project / ".git":
        pointer.unlink()
        pointer.symlink_to(target)
        assert claimant.approval is None
    git(tmp_path, "clone", main.project, "clone")
    assert main.at(tmp_path / "clone").approval is None


def test_an_approval_of_the_first_release_holds_in_a_worktree(main, tmp_path):
    """That release recorded neither the checkout nor the time of a revocation."""
    linked, approval = add_worktree(main, tmp_path / "linked"), structs.replace(main.approval, checkout=None)
    with main.state() as (_, state):
        DossierApprovals(state.storage).put(approval)
        assert linked.approval.needs.workspace == str(linked.project) and not linked.approval.revoked
        DossierApprovals(state.storage).put(structs.replace(approval, revoked=True))
        assert linked.approval.revoked
