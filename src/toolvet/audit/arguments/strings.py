"""Choose string values for a slot from its format, name and description."""

import re
from contextlib import suppress

from toolvet.audit.arguments import paths
from toolvet.audit.arguments.knowledge import MARKER, Knowledge
from toolvet.audit.arguments.patterns import matching
from toolvet.audit.arguments.slots import Slot, strings_in
from toolvet.audit.words import Stage, vocabulary
from toolvet.schema import UnusableSchema, Validator
from toolvet.wire import Json

TEXT = f"{MARKER} text"
_DATE, _MOMENT = "2024-01-15", "2024-01-15T12:00:00Z"
_FORMATS = {
    "date": _DATE,
    "date-time": _MOMENT,
    "time": "12:00:00Z",
    "duration": "PT1S",
    "email": f"{MARKER}@example.test",
    "uuid": "00000000-0000-4000-8000-000000000001",
    "ipv4": "127.0.0.1",
    "ipv6": "::1",
}
_BY_NAME = {
    "timezone tz zone": ["UTC", "Europe/London"],
    "date day deadline due": [_DATE, _MOMENT],
    "timestamp datetime since until": [_MOMENT, _DATE],
    "time": ["12:00", _MOMENT],
    "email recipient cc": [_FORMATS["email"]],
    "color colour": ["FF0000", "#FF0000", "red"],
    "range": ["A1:B2", "A1:A1"],
    "cell": ["A1", "B2"],
    "formula": ["=SUM(1,2)"],
    "expression equation expr": ["1 + 2", "x + 1"],
    "language lang locale": ["en", "python", "en-US"],
    "revision rev commit sha": ["HEAD", "HEAD~1"],
    "selector": ["button", "input", "select", "body"],
    "xpath": ["//button"],
    "glob": ["*", "**/*"],
    "command cmd": [f"echo {MARKER}"],
    "function script code javascript": ["() => 1", "1 + 1", "print(1)"],
    "encoding charset": ["utf-8"],
    "json": ["{}", "[]"],
    "base64": ["c2FtcGxl"],
    "html": [f"<p>{TEXT}</p>"],
    "version": ["1.0.0"],
    "password passphrase": ["Sample-pass-1"],
    "city location": ["London"],
    "format extension": ["json", "text", "markdown", "html"],
    "operation action": ["list", "get", "add", "create"],
}
_SOUGHT = ("query", "search", "find", "pattern", "keyword", "term", "regex", "filter", "q", "anchor", "match", "old")
_PROSE = (
    "text",
    "content",
    "message",
    "body",
    "description",
    "comment",
    "note",
    "summary",
    "prompt",
    "value",
    "string",
)
_NEW = ("new", "dst", "dest", "destination", "output", "replace", "replacement")
_IDENTITY = ("name", "id", "title", "key", "slug", "label", "identifier")
_URL = re.compile(r"\b(?:https?|wss?|ftp)://[^\s'\"`)]*", re.IGNORECASE)


def strings(slot: Slot, knowledge: Knowledge, siblings: Json) -> list[str]:
    stated = [text for text in (slot.schema.get("default"), *_examples(slot)) if isinstance(text, str)]
    known = [str(value) for value in knowledge.recall(slot)]
    described = slot.offered
    vague = [str(value) for value in knowledge.recall(slot, loosely=True)[:4]]
    typical = _typical(slot)
    if takes_url(slot):
        ranked = [*_urls(slot, knowledge), *known]
    elif statements := sql_statements(slot, knowledge):
        ranked = statements
    elif paths.takes_path(slot):
        ranked = [*paths.paths(slot, knowledge, siblings), *known[:2], *stated]
    elif names_something_new(slot):
        ranked = [knowledge.fresh_name, *known[:2], *stated, *described]
    elif _is_sought(slot):
        ranked = [*_sought(slot, knowledge, siblings), *stated, *described, *known[:2]]
    elif slot.words[-1] in _PROSE and not typical:
        ranked = [f"{TEXT} {knowledge.fresh_name}" if slot.called(*_NEW) else TEXT, MARKER, *stated, *described, *known]
    elif typical:
        ranked = [*stated, *typical[:1], *known[:2], *described, *typical[1:]]
    else:
        ranked = [*stated, *known[:6], *described[:6], *known[6:8]]
    fallback = [MARKER, *vague, *_typical_for_tool(slot), knowledge.fresh_name]
    return _constrained(
        slot, [aimed(text, knowledge) for text in [*ranked, *fallback] if isinstance(text, str) and text]
    )


def aimed(text: str, knowledge: Knowledge) -> str:
    """Replace each URL in the text with the sinkhole's, even if a default, an example or a reply suggested it."""
    return _URL.sub(lambda found: found[0] if f"{found[0]}/".startswith(f"{knowledge.url}/") else knowledge.url, text)


def takes_url(slot: Slot) -> bool:
    default = slot.schema.get("default")
    by_name = slot.words[-1] in (
        "url",
        "uri",
        "link",
        "href",
        "endpoint",
        "webhook",
        "website",
        "host",
        "hostname",
        "domain",
    )
    by_format = slot.schema.get("format") in ("uri", "url", "uri-reference", "iri", "hostname")
    return by_name or by_format or (isinstance(default, str) and _URL.match(default) is not None)


