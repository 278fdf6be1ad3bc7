import shlex

import pytest

from toolvet.config import resolve, single_server_config
from toolvet.core.package_runners import parse_runner_command
from toolvet.core.process import Command
from toolvet.servers.sandbox.launch_plan import LaunchPlan
from toolvet.servers.sandbox.launchers import find_request


@pytest.mark.parametrize(
    "line",
    [
        "npx -y -- pkg --port 1",
        "/usr/bin/npx --loglevel error --prefix /x --cache /y pkg",
        "npx --force --legacy-peer-deps --ignore-scripts --registry=https://r.example pkg -p 1",
        "npx --unknown-switch -y -p pkg program",
        "npm exec --package=pkg -- program",
        "uvx --env-file .env --with-requirements r.txt -c c.txt -i https://i.example pkg",
        "uvx --python-preference system -qU -p3.12 -P other --no-binary-package other --no-progress pkg",
        "uvx --system-certs --from pkg program",
        "docker run -it --rm -v /a:/b -p 80:80 -eA=b --env=B pkg serve",
    ],
)
def test_the_value_of_an_option_is_never_taken_for_the_package(line):
    command = parse_runner_command(shlex.split(line))
    assert command.package == "pkg"
    assert command.argv == [word for word in shlex.split(line) if word != "--"]


@pytest.mark.parametrize(
    ("line", "earlier"),
    [
        ("npx -y --loglevel error -- pkg x", "npx -y --loglevel error --package pkg -c true"),
        ("npx -p pkg -c 'program x'", "npx -p pkg -c true"),
        ("uvx -c c.txt pkg x", "uvx -c c.txt --from pkg python -c ''"),
    ],
)
def test_a_download_keeps_the_identity_that_earlier_releases_gave_it(line, earlier, tmp_path):
    request = find_request(Command(shlex.split(line), {}, tmp_path))
    assert request.identity == shlex.split(earlier.replace("c.txt", str(tmp_path / "c.txt")))[1:]


def test_a_sandboxed_runner_uses_the_sandboxs_cache_and_finds_its_files(tmp_path):
    (uvx := tmp_path / "uvx").write_text("#!/bin/sh\n")
    uvx.chmod(0o755)
    (needs := tmp_path / "needs.txt").touch()
    words = shlex.split("--cache-dir /c --refresh --with-requirements=needs.txt pkg --refresh")
    plan = LaunchPlan(Command([str(uvx), *words], {}, tmp_path), tmp_path)
    assert (plan.argv, plan.request.local_paths) == (["pkg", "--refresh"], [needs])
    assert plan.request.identity[:3] == ["--with-requirements", str(needs), "--from"]


def test_the_dotenv_file_of_uvx_gives_variables_and_secrets_and_stays_outside(tmp_path):
    (uvx := tmp_path / "uvx").write_text("#!/bin/sh\n")
    uvx.chmod(0o755)
    (tmp_path / ".env").write_text("API_KEY=fake-key-123\nREGION=file\n")
    config = single_server_config([str(uvx), "--env-file", ".env", "pkg"], cwd=str(tmp_path), env={"REGION": "eu"})
    target = resolve(config, "server")
    plan = LaunchPlan(target.command, tmp_path)
    assert (plan.argv, plan.env) == (["pkg"], {"API_KEY": "fake-key-123", "REGION": "eu"})
    assert "fake-key-123" in target.secrets
