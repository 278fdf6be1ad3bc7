"""Turn an OCI archive, or the output of `docker save`, into the one layout that umoci unpacks.

Each file is stored under the hash of its content. No name or digest in the archive is taken on trust.
"""

import hashlib
import json
import platform
import shutil
import tarfile
from pathlib import Path
from typing import Any

from toolvet.core.errors import UsageError
from toolvet.core.text import one_line

TAG = "server"
_MEDIA = "application/vnd.oci.image"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")


def this_architecture() -> str:
    return _ARCHITECTURES.get(platform.machine(), platform.machine())


def write_layout(archive: Path, reference: str, layout: Path) -> str:
    """Write the image to the folder `layout` under the name `TAG`, and return the digest of its configuration."""
    (blobs := layout / "blobs/sha256").mkdir(parents=True)
    try:
        with tarfile.open(archive) as opened:
            reader = _ArchiveReader(opened)
            config_name, layer_names = reader.find_image(reference)
            config = reader.store(config_name, blobs) | {"mediaType": f"{_MEDIA}.config.v1+json"}
            layers = [reader.store(name, blobs) for name in layer_names]
    except (OSError, EOFError, tarfile.TarError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{archive} is not a usable archive of an image: {one_line(str(error).splitlines()[0])}\n"
            "Make one with `docker save`, or with `skopeo copy` to `oci-archive:`."
        ) from None
    manifest = json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode()
    (blobs / (digest := hashlib.sha256(manifest).hexdigest())).write_bytes(manifest)
    entry = {"mediaType": f"{_MEDIA}.manifest.v1+json", "digest": f"sha256:{digest}", "size": len(manifest)}
    index = {"schemaVersion": 2, "manifests": [entry | {"annotations": {_NAME_ANNOTATIONS[1]: TAG}}]}
    (layout / "index.json").write_text(json.dumps(index))
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return str(config["digest"])


class _ArchiveReader:
    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._members = {member.name.removeprefix("./"): member for member in archive}

    def find_image(self, reference: str) -> tuple[str, list[str]]:
        """Return the names of the image's configuration and layers."""
        if "manifest.json" in self._members:
            images = self._read("manifest.json")
            image = _choose(images, [each.get("RepoTags") or [] for each in images], reference)
            return image["Config"], image["Layers"]
        document = self._read("index.json")
        for _ in range(3):  # An index may name one index for each image, which names a manifest for each platform.
            if "manifests" in document:
                entries = [each for each in document["manifests"] if _fits_this_machine(each)]
                names = [[each.get("annotations", {}).get(key, "") for key in _NAME_ANNOTATIONS] for each in entries]
                document = self._read(_blob_name(_choose(entries, names, reference)))
        return _blob_name(document["config"]), [*map(_blob_name, document["layers"])]

    def store(self, name: str, blobs: Path) -> dict[str, Any]:
        """Copy a member among the blobs, and return its descriptor as a layer."""
        with self._open(name) as source, (blobs / "new").open("w+b") as copy:
            shutil.copyfileobj(source, copy)
            size = copy.tell()
            copy.seek(0)
            compression = _COMPRESSIONS.get(copy.read(2), "")
            copy.seek(0)
            digest = hashlib.file_digest(copy, "sha256").hexdigest()
        (blobs / "new").rename(blobs / digest)
        return {"mediaType": f"{_MEDIA}.layer.v1.tar{compression}", "digest": f"sha256:{digest}", "size": size}

    def _read(self, name: str) -> Any:
        with self._open(name) as file:
            return json.load(file)

    def _open(self, name: str) -> Any:
        if name not in self._members or (file := self._archive.extractfile(self._members[name])) is None:
            raise ValueError(f"it holds no file {name}")
        return file


def _choose(images: list[Any], names: list[list[str]], reference: str) -> Any:
    tagged = reference if ":" in reference.rpartition("/")[2] else f"{reference}:latest"
    named = [
        image
        for image, own in zip(images, names, strict=True)
        if any(f"/{name}".endswith(f"/{tagged}") or name == tagged.rpartition(":")[2] for name in own)
    ]
    if len(found := images if len(images) == 1 else named) != 1:
        raise ValueError(f"it holds {len(images)} images for linux/{this_architecture()}, and not one called {tagged}")
    return found[0]


def _fits_this_machine(entry: dict[str, Any]) -> bool:
    wanted = {"os": "linux", "architecture": this_architecture()}
    return all(entry.get("platform", wanted).get(key) == value for key, value in wanted.items())


def _blob_name(descriptor: dict[str, Any]) -> str:
    return f"blobs/{descriptor['digest'].replace(':', '/')}"
