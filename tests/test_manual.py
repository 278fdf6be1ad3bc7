"""The manual's examples are run, or at least read by the real parsers."""

import re
import shlex
import subprocess
import sys

import click
import pytest

import toolvet
from tests.support import CASES_SERVER, ROOT, entry, write_config
from tests.support.surface import commands
from toolvet import config
from toolvet.cli import main
from toolvet.proxy.faults.catalogue import kind_names
from toolvet.servers.replay.overrides import read_overrides

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    found = [block for page in PAGES for block in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())]
    assert found
    return found


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text[11:40])
def test_each_yaml_example_loads(tmp_path, text):
    (path := tmp_path / "toolvet.yaml").write_text(text)
    assert read_overrides(path).replies if text.startswith("ignore:") else config.load(path)


def test_each_command_line_in_the_manual_and_in_the_help_parses():
    known = dict(commands())
    helps = [
        command.help
        for command in (*known.values(), *(main.get_command(None, name) for name in main.list_commands(None)))
    ]
    lines = [line for text in (*blocks("sh"), *helps) for line in re.findall(r"(?m)^ *toolvet (.*)", text)]
    assert len(lines) > 100
    for line in lines:
        words = shlex.split(re.sub(r"<\(.*?\)", "file", line).partition(" && ")[0], comments=True)
        path = next(path for path in known if tuple(words[: len(path)]) == path)
        own = words[len(path) : words.index("--") if "--" in words else None]
        known[path].make_parser(click.Context(known[path])).parse_args(own)


def test_each_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            titles = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_reference_lists_every_command_public_name_and_variable():
    source = "".join(path.read_text() for path in ROOT.glob("src/toolvet/**/*.py"))
    variables = re.findall(r"\bTOOLVET_[A-Z_]+", source)
    names = {*(" ".join(path) for path, _ in commands()), *toolvet.__all__, *variables}
    reference = (ROOT / "docs/reference.md").read_text()
    assert {name for name in names if f"`{name}`" not in reference} == set()


def test_every_fault_is_in_the_manual():
    assert [kind for kind in kind_names() if f"`{kind}`" not in (ROOT / "docs/faults.md").read_text()] == []


@pytest.mark.parametrize("source", blocks("python"), ids=lambda source: source[:13])
def test_each_python_example_runs(pytester, source):
    write_config(pytester.path, servers={"cases": entry(CASES_SERVER, probes=[{"tool": "search"}])})
    path = pytester.makepyfile(test_example=source)
    subprocess.run([sys.executable, *["-m", "pytest"] * ("def test_" in source), path], check=True)
