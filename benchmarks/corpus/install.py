"""Install each release in a folder of its own under .cache/corpus: python -m benchmarks.corpus.install [NAME...]"""

import os
import subprocess
import sys

from benchmarks.corpus.facts import CACHE, RELEASES, SERVICES, UNTUNED_SERVICES, Release


def install(release: Release) -> None:
    release.folder.mkdir(parents=True, exist_ok=True)
    for command in _commands(release):
        subprocess.run(command, cwd=release.folder, env=os.environ | {"UV_SYSTEM_CERTS": "1"}, check=True)
    (release.folder / ".installed").touch()


def _commands(release: Release) -> list[list[str]]:
    if release.registry == "npm":
        quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        return [["npm", "install", "--prefix", ".", *quietly, f"{release.package}@{release.version}", *release.pins]]
    uv, wanted = str(CACHE / "uv/bin/uv"), [f"{release.package}=={release.version}", *release.pins]
    return [
        [uv, "venv", "--quiet", "--no-project", "--allow-existing", "--python", sys.executable, "."],
        [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", ".", *wanted],
    ]


def main(prefixes: list[str]) -> int:
    failed = False
    for release in [*RELEASES.values(), *SERVICES, *UNTUNED_SERVICES]:
        name = release.id
        if name.startswith(tuple(prefixes) or "") and not release.installed:
            print(f"installing {name}", flush=True)
            try:
                install(release)
            except subprocess.CalledProcessError as error:
                print(f"{name} was not installed: {error}", file=sys.stderr)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
