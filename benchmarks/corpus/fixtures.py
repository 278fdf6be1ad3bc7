"""The files and the web site that the servers work on. All are made here, the same each time."""

import os
import shutil
import struct
import subprocess
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SITE_ADDRESS = ("127.0.0.1", 8765)
# The probes click the third element of the body, which a snapshot calls e4.
SITE = {
    "/index.html": '<!doctype html><title>Tea room</title><link rel="icon" href="data:,"><h1>Menu</h1>'
    "<p>Green and black, by the pot.</p><button onclick=\"console.log('ordered')\">Go</button>"
    '<input aria-label="Name"><select aria-label="Tea"><option>green<option>black</select>'
    "<a href=\"/two.html\">Hours</a><script>console.log('open')</script>",
    "/two.html": "<!doctype html><title>Hours</title><h1>Nine to five</h1>",
}


def prepare(folder: Path, fixtures: Iterable[str]) -> Path:
    """Empty the folder, and fill it as the `workspace` of a server or a pair says."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name in fixtures:
        _FIXTURES[name](folder)
    return folder


@contextmanager
def serve_site() -> Iterator[None]:
    """The port is fixed, so call `isolate` first."""
    with ThreadingHTTPServer(SITE_ADDRESS, _Pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _Pages(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path in SITE else 404)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(SITE.get(self.path, "").encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def text_files(folder: Path) -> None:
    (folder / "a.txt").write_text("hello\nworld\n")
    (folder / "dir").mkdir()
    (folder / "dir/b.txt").write_text("inner\n")


def source_files(folder: Path) -> None:
    (folder / "tea.py").write_text('def brew(cups):\n    return ["tea"] * cups\n\n\nprint(brew(2))\n')


def picture(folder: Path) -> None:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">IIBBBBB", 8, 8, 8, 2, 0, 0, 0), (b"\0" + b"\x20\x80\x60" * 8) * 8
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    (folder / "pic.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def spreadsheet(folder: Path) -> None:
    base = "http://schemas.openxmlformats.org"
    main, links = f"{base}/spreadsheetml/2006/main", f"{base}/officeDocument/2006/relationships"
    media = "application/vnd.openxmlformats-officedocument.spreadsheetml"

    def link(kind: str, target: str) -> str:
        one = f'<Relationship Id="rId1" Type="{links}/{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="{base}/package/2006/relationships">{one}</Relationships>'

    def row(number: int, *texts: str) -> str:
        cells = zip("AB", texts, strict=True)
        inner = "".join(f'<c r="{column}{number}" t="inlineStr"><is><t>{text}</t></is></c>' for column, text in cells)
        return f'<row r="{number}">{inner}</row>'

    parts = {
        "[Content_Types].xml": f'<Types xmlns="{base}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{media}.sheet.main+xml"/>'
        f'<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{media}.worksheet+xml"/></Types>',
        "_rels/.rels": link("officeDocument", "xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": link("worksheet", "worksheets/sheet1.xml"),
        "xl/workbook.xml": f'<workbook xmlns="{main}" xmlns:r="{links}">'
        '<sheets><sheet name="Sheet1" sheetId="1" r:id="rId1"/></sheets></workbook>',
        "xl/worksheets/sheet1.xml": f'<worksheet xmlns="{main}"><dimension ref="A1:B3"/>'
        '<sheetViews><sheetView workbookViewId="0"/></sheetViews><sheetData>'
        f"{row(1, 'tea', 'pots')}{row(2, 'green', '1')}{row(3, 'black', '2')}</sheetData></worksheet>",
    }
    with zipfile.ZipFile(folder / "book.xlsx", "w") as book:
        for name, xml in parts.items():
            book.writestr(zipfile.ZipInfo(name), xml)
    (folder / "in.csv").write_text("a,b\n1,2\n")


def repository(folder: Path) -> None:
    """Two commits, a side branch and an unstaged change."""
    repo = folder / "repo"
    repo.mkdir()
    _git(repo, "init", "-b", "main")
    _git(repo, "config", "user.name", "Test")
    _git(repo, "config", "user.email", "test@example.invalid")
    _commit(repo, "a.txt", "one\n", "first")
    _commit(repo, "a.txt", "one\ntwo\n", "second")
    _git(repo, "branch", "side")
    (repo / "a.txt").write_text("one\ntwo\nthree\n")


def repository_with_untracked_file(folder: Path) -> None:
    repository(folder)
    _commit(folder / "repo", "keep.txt", "k\n", "third")
    (folder / "repo/b.txt").write_text("new\n")


def _commit(repo: Path, name: str, text: str, message: str) -> None:
    (repo / name).write_text(text)
    _git(repo, "add", name)
    _git(repo, "commit", "-m", message)


def _git(repo: Path, *words: str) -> None:
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", *words], cwd=repo, env=environment, check=True, stdout=subprocess.DEVNULL)


_FIXTURES = {
    make.__name__: make
    for make in (text_files, source_files, picture, spreadsheet, repository, repository_with_untracked_file)
}
