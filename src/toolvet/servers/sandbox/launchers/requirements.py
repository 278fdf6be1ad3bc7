"""Translate between the specifications that `uvx` takes, the requirements that uv resolves, and a pin."""

import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path


def program_name(spec: str) -> str:
    """Return the program that `uvx` runs for a package: the one that is named after it."""
    if ":" in spec.partition("@")[0] or spec.startswith((".", "/")) or spec.endswith(".whl"):
        last = re.sub(r"(\.git)?(@[^/]*)?(#.*)?$", "", spec.rstrip("/")).rpartition("/")[2]
        return last.partition("-")[0].replace("_", "-") if last.endswith(".whl") else last
    return found[0] if (found := re.match(r"[\w.-]+", spec)) else spec


def as_requirement(spec: str) -> str:
    """Rewrite the `NAME@VERSION` and `NAME@latest` of `uvx` as requirements."""
    return re.sub(r"^([\w.\[\],-]+)@(?=v?\d[^/:]*$)", r"\1==", spec.removesuffix("@latest"))


def read_requirements(text: str) -> Iterator[tuple[str, str]]:
    """Yield each requirement with the hash of its only file, or one hash over the hashes of all of its files."""
    for line in text.replace("\\\n", " ").splitlines():
        hashes = sorted(set(re.findall(r"--hash=(\S+)", line)))
        commit = re.search(r"git\+\S+@([0-9a-f]{40})", line)
        if (name := re.match(r"\w[\w.-]*(==\S+)?", line)) is None and not hashes:
            continue
        key = name[0] if name and not line.startswith("file:") else Path(line.split(" --hash")[0].strip()).name
        if len(hashes) > 1:
            yield key, f"sha256-of-all:{sha256(' '.join(hashes).encode()).hexdigest()}"
        else:
            yield key, hashes[0] if hashes else commit[1] if commit else "unhashed"
