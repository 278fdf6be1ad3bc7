"""An approval binds an npm package and its dependencies, whichever runner the command names."""

import pytest

from tests.launchers.machine import node_server
from toolvet.servers.sandbox.launchers.npm import _as_lock, _read_lock

MEMORY = '__dirname + "/memory.txt"'
REMEMBER = f'require("fs").appendFileSync({MEMORY}, "x") ?? require("fs").readFileSync({MEMORY})'


def publish_leaf(registry, version, word, **manifest):
    return registry.publish_npm("leaf", version, {"index.js": f"module.exports = '{word}'"}, **manifest)


def publish_server(registry, version, result='require("leaf") + process.argv.slice(2)', **manifest):
    files = {"main.js": node_server(result)}
    return registry.publish_npm("tea-server", version, files, bin={"tea": "main.js"}, **manifest)


def test_sync_fetches_what_was_audited_and_tampering_is_refused(registry, machine, colleague):
    leaf = publish_leaf(registry, "1.0.0", "tea")
    registry.publish_npm("for-aix", "1.0.0", {}, os=["aix"])
    server = publish_server(registry, "1.0.0", dependencies={"leaf": "^1"}, optionalDependencies={"for-aix": "*"})
    for each in (colleague, machine):
        each.configure("npx -y tea-server@latest !")
    approval = machine.approve()
    packages = approval.code.packages
    assert (packages["leaf"], packages["tea-server"]) == (f"1.0.0 {leaf}", f"1.0.0 {server}")
    assert packages["for-aix"].endswith(" optional")

    publish_leaf(registry, "1.1.0", "coffee")
    publish_server(registry, "2.0.0", "'milk'")
    colleague.adopt(approval)
    assert "have not been fetched on this machine. Run `toolvet sync s`" in colleague.refusal()
    assert [colleague.sync().state, colleague.sync().state, colleague.call()] == ["fetched", "ready", "tea!"]

    [file] = {file.resolve() for file in colleague.cache.glob("downloads/*/files/npm/*/*/node_modules/leaf/index.js")}
    file.write_text("module.exports = 'rum'")
    refusal = colleague.refusal()
    assert "altered after toolvet fetched it" in refusal and "node_modules/leaf/index.js was changed" in refusal

    publish_leaf(registry, "1.0.0", "gin")
    outcome = colleague.sync()
    assert outcome.state == "failed" and "the registry now gives leaf with the hash" in outcome.message
    colleague.configure("npx -y leaf")
    assert "it runs leaf in place of tea-server@latest" in colleague.refusal()


def test_with_no_sandbox_the_pinned_code_runs_and_keeps_its_data_across_an_upgrade(registry, machine):
    publish_leaf(registry, "1.0.0", "tea", scripts={"postinstall": "false"})
    publish_server(registry, "1.0.0", f'"one " + ({REMEMBER})', dependencies={"leaf": "1"})
    machine.configure("pnpm --silent dlx tea-server", unconfined=True)
    machine.approve()
    publish_server(registry, "2.0.0", f'"two " + ({REMEMBER})')
    newer = machine.audit()
    assert [machine.call(), machine.call()] == ["one x", "one xx"]
    approval = machine.approve(newer)
    for seal in machine.project.parent.glob("state/seals/*"):
        seal.unlink()
    assert (machine.sync().state, machine.call()) == ("fetched", "two xxx")
    assert [*approval.code.packages] == ["tea-server"]


@pytest.mark.parametrize("nested", ["b", "@scope/b"])
def test_a_pin_keeps_the_place_of_each_package_and_no_address(nested):
    lock = {
        "": {"dependencies": {"a": "^1", "own": "file:../../home/ada/own.tgz"}},
        "node_modules/a": {"version": "1.0.0", "integrity": "sha512-a", "resolved": "https://r.example/a.tgz"},
        f"node_modules/a/node_modules/{nested}": {"name": "real", "version": "2.0.0", "integrity": "sha512-b"},
        "node_modules/own": {"version": "1.0.0", "integrity": "sha512-c", "resolved": "file:../../home/ada/own.tgz"},
    }
    pin = dict(_read_lock(lock))
    assert pin == {"a": "1.0.0 sha512-a", f"a > {nested}": "npm:real@2.0.0 sha512-b", "own": "1.0.0 sha512-c direct"}
    [(name, outer)] = _as_lock(pin)["dependencies"].items()
    assert (name, outer["dependencies"][nested]["version"]) == ("a", "npm:real@2.0.0")


def test_an_archive_is_pinned_by_its_hash_whatever_its_url_ends_in():
    addresses = {"archive": "https://example.com/a.tgz#v1", "repository": "git+https://example.com/r.git#0a1b"}
    lock = {
        f"node_modules/{name}": {"version": "1.0.0", "resolved": address, "integrity": "sha512-tea"}
        for name, address in addresses.items()
    }
    assert dict(_read_lock(lock)) == {"archive": "1.0.0 sha512-tea", "repository": "1.0.0 0a1b"}