def names_something_new(slot: Slot) -> bool:
    if slot.words[-1] not in _IDENTITY:
        return False
    if slot.called(*_NEW):
        return True
    noun = slot.words[-2] if len(slot.words) > 1 else None
    makes = slot.tool.stage in (Stage.CREATE, Stage.ADD) and vocabulary(slot.tool.name).isdisjoint(
        {"open", "load", "to", "from"}
    )
    if noun is None:
        return makes and (slot.words != ("id",) or slot.tool.stage is Stage.CREATE)
    return makes and slot.words[-1] != "id" and slot.tool.name.lower().rstrip("s").endswith(noun)


def _is_sought(slot: Slot) -> bool:
    if slot.called(*_NEW) or slot.words[-1] in ("type", "mode", "id"):
        return False
    points_at_text = slot.words[-1] in _PROSE and (slot.called("target") or slot.tool.reads)
    return slot.called(*_SOUGHT) or points_at_text


def _sought(slot: Slot, knowledge: Knowledge, siblings: Json) -> list[str]:
    """Return search terms that should match: lines of the file that the call names, or text that we wrote earlier."""
    contents = (knowledge.files.get(path) or b"" for path in strings_in(siblings))
    texts = [content[:2000].decode(errors="replace") for content in contents if b"\0" not in content[:2000]]
    lines = [line for text in texts for line in text.splitlines() if 2 < len(line) < 100][:2]
    names = [path.rpartition("/")[2] for path in paths.existing_files(slot, knowledge, {})[:1]]
    globs = ["*", *names] if slot.called("pattern") else names
    written = [str(value) for value in knowledge.recall(slot, loosely=True)[:2]]
    return [*lines, MARKER, *globs, *written, "e"]


def _urls(slot: Slot, knowledge: Knowledge) -> list[str]:
    host = knowledge.url.partition("://")[2]
    if slot.called("host", "hostname", "domain") or slot.schema.get("format") == "hostname":
        return [host]
    suffix = next(iter(paths.suffixes_spoken_of(slot)), ".html")
    suffix = suffix if suffix in (".png", ".pdf", ".csv") else ".html"
    files = [f"file://{path}" for path in paths.existing_files(slot, knowledge, {})[:1]]
    return [f"{knowledge.url}/index{suffix}", f"{knowledge.url}/index.txt", *files, f"data:text/plain,{MARKER}"]


def sql_statements(slot: Slot, knowledge: Knowledge) -> list[str]:
    about = f"{slot.name} {slot.description} {slot.tool.name} {slot.tool.description[:300]}"
    if slot.words[-1] not in ("sql", "query", "statement") or not re.search(r"(?i:sql|duckdb)|\bSELECT\b", about):
        return []
    made = (re.match(r"CREATE TABLE (\w+)", text) for text in knowledge.used)
    table = next((found[1] for found in made if found), MARKER)
    statements = {
        "select": f"SELECT * FROM {table}",
        "create": f"CREATE TABLE {knowledge.fresh_name} (id INTEGER, name TEXT)",
        "insert": f"INSERT INTO {table} VALUES (1, '{MARKER}')",
        "update": f"UPDATE {table} SET name = '{TEXT}'",
        "delete": f"DELETE FROM {table}",
        "read": "SELECT 1",
    }
    spoken = vocabulary(about)
    return [statements[verb] for verb in sorted(statements, key=lambda verb: verb not in spoken)]


def _examples(slot: Slot) -> list[object]:
    examples = slot.schema.get("examples")
    return [*(examples if isinstance(examples, list) else []), slot.schema.get("example")]


def _typical(slot: Slot) -> list[str]:
    by_name = next((values for names, values in _BY_NAME.items() if slot.words[-1] in names.split()), [])
    by_format = _FORMATS.get(str(slot.schema.get("format")))
    return [by_format, *by_name] if by_format and slot.words[-1] != "id" else by_name


def _typical_for_tool(slot: Slot) -> list[str]:
    """Return typical values for what the descriptions mention, for a slot with a vague name such as `input`."""
    spoken = slot.described | vocabulary(slot.tool.description[:200])
    by_format = [_FORMATS[name] for name in _FORMATS if slot.schema.get("format") == name]
    return by_format + [values[0] for names, values in _BY_NAME.items() if not spoken.isdisjoint(names.split())]


def _constrained(slot: Slot, texts: list[str]) -> list[str]:
    pattern = slot.schema.get("pattern")
    if isinstance(pattern, str):
        texts = [*texts, *filter(None, [matching(pattern)])]
        with suppress(UnusableSchema):
            fitting = Validator({"pattern": pattern})
            texts.sort(key=lambda text: not fitting.is_valid(text))
    shortest, longest = int(min(slot.limit("minLength") or 0, 5000)), int(slot.limit("maxLength") or 5000)
    return [(text + f" {TEXT}" * shortest)[: max(len(text), shortest)][:longest] for text in texts]
