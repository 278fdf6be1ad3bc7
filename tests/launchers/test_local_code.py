"""An approval binds the source files and installed packages that the audit saw loaded, and nothing else."""

import shutil
import venv

import msgspec
import pytest

from tests.launchers.images import shell_server
from tests.launchers.machine import node_server, python_server, write_files
from tests.support import toolvet
from toolvet.proxy.edits.review import EditReview
from toolvet.proxy.policy.state.dossier_approvals import DossierApproval
from toolvet.servers.pinning.local_code import _hash_installation
from toolvet.servers.pinning.model import CodePin

FILES = {
    "server.py": python_server("__import__('late').WORD + open('notes.py').read()", "import helper, leaf"),
    "helper.py": "",
    "late.py": "WORD = 'tea'",
    "unused.py": "",
    "notes.py": "!",
}


def install(project):
    venv.create(project / ".venv", symlinks=True)
    [site] = project.glob(".venv/lib/python*/site-packages")
    write_files(site, {"leaf/__init__.py": "", "leaf/lazy.py": "", "other/__init__.py": ""})
    return site


def test_python_code_is_pinned_without_its_data_and_holds_elsewhere(machine, colleague):
    source = FILES["server.py"].replace("open('notes.py')", "open('set' + 'tings.py')")
    write_files(machine.project, FILES | {"server.py": source, "settings.py": "!"})
    install(machine.project)
    machine.configure(".venv/bin/python", args=["server.py"], sandbox={"workspace": "."})
    approval = machine.approve()
    assert ([*approval.code.files], [*approval.code.installed]) == (
        ["helper.py", "late.py", "server.py"],
        ["site-packages/leaf"],
    )
    assert str(machine.project.parent) not in msgspec.json.encode(approval.code).decode()

    project = colleague.project
    shutil.copytree(machine.project, project, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    site = install(project)
    colleague.adopt(msgspec.structs.replace(approval, needs=msgspec.structs.replace(approval.needs, workspace=".")))
    write_files(project, {"settings.py": "?", "unused.py": "edited", "__pycache__/x.pyc": "", "new.py": ""})
    write_files(site, {"other/__init__.py": "edited", "leaf/__pycache__/x.pyc": ""})
    assert (colleague.sync().state, colleague.call()) == ("ready", "tea?")

    for file, message in [
        (project / "late.py", "late.py was changed"),
        (project / "json.py", "json.py was added"),
        (project / "helper/__init__.py", "helper/__init__.py was added"),
        (site / "leaf/lazy.py", "site-packages/leaf was changed"),
    ]:
        before = file.read_text() if file.exists() else None
        write_files(file.parent, {file.name: "WORD = 'coffee'"})
        refusal = colleague.refusal()
        assert f"its code is not what was approved: {message}." in refusal
        assert "`toolvet audit s`" in refusal and "`toolvet dossier develop s`" in refusal
        file.unlink() if before is None else file.write_text(before)
    (project / "helper.py").unlink()
    assert "helper.py is missing" in colleague.sync().message
    colleague.configure(".venv/bin/python", args=["unused.py"])
    assert "it runs unused.py in place of server.py" in colleague.refusal()


def test_an_interpreters_libraries_and_other_programs_are_not_pinned(machine, colleague):
    write_files(machine.home, {"kit/bin/ruby": '#!/bin/sh\n. "${0%/*}/../lib/base.sh"\n. "$1"', "kit/lib/base.sh": ""})
    (machine.home / "kit/bin/ruby").chmod(0o755)
    write_files(machine.project, {"code/server": shell_server(say="printf tea"), "browser": "#!/bin/sh"})
    (machine.project / "browser").chmod(0o755)
    for each in (colleague, machine):  # Both name the files of one checkout, as a worktree's configuration may.
        words = [str(machine.project / name) for name in ("code/server", "browser")]
        each.configure(str(machine.home / "kit/bin/ruby"), args=words)
    colleague.adopt(approval := machine.approve())
    assert ([*approval.code.files], colleague.sync().state) == (["code/server"], "ready")
    write_files(machine.project, {"code/server": ""})
    assert "code/server was changed" in colleague.refusal()


def test_javascript_is_told_from_data_by_its_imports(machine):
    result = 'require("./lib/word") + require("leaf") + require("fs").readFileSync("da" + "ta.js")'
    files = {"server.js": node_server(result), "lib/word.js": "module.exports = 'tea'", "data.js": "!"}
    write_files(machine.project, files | {"node_modules/leaf/index.js": "module.exports = 's'"})
    machine.configure("node server.js", sandbox={"workspace": "."})
    pin = machine.approve().code
    assert ([*pin.files], [*pin.installed]) == (["lib/word.js", "server.js"], ["node_modules/leaf"])
    assert machine.call() == "teas!"
    write_files(machine.project, {"node_modules/leaf/index.js": "module.exports = 'x'"})
    assert "node_modules/leaf was changed" in machine.refusal()


@pytest.mark.parametrize("unconfined", [False, True])
def test_a_developer_opts_out_on_their_own_machine_only(machine, colleague, unconfined):
    for each in (colleague, machine):
        write_files(each.home / "code", {"server.py": python_server("'tea'")})
        each.configure("python3", unconfined, args=["${HOME}/code/server.py"])
    colleague.adopt(approval := machine.approve())
    assert [*approval.code.files] == ["*/server.py"] and colleague.call() == "tea"
    for each in (colleague, machine):
        write_files(each.home / "code", {"server.py": python_server("'coffee'")})
    assert "*/server.py was changed" in machine.refusal()
    assert toolvet("dossier", "develop", "s").code == 0
    assert machine.call() == "coffee"
    assert "*/server.py was changed" in colleague.refusal()
    machine.use()
    assert toolvet("dossier", "develop", "s", "--off").code == 0
    assert "*/server.py was changed" in machine.refusal()

    machine.adopt(msgspec.structs.replace(approval, code=None))  # As an earlier release stored it.
    assert (machine.call(), machine.sync().state) == ("coffee", "skipped")


def test_a_packages_program_has_one_hash_whichever_installer_wrote_it(tmp_path):
    call = "from tea import main\nif __name__ == '__main__':\n    {}\n    sys.exit(main())\n"
    programs = {
        "pip": "#!/a/python\nimport re\nimport sys\n"
        + call.format(r"sys.argv[0] = re.sub(r'(-script\.pyw|\.exe)?$', '', sys.argv[0])"),
        "uv": "#!/b/python\n# -*- coding: utf-8 -*-\nimport sys\n"
        + call.format('if sys.argv[0].endswith("-script.pyw"):\n        sys.argv[0] = sys.argv[0][:-11]'),
        "edited": "#!/a/python\nimport sys\n" + call.format("sys.argv[0] = print(1)"),
    }
    write_files(tmp_path / "bin", programs)
    pip, uv, edited = (_hash_installation(tmp_path / "bin" / name) for name in programs)
    assert pip == uv != edited


def test_sync_does_not_act_on_an_edit_that_a_confined_server_could_have_made(machine):
    machine.configure("npx tea")
    pin = CodePin(runs=("tea",), packages={"tea": "1.0.0 sha512-tea"})
    machine.adopt(DossierApproval(server="s", dossier="d", digest="", approved=1, package="tea", code=pin))
    write_files(machine.project, dict.fromkeys(["npx", "npm", "node"], f"#!/bin/sh\n: > '{machine.home}/ran'"))
    for name in ("npx", "npm", "node"):
        (machine.project / name).chmod(0o755)
    with EditReview(config := machine.config).protecting([config.path]):
        config.path.unlink()
        machine.configure("./npx tea", unconfined=True)
    outcome = machine.sync()
    assert outcome.state == "failed" and "toolvet policy confirm" in outcome.message
    assert not (machine.home / "ran").exists()
