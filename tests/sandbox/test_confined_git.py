"""A confined server commits what the user would have committed, and the user's hooks still decide."""

import shutil
import subprocess
import sys

import pytest

from tests.sandbox.code_runner import confined
from toolvet.servers.sandbox.confined.endpoint import add_refusals
from toolvet.servers.sandbox.confined.refusal import Refusal

GIT = shutil.which("git")
COMMIT = (
    "subprocess.run(['git', 'add', '.']).returncode or "
    "subprocess.run(['git', 'commit', '-qm', 'by the server'], stdout=2).returncode"
)


@pytest.fixture
def work(tmp_path, home):
    (home / ".gitconfig").write_text(
        '[user]\nname = "Zoë O\'Neil #1"\nemail = zoe@example.test\n[credential]\nhelper = "!echo fake-password"\n'
    )
    (folder := tmp_path / "work").mkdir()
    git(folder, "init", "-q")
    git(folder, "commit", "-qm", "first", "--allow-empty")
    return folder


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def write_script(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)


async def test_tracked_files_are_committed_as_they_are_by_the_user_who_owns_them(tmp_path, work, home):
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text("*.swp\n.env\ncredentials\n")
    (work / ".aws").mkdir()
    tracked = (".mcp.json", ".npmrc", "toolvet.yaml", ".aws/config")
    for name in (*tracked, ".env", ".aws/credentials", "notes.swp"):
        (work / name).write_text("old")
    git(work, "add", *tracked)
    for name in tracked:
        (work / name).write_text(f"text of {name}")
    async with confined(tmp_path, programs=[GIT]) as runner:
        assert await runner(COMMIT) == 0
        assert runner.refused == []
        assert [await runner(f"open('{name}', 'a')") for name in tracked] == ["EROFS"] * 4
        assert [await runner(f"open('{name}')") for name in (".env", ".aws/credentials")] == ["EACCES"] * 2
        assert "password" not in await runner("open(os.path.expanduser('~/.gitconfig')).read()")
    assert git(work, "ls-files").split() == sorted([*tracked, "notes.txt"])
    assert [git(work, "show", f"HEAD:{name}") for name in tracked] == [f"text of {name}" for name in tracked]
    assert git(work, "log", "-1", "--format=%an <%ae>, %cn") == "Zoë O'Neil #1 <zoe@example.test>, Zoë O'Neil #1"


async def test_an_untracked_secret_is_never_committed_empty(tmp_path, work):
    (work / ".env").write_text("KEY=fake")
    (work / ".ssh").mkdir()
    async with confined(tmp_path, programs=[GIT]) as runner:
        assert await runner(COMMIT) != 0
        assert Refusal("hidden", str(work / ".env")) in runner.refused
        assert await runner("os.listdir('.ssh')") == "EACCES"
    assert git(work, "ls-files") == ""


async def test_a_secret_is_shown_only_once_the_user_and_not_the_server_has_added_it_to_git(tmp_path, work):
    (work / ".env").write_text("KEY=fake")
    forge = "git update-index --add --cacheinfo 100644,$(git hash-object -w notes.txt),.env"
    async with confined(tmp_path, programs=[GIT, "/bin/sh"]) as runner:
        assert await runner(f"os.system('{forge}')") == 0
    async with confined(tmp_path) as runner:
        assert await runner("open('.env').read()") == "EACCES"
        git(work, "add", "notes.txt")
        assert runner.launcher.find_unprotected() is None
        git(work, "add", ".env")
        assert runner.launcher.find_unprotected() == work / ".env"
    async with confined(tmp_path) as runner:
        assert await runner("open('.env').read()") == "KEY=fake"


async def test_looking_at_a_repository_runs_nothing_that_it_configures(tmp_path, work):
    (work / ".env").write_text("KEY=fake")
    git(work, "add", ".env")
    git(work, "config", "core.fsmonitor", f"touch {tmp_path}/ran; false")
    async with confined(tmp_path) as runner:
        assert await runner("os.rename('.git', 'old')") == "EBUSY"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("place", ["default", "tracked", "global", "linked"])
