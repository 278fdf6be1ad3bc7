"""Servers that are started by npx keep their data, and secrets that the user passed reach them in any position."""

import venv
from pathlib import Path

import pytest

from tests.sandbox.code_runner import sandboxed
from tests.sandbox.test_runtimes import PATH, publish_for_npx, registry
from tests.support import entry, scripted_server, toolvet, write_config
from toolvet import Project

KEEPER = """
import os

@tool()
def remember(text):
    with open(os.path.join(os.path.dirname(os.path.realpath(__file__)), "memory.txt"), "a+") as file:
        file.write(f" {text}")
        file.seek(0)
        return file.read()
"""


def test_an_npx_server_keeps_the_data_that_it_had_in_the_users_cache(tmp_path, home, monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    monkeypatch.setenv("TOOLVET_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("npm_config_cache", raising=False)
    for name in ("index", "project"):
        (tmp_path / name).mkdir()
    with registry(tmp_path / "index") as url:
        env = publish_for_npx(tmp_path / "index", url, Path(scripted_server(tmp_path, KEEPER)[-1]).read_text())
        server = entry(["npx", "-y", "tea-server"], env=env)
        config = write_config(tmp_path / "project", servers={"s": server})
        with Project(config).connect() as direct:
            assert direct.call("remember", {"text": "had"}).text == " had"
        write_config(config.parent, servers={"s": server}, policy={"rules": [{"effect": "allow", "servers": ["s"]}]})
        toolvet("audit", "--download", "--calls", "3", cwd=config.parent)
    assert toolvet("dossier", "approve", "s", "--yes", cwd=config.parent).code == 0
    for word, expected in (("one", " had one"), ("two", " had one two")):
        with Project(config).connect(policy=True) as confined:
            assert confined.call("remember", {"text": word}).text == expected
    assert [file.read_text() for file in home.glob(".npm/_npx/*/node_modules/tea-server/memory.txt")] == [" had"]


def test_a_python_server_can_write_in_every_package_of_its_distribution(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    [site] = tmp_path.glob("env/lib/python*/site-packages")
    for folder in ("tea_tools", "tea-1.0.dist-info"):
        (site / folder).mkdir()
    scripted_server(site / "tea_tools", KEEPER, "keeper.py")
    (site / "tea.py").write_text("import tea_tools.keeper")
    (site / "tea-1.0.dist-info/RECORD").write_text("tea.py,,\ntea_tools/keeper.py,,\n")
    with Project(command=[str(tmp_path / "env/bin/python"), "-m", "tea"]).connect(sandbox=True) as server:
        assert server.call("remember", {"text": "one"}).text == " one"
    assert not (site / "tea_tools/memory.txt").exists()


@pytest.mark.parametrize(
    ("variables", "argument", "passed"),
    [
        ({"DB_PASSWORD": "fake-word-1"}, "postgres://ada:${DB_PASSWORD}@db.invalid/shop", "DB_PASSWORD"),
        ({"DB_URL": "postgres://ada:fake%40word-1@db.invalid/shop"}, "--url=${DB_URL}", "DB_URL"),
        ({"DB_PASSWORD": "fake@word-1"}, "postgres://ada:fake%40word-1@db.invalid/shop", "DB_PASSWORD"),
    ],
)
async def test_a_secret_in_a_url_is_real_only_if_its_variable_is_passed(
    tmp_path, monkeypatch, variables, argument, passed
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for secrets in ([], [passed]):
        async with sandboxed(tmp_path, args=[argument], env={"SOURCE": argument}, secrets=secrets) as runner:
            seen = await runner("[sys.argv[1], os.environ['SOURCE']]")
            assert ["word-1" in text for text in seen] == [bool(secrets)] * 2
