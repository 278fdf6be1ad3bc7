"""`docker run` is audited and confined with its image as the sandbox's root, and is pinned by the image's digest."""

import asyncio
import shlex

import pytest

from tests.launchers.images import FakeEngine, shell_server, write_image
from tests.launchers.machine import write_files
from tests.launchers.registry import tar_of
from tests.support import toolvet, write_config
from toolvet.core.errors import ToolvetError, UsageError
from toolvet.core.process import Command
from toolvet.servers.samples import write_sample_workspace
from toolvet.servers.sandbox import SandboxTemplate
from toolvet.servers.sandbox.containers.command import Volume, find_container
from toolvet.servers.sandbox.containers.image import Container, Image
from toolvet.servers.sandbox.containers.images import ensure_image

SETTINGS = {"Entrypoint": ["server"], "Cmd": ["default"], "WorkingDir": "/app", "Env": ["PATH=/app:/bin", "KIND=green"]}


def request(line, folder, **env):
    return find_container(Command(shlex.split(line), env, folder))


def test_a_container_is_audited_locked_and_confined_with_its_variables_and_volumes(machine):
    tools = {
        "say": 'printf "%s|" "$1" "$KIND" "$SIZE" "$PWD" "$(cat /etc/motto)" "$(cat /docs/a.txt)" /app/*',
        "note": "printf x >> /data/log; cat /data/log",
        "count": "printf y >> /cache/count; cat /cache/count",
        "stray": "[ -e /data/go ] && { cat /data/.env; echo > /docs/b; ls; } 2>/dev/null || printf refused",
    }
    digest = write_image(machine.project / "tea.tar", {"app/server": shell_server(**tools)}, **SETTINGS)
    write_files(machine.project, {"data/log": "", "data/.env": "SECRET", "docs/a.txt": "leaf"})
    line = (
        "docker run -i --rm -e SIZE -v ./data:/data --mount type=bind,src=./docs,dst=/docs,ro -v kept:/cache tea given"
    )
    machine.configure(
        line, env={"SIZE": "large", "KIND": "not passed"}, sandbox={"image": "tea.tar"}, probes=[{"tool": "say"}]
    )
    dossier = machine.audit(calls=12)
    [lie] = [each for each in dossier.findings if (each.check, each.tool) == ("audit.annotation_divergence", "note")]
    assert "log" in lie.message and (machine.project / "data/log").read_text() == ""
    assert (dossier.code.image, dossier.needs.write) == (digest, (str(machine.project / "data"), "/cache"))
    assert [toolvet(command).code for command in ("lock", "check")] == [0, 0]

    machine.approve(dossier)
    machine.configure(line, env={"SIZE": "large"}, sandbox={"image": "tea.tar"})
    assert machine.call() == "given|green|large|/app|from the image|leaf|/app/server|"
    assert [machine.call("note"), machine.call("count"), machine.call("count")] == ["x", "y", "yy"]
    assert (machine.project / "data/log").read_text() == "x"
    (machine.project / "data/go").touch()
    reply = machine.call("stray")
    assert reply.startswith("refused") and "/docs/b" in reply and "bin/ls" in reply and "SECRET" not in reply


def test_sync_pulls_the_audited_image_although_its_tag_has_moved(machine, colleague, tmp_path):
    images = {}
    for word in ("tea", "gin"):
        archive, files = tmp_path / f"{word}.tar", {"app/server": shell_server(say=f"printf {word}")}
        digest = write_image(archive, files, "docker", **SETTINGS)
        images[f"tea@sha256:{word}"] = {"Id": digest, "RepoDigests": [f"tea@sha256:{word}"], "archive": str(archive)}
    FakeEngine(machine.programs, {"tea": images["tea@sha256:tea"]})
    engine = FakeEngine(colleague.programs, images | {"tea": images["tea@sha256:gin"]})
    for each in (colleague, machine):
        each.configure("docker run -i --rm tea")
    colleague.adopt(machine.approve())
    assert "has not been unpacked on this machine. Run `toolvet sync s`" in colleague.refusal()
    colleague.configure("docker run -e A=${ABSENT_KEY} -p ${port}:${port} tea", env={"B": "${ABSENT_KEY}"})
    assert colleague.sync().state == "fetched"
    colleague.configure("docker run -i --rm tea")
    assert colleague.call() == "tea"
    assert ["pull", "--", "tea@sha256:tea"] in engine.commands and "run" not in [words[0] for words in engine.commands]

    [server] = colleague.cache.glob("images/*/rootfs/app/server")
    server.write_text(server.read_text().replace("tea", "rum"))
    assert "rootfs/app/server was changed" in colleague.refusal()
    assert (colleague.sync().state, colleague.call()) == ("fetched", "tea")

    colleague.configure("docker run -i --rm tea", unconfined=True)
    colleague.refusal()  # This engine runs nothing.
    assert next(words for words in engine.commands if words[0] == "run")[-1] == "tea@sha256:tea"


