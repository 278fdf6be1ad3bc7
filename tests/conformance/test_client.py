"""The client scenarios of the official conformance suite.

The suite's servers listen on every interface, so they run in a network namespace that has only loopback.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import NODE, ROOT, loopback_only

SUITE = [NODE, ROOT / "tests/peers/node/node_modules/@modelcontextprotocol/conformance/dist/index.js"]
DRIVER = shlex.join([sys.executable, str(Path(__file__).with_name("client_driver.py"))])

EXPECTED_FAILURES = {
    "auth/dpop": "an optional extension: toolvet sends bearer tokens only",
    "auth/dpop-nonce": "the same extension",
    "auth/enterprise-managed-authorization": "an optional extension: `auth.command` can do such a token exchange",
    "auth/wif-jwt-bearer": "an optional extension: `auth.command` can trade a workload's identity for a token",
}
SKILLS = "sep-2640-"
"""The prefix of the skills scenarios, which are not run. toolvet loads no skills, so they would check nothing."""


def run(folder, *words):
    """Run the suite, and return each scenario's failed or warned checks. A scenario that checked nothing has failed."""
    command = [*SUITE, "client", "--command", DRIVER, "--timeout", "500000", "-o", folder, *words]
    subprocess.run(loopback_only(command), env={"PATH": os.environ["PATH"]}, capture_output=True)
    found = {}
    for path in folder.rglob("checks.json"):
        checks = json.loads(path.read_text())
        flaws = [check["id"] for check in checks if check["status"] in ("FAILURE", "WARNING")]
        passed = any(check["status"] == "SUCCESS" for check in checks)
        scenario = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", str(path.parent.relative_to(folder)))
        found[scenario] = flaws or ([] if passed else ["nothing was checked"])
    return found


def listed(revision):
    """The suite's client scenarios for a revision, or for "extension"."""
    text = subprocess.run(
        loopback_only([*SUITE, "list", "--client"]), capture_output=True, text=True, check=True
    ).stdout
    return {name for name, tags in re.findall(r"- (\S+) \[(.*)\]", text) if revision in tags}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_only_the_expected_scenarios_fail(revision, tmp_path):
    found = run(tmp_path, "--requirements", revision)
    assert found.keys() == listed(revision) | {each for each in listed("extension") if not each.startswith(SKILLS)}
    failed = {scenario: flaws for scenario, flaws in found.items() if flaws}
    assert failed.keys() == EXPECTED_FAILURES.keys(), failed


@pytest.mark.parametrize("ending", ["metadata-backcompat", "endpoint-fallback"])
def test_the_authorization_of_2025_03_26(ending, tmp_path):
    scenario = f"auth/2025-03-26-oauth-{ending}"
    assert run(tmp_path, "--scenario", scenario) == {scenario: []}
