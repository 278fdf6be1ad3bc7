"""Build the smallest PNG, PDF, Word and Excel files that common libraries accept."""

import io
import struct
import zipfile
import zlib

_XML = "http://schemas.openxmlformats.org"
_RELATIONSHIPS = f"{_XML}/officeDocument/2006/relationships"
_OFFICE_MIME_PREFIX = "application/vnd.openxmlformats-officedocument"


def build_all() -> dict[str, bytes]:
    return {
        "picture.png": build_png(),
        "leaflet.pdf": build_pdf(),
        "letter.docx": _build_docx(),
        "book.xlsx": _build_xlsx(),
    }


def build_png() -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    side = 32
    rows = b"".join(b"\0" + bytes([row * 7, 128, 96]) * side for row in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def build_pdf() -> bytes:
    drawing = "BT /F1 12 Tf 20 100 Td (This is sample text.) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 200 200] /Contents 4 0 R "
        "/Resources << /Font << /F1 5 0 R >> >> >>",
        f"<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    body, table = "%PDF-1.4\n", "xref\n0 6\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    return f"{body}{table}trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n".encode()


def _build_docx() -> bytes:
    paragraphs = "".join(
        f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>" for text in ("This is sample text.", "Nine to five.")
    )
    xml = (
        f'<w:document xmlns:w="{_XML}/wordprocessingml/2006/main"><w:body>{paragraphs}<w:sectPr/></w:body></w:document>'
    )
    return _build_package({"word/document.xml": ("wordprocessingml.document.main", xml)}, {})


def _build_xlsx() -> bytes:
    def row(number: int, name: str, value: str) -> str:
        cells = zip("AB", (name, value), strict=True)
        inner = "".join(f'<c r="{column}{number}" t="inlineStr"><is><t>{text}</t></is></c>' for column, text in cells)
        return f'<row r="{number}">{inner}</row>'

    namespace = f'xmlns="{_XML}/spreadsheetml/2006/main"'
    sheets = '<sheets><sheet name="Sheet1" sheetId="1" r:id="r1"/></sheets>'
    book = f'<workbook {namespace} xmlns:r="{_RELATIONSHIPS}">{sheets}</workbook>'
    rows = row(1, "name", "pots") + row(2, "sample", "2") + row(3, "green", "1")
    views = '<sheetViews><sheetView workbookViewId="0"/></sheetViews>'
    sheet = f'<worksheet {namespace}><dimension ref="A1:B3"/>{views}<sheetData>{rows}</sheetData></worksheet>'
    parts = {
        "xl/workbook.xml": ("spreadsheetml.sheet.main", book),
        "xl/worksheets/sheet1.xml": ("spreadsheetml.worksheet", sheet),
    }
    return _build_package(
        parts, {"xl/_rels/workbook.xml.rels": _build_relationship("worksheet", "worksheets/sheet1.xml")}
    )


def _build_relationship(kind: str, target: str) -> str:
    relationship = f'<Relationship Id="r1" Type="{_RELATIONSHIPS}/{kind}" Target="{target}"/>'
    return f'<Relationships xmlns="{_XML}/package/2006/relationships">{relationship}</Relationships>'


def _build_package(parts: dict[str, tuple[str, str]], relationships: dict[str, str]) -> bytes:
    """Build an Office ZIP file. `parts` gives the content type and the XML of each part, the main part first."""
    types = '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    types += "".join(
        f'<Override PartName="/{name}" ContentType="{_OFFICE_MIME_PREFIX}.{kind}+xml"/>'
        for name, (kind, _) in parts.items()
    )
    files = {
        "[Content_Types].xml": f'<Types xmlns="{_XML}/package/2006/content-types">{types}</Types>',
        "_rels/.rels": _build_relationship("officeDocument", next(iter(parts))),
        **{name: xml for name, (_, xml) in parts.items()},
        **relationships,
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, xml in files.items():
            archive.writestr(zipfile.ZipInfo(name), xml)
    return packed.getvalue()