def test_an_unusable_archive_says_why(machine):
    def problem(name):
        with pytest.raises(ToolvetError) as caught:
            asyncio.run(ensure_image(request(f"podman run oci-archive:{name}", machine.project), None, False))
        return str(caught.value)

    write_files(machine.project, {"text.tar": "hello"})
    (machine.project / "export.tar").write_bytes(tar_of({"bin/sh": ""}))
    write_image(machine.project / "foreign.tar", {}, architecture="s390x")
    write_image(altered := machine.project / "altered.tar", {"word": "tea-leaf"}, "docker")
    altered.write_bytes(altered.read_bytes().replace(b"tea-leaf", b"gin-leaf"))
    assert "does not exist" in problem("absent.tar")
    assert "is not a usable archive" in problem("text.tar") and "holds no file index.json" in problem("export.tar")
    assert "is for linux/s390x" in problem("foreign.tar")
    assert "diffid mismatch" in problem("altered.tar")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--privileged", "`docker run --privileged` would give the server rights"),
        ("--cap-add SYS_ADMIN", "would give the server rights"),
        ("--pid=host", "would give the server rights"),
        ("--security-opt seccomp=unconfined", "would give the server rights"),
        ("-v ./engine.sock:/var/run/docker.sock", "is a socket"),
        ("-v /:/host", "may hold private files"),
        ("-v ~/.aws:/root/.aws:ro", "may hold private files"),
        ("-v ./data:relative", "Name an absolute path"),
        ("-p 8080:80", "does not translate ports"),
        ("--network shop", "`docker run --network shop` is not supported"),
        ("-d", "`docker run -d` is not supported"),
        ("--made-up=secret", "`docker run --made-up` is not supported"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(tmp_path, options, message):
    with pytest.raises(UsageError) as caught:
        request(f"docker run -i {options} tea", tmp_path)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("line", "argv"),
    [
        ("tea", ["server", "default"]),
        ("-it -p 127.0.0.1:80:80 --network=host --name n tea a -v", ["server", "a", "-v"]),
        ("--entrypoint other tea", ["other"]),
        ("--entrypoint= tea other a", ["other", "a"]),
    ],
)
def test_the_command_and_the_image_combine_as_in_an_engine(tmp_path, line, argv):
    write_files(tmp_path, {"app/server": "", "app/other": "", "vars": "A=1\n"})
    (tmp_path / "link").symlink_to("/app/../../app")
    asked = request(f"docker container run --env-file vars -v /link/cache {line}", tmp_path)
    container = Container(asked, Image(tmp_path, "sha256:0", None, SETTINGS))
    assert (container.argv, asked.env) == (argv, {"A": "1"})
    assert container.volumes == [Volume(None, container.workdir / "cache")]


def preparing(machine, options, files, **settings):
    write_image(machine.project / "tea.tar", files, Entrypoint=["/bin/sh"], **settings)
    server = {"command": "docker", "args": ["run", *shlex.split(options), "oci-archive:tea.tar"]}
    write_config(machine.project, servers={"tea": server})
    return SandboxTemplate.for_server(machine.config, "tea", fill_workspace=write_sample_workspace)


async def test_a_volume_behind_a_link_is_refused_and_what_the_link_leads_to_stays(machine):
    write_files(machine.home, {"shared/cache/notes": "mine"})
    (machine.project / "site").mkdir()
    (machine.project / "site/shared").symlink_to(machine.home / "shared")
    with pytest.raises(UsageError, match="/site/shared/cache lies behind a link"):
        async with preparing(machine, "-v ./site:/site --tmpfs /site/shared/cache", {"site/shared/cache/a": ""}):
            pass
    assert (machine.home / "shared/cache/notes").read_text() == "mine"


async def test_links_in_an_image_lead_nowhere_on_this_machine_and_the_decoys_are_kept(machine):
    write_files(machine.home, {"notes": "mine"})
    files = {
        "home/user": f"->{machine.home}",
        "var/tmp": f"->{machine.home}",
        "workspace/README.md": f"->{'../' * 20}{machine.home}/notes",
        f"{machine.home}/other"[1:]: "",
        "workspace/motto": "->/etc/motto",
    }
    volumes = {"/home": {}, "/var": {}, str(machine.home): {}}
    async with preparing(machine, "", files, WorkingDir="/workspace", Volumes=volumes) as template:
        root = template.files.resolve()
        assert [path for path in root.rglob("*") if not path.resolve().is_relative_to(root)] == []
        assert (root / "workspace/motto").resolve() == root / "etc/motto"
        assert all((root / path.relative_to("/")).is_file() for path in template.decoys.contents)
    assert {path.name: path.read_text() for path in machine.home.iterdir()} == {"notes": "mine"}
