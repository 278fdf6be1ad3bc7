"""toolvet works on the oldest Python and the oldest libraries that it claims to."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from tests.support import ROOT


def test_no_pattern_repeats_a_group_possessively():
    """Python 3.11.2 keeps what a failed last repetition consumed. `(?>(?:...)*)` means the same, and works."""
    sources = {path: path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py")}
    assert sources
    assert [str(path) for path, text in sources.items() if re.search(r"(?<!\\)\)[*+?]\+", text)] == []


def test_the_lowest_run_pins_the_lower_bound_of_each_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    bounds = {
        requirement.name.replace(".", "-").lower(): Version(clause.version)
        for requirement in map(Requirement, project["dependencies"] + extras)
        for clause in requirement.specifier
        if clause.operator == ">="
    }
    pins = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", (ROOT / "requirements/lowest.txt").read_text()))
    assert bounds
    for name, bound in bounds.items():
        assert Version(pins.get(name, "0")).release[: len(bound.release)] == bound.release, f"{name}: run `make lock`"
