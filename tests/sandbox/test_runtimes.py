"""The sandbox finds the code that a command needs without any configuration."""

import functools
import http.server
import io
import json
import os
import re
import shlex
import sys
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import NODE, ROOT, TOOLVET, entry, scripted_server, toolvet, write_config
from tests.support.peers import COMMANDS

TOOL = "@tool(annotations={'readOnlyHint': True})\ndef echo(text):\n    return text\n"
PATH = os.pathsep.join(
    [str(Path(NODE).parent), str(ROOT / ".cache/uv/bin"), str(Path(sys.executable).parent), os.defpath]
)


def call_echo(folder, server, **env):
    write_config(folder, servers={"s": {"sandbox": {}} | server})
    return toolvet("call", "s", "echo", "--arg", "text=tea", cwd=folder, env={"PATH": PATH, **env})


@pytest.mark.parametrize("sdk", COMMANDS)
def test_a_server_on_each_sdk_runs_in_the_sandbox(tmp_path, sdk):
    assert call_echo(tmp_path, entry(COMMANDS[sdk])).out.strip().endswith("tea")


def test_an_http_server_in_the_sandbox_is_reachable(tmp_path):
    server = entry([*COMMANDS["typescript"], "http", "${port}"], url="http://127.0.0.1:${port}/mcp")
    assert call_echo(tmp_path, server).out.strip().endswith("tea")


@pytest.mark.parametrize(
    "command",
    [["python", "my code/main.py"], ["sh", "-c", "python sibling.py"], ["python", "-m", "sibling"], ["./link"]],
)
def test_relative_scripts_shells_modules_and_links_are_followed(tmp_path, command):
    (tmp_path / "my code").mkdir()
    scripted_server(tmp_path, TOOL, "sibling.py")
    scripted_server(tmp_path / "my code", TOOL, "helper.py")
    (main := tmp_path / "my code/main.py").write_text("#!/usr/bin/env python\nimport helper\n")
    main.chmod(0o755)
    (tmp_path / "link").symlink_to("my code/main.py")
    assert call_echo(tmp_path, entry(command)).out.strip() == "tea"


def test_a_missing_program_and_a_container_each_give_a_clear_error(tmp_path):
    assert 'there is no program "absent"' in call_echo(tmp_path, entry(["absent"])).err
    (tmp_path / "docker").symlink_to("/bin/true")
    assert "which is outside toolvet's sandbox" in call_echo(tmp_path, entry(["./docker", "exec", "container"])).err


@contextmanager
def registry(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def publish_for_npx(folder, url, source):
    manifest = {"name": "tea-server", "version": "1.0.0", "bin": {"tea-server": "main.py"}}
    with tarfile.open(folder / "tea.tgz", "w:gz") as archive:
        for name, text in {
            "package.json": json.dumps(manifest),
            "main.py": f"#!/usr/bin/env python3\n{source}",
        }.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/tea.tgz"}}}
    (folder / "tea-server").write_text(
        json.dumps({"name": "tea-server", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    )
    return {"npm_config_registry": url, "PYTHONPATH": ""}


def publish_for_uvx(folder, url, source):
    (folder / "tea-server").mkdir()
    with zipfile.ZipFile(folder / "tea-server/tea_server-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tea.py", source.removesuffix("serve()\n"))
        wheel.writestr("tea_server-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tea-server\nVersion: 1.0\n")
        wheel.writestr(
            "tea_server-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("tea_server-1.0.dist-info/entry_points.txt", "[console_scripts]\ntea-server = tea:serve\n")
        wheel.writestr("tea_server-1.0.dist-info/RECORD", "")
    return {"UV_DEFAULT_INDEX": url}


@pytest.mark.parametrize(("launcher", "publish"), [("npx", publish_for_npx), ("uvx", publish_for_uvx)])
def test_a_package_is_fetched_once_the_user_agrees_and_then_runs_offline(tmp_path, launcher, publish):
    (tmp_path / "index").mkdir()
    source, cache = (
        Path(scripted_server(tmp_path, TOOL)[-1]).read_text(),
        {"TOOLVET_CACHE_DIR": str(tmp_path / "cache")},
    )
    with registry(tmp_path / "index") as url:
        server = entry([launcher, "tea-server", sys.executable], env=publish(tmp_path / "index", url, source))
        refused = call_echo(tmp_path, server, **cache)
        assert refused.code == 2 and "--download" in refused.err
        agreed = call_echo(tmp_path, server | {"sandbox": {"download": True}}, **cache)
        assert agreed.out.strip() == "tea", agreed.err
    assert call_echo(tmp_path, server, **cache).out.strip() == "tea"

    env = {"PATH": PATH, **cache}
    toolvet("audit", cwd=tmp_path, env=env)
    assert toolvet("dossier", "approve", "s", "--yes", cwd=tmp_path, env=env).code == 0
    passed = [word for name in ("TOOLVET_CACHE_DIR", "TOOLVET_STATE_DIR") for word in ("--env", f"{name}=${{{name}}}")]
    confined = toolvet("call", "echo", "--arg", "text=tea", *passed, "--", *TOOLVET, "proxy", cwd=tmp_path, env=env)
    assert confined.out.strip() == "tea", confined.err


def test_lock_and_the_example_workflows_check_fetch_a_package_on_a_fresh_machine(tmp_path):
    def on_a_fresh_machine(*words):
        cache = tmp_path / f"cache-{len(list(tmp_path.glob('cache-*')))}"
        cache.mkdir()
        return toolvet(*words, cwd=tmp_path, env={"PATH": PATH, "TOOLVET_CACHE_DIR": str(cache)})

    [check] = re.findall(r"run: toolvet (.*)", (ROOT / "examples/github-actions.yml").read_text())
    (tmp_path / "index").mkdir()
    with registry(tmp_path / "index") as url:
        env = publish_for_npx(tmp_path / "index", url, Path(scripted_server(tmp_path, TOOL)[-1]).read_text())
        env["npm_config_cache"] = str(tmp_path / "npm")
        write_config(tmp_path, servers={"s": entry(["npx", "-y", "tea-server", sys.executable], env=env)})
        locked = on_a_fresh_machine("lock", "--explore", "--download")
        assert locked.code == 0, locked.out + locked.err
        refused = on_a_fresh_machine("check")
        assert refused.code and "--download" in refused.out + refused.err
        checked = on_a_fresh_machine(*shlex.split(check), "--json")
    assert checked.code == 0 and checked.results("contract.effects", state="no_finding_observed"), checked.out


def test_a_package_that_cannot_be_fetched_is_a_finding_on_its_server_alone(tmp_path):
    (tmp_path / "index").mkdir()
    with registry(tmp_path / "index") as url:
        gone = entry(["uvx", "no-such-server"], env={"UV_DEFAULT_INDEX": url})
        servers = {"gone": gone, "tea": entry(scripted_server(tmp_path, TOOL))}
        write_config(tmp_path, servers=servers)
        env = {"PATH": PATH, "TOOLVET_CACHE_DIR": str(tmp_path / "cache")}
        done = toolvet("audit", "--download", cwd=tmp_path, env=env)
    assert done.code and "the download failed" in done.out
    assert "tea" in toolvet("dossier", "list", cwd=tmp_path).out
