"""A package registry on loopback, which serves npm and Python packages that a test publishes."""

import base64
import functools
import hashlib
import http.server
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Registry:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.env = {"npm_config_registry": f"{url}/npm", "UV_DEFAULT_INDEX": f"{url}/simple"}

    def publish_npm(self, name, version, files, **manifest):
        """Publish a version as the latest. Publishing one again replaces it, as a broken registry might."""
        manifest = {"name": name, "version": version, **manifest}
        archive = tar_of(
            {f"package/{path}": text for path, text in {"package.json": json.dumps(manifest), **files}.items()}
        )
        (self.folder / f"{name}-{version}.tgz").write_bytes(archive)
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(archive).digest()).decode()}"
        listing = self.folder / "npm" / name
        versions = json.loads(listing.read_text())["versions"] if listing.exists() else {}
        versions[version] = manifest | {"dist": {"tarball": f"{self.url}/{name}-{version}.tgz", "integrity": integrity}}
        listing.parent.mkdir(exist_ok=True)
        listing.write_text(json.dumps({"name": name, "dist-tags": {"latest": version}, "versions": versions}))
        return integrity

    def publish_python(self, name, version, files, requires=(), program=None):
        """Publish a wheel. `program` is the `MODULE:FUNCTION` of the command that is named after the package."""
        stem, folder = f"{name.replace('-', '_')}-{version}", self.folder / "simple" / name
        folder.mkdir(parents=True, exist_ok=True)
        metadata = [
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
        ]
        records = {
            "METADATA": "\n".join([*metadata, ""]),
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": f"[console_scripts]\n{name} = {program}\n" if program else "",
            "RECORD": "",
        }
        with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            for member, text in (files | {f"{stem}.dist-info/{key}": text for key, text in records.items()}).items():
                wheel.writestr(member, text)
        return f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def tar_of(files, compression="gz"):
    """Return an archive of texts or bytes by path. A text that starts with `->` is a link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{compression}") as archive:
        for path, content in files.items():
            member, data = tarfile.TarInfo(path), content.encode() if isinstance(content, str) else content
            if data.startswith(b"->"):
                member.type, member.linkname, data = tarfile.SYMTYPE, content[2:], b""
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@contextmanager
def serving_registry(folder):
    handler = functools.partial(QuietHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Registry(folder, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