async def test_a_hook_has_the_systems_programs_and_the_server_has_not(tmp_path, work, home, place):
    hook = {"tracked": work / "hooks", "global": home / "hooks", "linked": work / "scripts"}.get(
        place, work / ".git/hooks"
    )
    write_script(hook / "pre-commit", "git diff --cached -- notes.txt | grep -q SECRET && exit 1; exit 0")
    if place == "linked":
        (work / ".git/hooks/pre-commit").symlink_to("../../scripts/pre-commit")
    elif place != "default":
        git(
            work,
            "config",
            *(["--global", "core.hooksPath", "~/hooks"] if place == "global" else ["core.hooksPath", "hooks"]),
        )
    async with confined(tmp_path, programs=[GIT]) as runner:
        assert await runner(COMMIT) == 0
        await runner("open('notes.txt', 'w').write('SECRET')")
        assert await runner(COMMIT) == 1
        assert runner.refused == []
        assert await runner(f"open('{hook}/pre-commit', 'w')") == "EROFS"
        assert await runner("subprocess.run(['grep', 'x', 'notes.txt'])") == "ENOENT"
        assert runner.refused[1][:2] == ("program", "/usr/bin/grep")
        write_script(work / "script", ">ran")
        assert await runner("subprocess.run(['./script']).returncode") == -9
    assert git(work, "rev-list", "--count", "HEAD") == "2" and not (work / "ran").exists()


@pytest.mark.parametrize(
    ("check", "kind", "subject"),
    [
        ("scanner && exit 1", "program", "home/bin/scanner"),
        ("command -v scanner >/dev/null && exit 1", "program", "home/bin/scanner"),
        ('[ -f "$HOME/patterns" ] && exit 1', "read", "home/patterns"),
        ("grep -qf ~/patterns notes.txt 2>/dev/null && exit 1", "read", "home/patterns"),
        ("(cat .env | grep -q KEY) 2>/dev/null && exit 1", "hidden", "work/.env"),
        ("bash -c 'exec 3<>/dev/tcp/scan.invalid/443 && read x <&3' && exit 1", "connection", "scan.invalid:443"),
    ],
)
async def test_a_hook_that_is_refused_anything_never_passes(tmp_path, work, home, monkeypatch, check, kind, subject):
    write_script(home / "bin/scanner", "exit 0")
    monkeypatch.setenv("PATH", f"/usr/bin:/bin:{home}/bin")
    (home / "patterns").write_text("tea")
    (work / ".env").write_text("KEY=fake")
    (work / ".gitignore").write_text(".env")
    write_script(hook := work / ".git/hooks/pre-commit", f"{check}\nexit 0")
    async with confined(tmp_path, programs=[GIT]) as runner:
        assert await runner(COMMIT) != 0
        assert runner.refused == [
            Refusal(kind, subject if kind == "connection" else str(tmp_path / subject), str(hook))
        ]
    assert git(work, "rev-list", "--count", "HEAD") == "1"


@pytest.mark.parametrize("how", ["link", "folder link", "setting"])
async def test_a_hook_outside_the_sandbox_is_not_skipped_and_works_once_it_is_granted(tmp_path, work, home, how):
    write_script(hook := home / "shared/pre-commit", "grep -q tea ~/shared/patterns")
    (home / "shared/patterns").write_text("tea")
    if how == "link":
        (work / ".git/hooks/pre-commit").symlink_to(hook)
    elif how == "folder link":
        shutil.rmtree(work / ".git/hooks")
        (work / ".git/hooks").symlink_to(hook.parent)
    else:
        git(work, "config", "core.hooksPath", str(hook.parent))
    async with confined(tmp_path, programs=[GIT]) as runner:
        assert await runner(COMMIT) != 0
        assert [refusal.subject for refusal in runner.refused] == [str(hook)]
    async with confined(tmp_path, programs=[GIT], read=[hook.parent]) as runner:
        assert await runner(COMMIT) == 0


@pytest.mark.parametrize(
    "script",
    [
        "#!/usr/bin/env bash\nset -eu\nt=$(mktemp); git diff --cached --name-only | sort | xargs wc >$t; date; id",
        "#!/usr/bin/env perl\nuse POSIX; print `git diff --cached` =~ /SECRET/ ? exit 1 : scalar localtime;",
        f"#!{sys.executable}\nimport ssl, subprocess, tempfile\ntempfile.mkdtemp(); subprocess.run(['git', 'status'])",
        "git diff --cached --check && find . -name '*.txt' | while read f; do awk 1 $f | sed 1q; done; ls -l",
    ],
    ids=["bash", "perl", "python", "no first line"],
)
async def test_an_ordinary_hook_is_refused_nothing(tmp_path, work, script):
    (hook := work / ".git/hooks/pre-commit").write_text(f"{script}\n")
    hook.chmod(0o755)
    async with confined(tmp_path, programs=[GIT]) as runner:
        assert (await runner(COMMIT), runner.refused) == (0, [])


