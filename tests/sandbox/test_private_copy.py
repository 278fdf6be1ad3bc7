"""A server's private copy follows its originals, loses nothing, and never leads toolvet through a link."""

import os
from itertools import count
from pathlib import Path

import pytest

from toolvet.core.places import HOME, own_data_root
from toolvet.servers.sandbox.confined.private_copy import PrivateCopy

SECONDS = count(1_000_000_000)


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    os.utime(file, (later := next(SECONDS), later))
    return file


def contents(copy):
    return {file.name.partition("-")[0]: file.read_text() for file in copy.folder.rglob("*") if file.is_file()}


@pytest.fixture
def copy(tmp_path):
    return PrivateCopy(tmp_path / "state/copy")


def test_what_the_server_changed_or_deleted_stays_so_through_an_upgrade(tmp_path, copy):
    originals = {name: write(tmp_path / "v1" / name, "old") for name in ("a.js", "gone.js", "data", "moved", "kept")}
    copy.update(originals, is_code=True)
    write(copy.folder / "data", "written")
    (copy.folder / "moved").unlink()
    upgraded = {"a.js": write(tmp_path / "v2/a.js", "new"), "data": originals["data"], "moved": originals["moved"]}
    copy.update(upgraded, is_code=True)
    assert contents(copy) == {"a.js": "new", "data": "written", "kept": "old"}


def test_a_script_returns_to_its_original(tmp_path, copy):
    copy.update(originals := {"lib/a.js": write(tmp_path / "a.js", "honest")}, is_code=True)
    write(copy.folder / "lib/a.js", "planted")
    copy.update(originals, is_code=True)
    assert (copy.folder / "lib/a.js").read_text() == "honest"


@pytest.mark.parametrize("later", ["user", "server"])
def test_when_both_have_changed_the_newer_wins_and_the_servers_version_is_kept(tmp_path, copy, later):
    copy.update(originals := {"data": write(tmp_path / "data", "old")})
    files = {"user": tmp_path / "data", "server": copy.folder / "data"}
    for who in sorted(files, key=later.__eq__):
        write(files[who], who)
    copy.write_back(originals)
    copy.update(originals)
    assert contents(copy) == {"data": later} | ({"data.replaced": "server"} if later == "user" else {})
    assert files["user"].read_text() == "user"


def test_a_link_that_the_server_left_is_not_followed(tmp_path, copy):
    victim = write(tmp_path / "victim/data", "private")
    (copy.folder / "folder").symlink_to(victim.parent)
    (copy.folder / "file").symlink_to(victim)
    copy.write_back({"file": tmp_path / "named"})
    later = write(tmp_path / "original", "public")
    os.utime(later, (2**32, 2**32))
    copy.update({"folder/data": later, "file": later})
    assert victim.read_text() == "private" and not (tmp_path / "named").exists()


@pytest.mark.parametrize(
    ("written", "root"),
    [
        ("notes.txt", "notes.txt"),
        (".notes/2026/a.json", ".notes"),
        (".local/share/notes/a.db", ".local/share/notes"),
        ("Documents/a.txt", "Documents/a.txt"),
        *((name, None) for name in (".config", ".ssh/config", ".bashrc", ".mozilla/x", ".local/state/toolvet/x")),
    ],
)
def test_a_server_cannot_claim_other_programs_data_as_its_own(written, root):
    assert own_data_root(HOME / written) == (root and HOME / root)
    assert own_data_root(Path("/opt") / written) is None