async def test_a_hook_that_is_installed_while_the_server_runs_is_noticed(tmp_path, work):
    async with confined(tmp_path, programs=[GIT]) as runner:
        (hook := work / ".git/hooks/pre-commit").write_text("#!/bin/sh\n")
        assert runner.launcher.find_unprotected() is None
        hook.chmod(0o755)
        assert runner.launcher.find_unprotected() == hook


@pytest.mark.parametrize("name", [".npmrc", ".vscode/settings.json"])
@pytest.mark.parametrize("start", ["HEAD~", "HEAD~2"], ids=["replaced", "removed"])
async def test_a_checkout_that_leaves_a_protected_file_behind_fails_the_call(tmp_path, work, name, start):
    (file := work / name).parent.mkdir(exist_ok=True)
    for text in ("theirs", "ours"):
        file.write_text(text)
        git(work, "add", name)
        git(work, "commit", "-qm", text)
    git(work, "branch", "other", start)
    code = "subprocess.run(['git', 'checkout', '-q', 'other']).returncode"
    async with confined(tmp_path, programs=[GIT]) as runner:
        reply = add_refusals((await runner.session.call_tool("run", {"code": code})).message, runner.refused)
    assert git(work, "branch", "--show-current") == "other" and file.read_text() == "ours"
    assert reply.failed and f"refused to let git update {file}" in reply.text


@pytest.mark.parametrize("given", ["main", "main/.git", "bare.git"])
async def test_in_a_linked_worktree_the_hook_decides_and_cannot_be_changed(tmp_path, work, given):
    is_bare = given == "bare.git"
    git(tmp_path, "clone", "-q", *["--bare"] * is_bare, "work", "bare.git" if is_bare else "main")
    shutil.rmtree(work)
    git(git_folder := tmp_path / ("bare.git" if is_bare else "main/.git"), "worktree", "add", "-q", str(work))
    write_script(git_folder / "hooks/pre-commit", "git diff --cached | grep -q SECRET && exit 1; exit 0")
    async with confined(tmp_path, programs=[GIT], write=[tmp_path / given]) as runner:
        assert await runner(COMMIT) == 0
        await runner("open('notes.txt', 'w').write('SECRET')")
        assert (await runner(COMMIT), runner.refused) == (1, [])
        for name in ("hooks/pre-commit", "config"):
            assert await runner(f"open('{git_folder / name}', 'a')") == "EROFS"
    assert git(work, "rev-list", "--count", "HEAD") == "2"


async def test_only_paths_that_the_server_cannot_see_are_offered_as_the_cause_of_a_failure(tmp_path, work):
    (other := tmp_path / "other").mkdir()
    arguments = {"n": 1, "paths": [str(other), str(work), str(tmp_path / "absent"), "/\0", "/" + "x" * 9000]}
    async with confined(tmp_path) as runner:
        assert runner.launcher.refuse_unseen_paths(arguments) == runner.refused
        assert [refusal[:2] for refusal in runner.refused] == [("argument", str(other))]


@pytest.mark.parametrize(("program", "is_reported"), [("npm exec thing", False), ("npm", False), ("node", True)])
async def test_only_a_launcher_looks_for_its_settings_unreported(tmp_path, work, home, program, is_reported):
    (home / ".npmrc").write_text("fund=false")
    code = f"subprocess.run([{program!r}, os.path.expanduser('~/.npmrc')], executable='/bin/cat').returncode"
    async with confined(tmp_path, programs=["/bin/cat"]) as runner:
        assert await runner(code) == 1
        assert [refusal.subject for refusal in runner.refused] == [str(home / ".npmrc")] * is_reported


async def test_a_user_who_signs_commits_never_gets_an_unsigned_one(tmp_path, work):
    git(work, "config", "--global", "commit.gpgsign", "true")
    async with confined(tmp_path, programs=[GIT]) as runner:
        assert await runner(COMMIT) != 0
    assert git(work, "rev-list", "--count", "HEAD") == "1"
