"""Choose string values for a slot from its format, name and description."""

import json
import re

from toolvet.audit.arguments import paths
from toolvet.audit.arguments.databases import document_values, sql_statements, stored_names
from toolvet.audit.arguments.knowledge import ServerKnowledge
from toolvet.audit.arguments.slots import Slot, leaves, strings_in, with_value
from toolvet.audit.arguments.suggestions import find_example, without_nested_members
from toolvet.audit.guesses import GUESSES, word_list
from toolvet.audit.words import ToolStage, word_set
from toolvet.core.samples import SAMPLE_BY_FORMAT, SAMPLE_ID, SAMPLE_WORD
from toolvet.core.schema.patterns import generate_match, matches
from toolvet.core.wire import Json

SAMPLE_TEXT = f"{SAMPLE_WORD} text"
_VALUES_BY_NAME: dict[str, list[str]] = GUESSES["strings"]
_SEARCH_WORDS = word_list("arguments", "search")
_TEXT_WORDS = word_list("arguments", "text")
_NEW_VALUE_WORDS = word_list("arguments", "new_value")
_IDENTIFIER_WORDS = word_list("arguments", "identifier")
_NUMBERED_WORDS = word_list("arguments", "numbered")
_URL_WORDS = word_list("arguments", "url")
_SYMBOL_WORDS = word_list("arguments", "code_symbol")
_DEFINITION = re.compile(rb"\b(?:def|class|function|func|fn) (\w+)")
_JSON_DESCRIPTION = re.compile(
    r"(?i)\bJSON[ -](?:string|object|array|list|document|encoded|formatted)|\b(?:as|in) JSON"
)
_JSON_VALUES = [json.dumps(value) for value in ({"name": SAMPLE_WORD}, [{"name": SAMPLE_WORD}], [SAMPLE_WORD])]
_URL = re.compile(r"\b(?:https?|wss?|ftp)://[^\s'\"`)]*", re.IGNORECASE)


def string_values(slot: Slot, knowledge: ServerKnowledge, siblings: Json) -> list[str]:
    declared = [text for text in (slot.schema.get("default"), *_examples(slot)) if isinstance(text, str)]
    known = [str(value) for value in knowledge.matching_values(slot)]
    suggested = slot.suggested_values
    loose_matches = [str(value) for value in knowledge.matching_values(slot, loosely=True)[:4]]
    typical = _typical_values(slot)
    if takes_url(slot):
        ranked = [*_url_values(slot, knowledge), *known]
    elif statements := sql_statements(slot, knowledge):
        ranked = statements
    elif names := stored_names(slot, knowledge, siblings):
        ranked = [*names, *declared, *known[:2]]
    elif documents := document_values(slot, knowledge):
        ranked = [*map(json.dumps, documents), *declared]
    elif paths.takes_path(slot):
        ranked = [*paths.path_values(slot, knowledge, siblings), *known[:2], *declared]
    elif _takes_json(slot):
        ranked = [*json_values(slot), *declared]
    elif symbols := _code_symbols(slot, knowledge, siblings):
        ranked = [*symbols, *known[:2], *suggested]
    elif takes_new_name(slot):
        ranked = [knowledge.fresh_name, *known[:2], *declared, *suggested]
    elif _takes_search_term(slot):
        ranked = [*_search_terms(slot, knowledge, siblings), *declared, *suggested, *known[:2]]
    elif slot.words[-1] in _TEXT_WORDS and not typical:
        ranked = [
            f"{SAMPLE_TEXT} {knowledge.fresh_name}" if slot.name_has(*_NEW_VALUE_WORDS) else SAMPLE_TEXT,
            SAMPLE_WORD,
            *declared,
            *suggested,
            *known,
        ]
    elif typical:
        ranked = [*declared, *typical[:1], *known[:2], *suggested, *typical[1:]]
    elif knowledge.uses_api and slot.words[-1] in _NUMBERED_WORDS:
        ranked = [*declared, SAMPLE_ID, *known[:3], *suggested[:3]]
    else:
        ranked = [*declared, *known[:6], *suggested[:6], *known[6:8]]
    if slot.tool.selects_context and not paths.takes_path(slot):  # A project's name is often the path of its folder.
        ranked = [*known[:2], knowledge.roots[0], *ranked]
    fallback = [SAMPLE_WORD, *loose_matches, *_typical_values_for_tool(slot), knowledge.fresh_name]
    return _apply_constraints(
        slot, [point_at_sample_site(text, knowledge) for text in [*ranked, *fallback] if isinstance(text, str) and text]
    )


def point_at_sample_site(text: str, knowledge: ServerKnowledge) -> str:
    """Replace each URL in the text with the sample site's, even if a default or a reply suggested it."""
    return _URL.sub(lambda found: found[0] if f"{found[0]}/".startswith(f"{knowledge.url}/") else knowledge.url, text)


def takes_url(slot: Slot) -> bool:
    default = slot.schema.get("default")
    by_name = slot.words[-1] in _URL_WORDS
    by_format = slot.schema.get("format") in ("uri", "url", "uri-reference", "iri", "hostname")
    return by_name or by_format or (isinstance(default, str) and _URL.match(default) is not None)


def takes_new_name(slot: Slot) -> bool:
    if slot.words[-1] not in _IDENTIFIER_WORDS:
        return False
    if slot.name_has(*_NEW_VALUE_WORDS):
        return True
    noun = slot.words[-2] if len(slot.words) > 1 else None
    creates = slot.tool.stage in (ToolStage.CREATE, ToolStage.ADD) and word_set(slot.tool.name).isdisjoint(
        {"open", "load", "to", "from"}
    )
    if noun is None:
        return creates and (slot.words != ("id",) or slot.tool.stage is ToolStage.CREATE)
    return creates and slot.words[-1] != "id" and slot.tool.name.lower().rstrip("s").endswith(noun)


def _takes_json(slot: Slot) -> bool:
    return _JSON_DESCRIPTION.search(slot.description[:120]) is not None and slot.words[-1] not in _IDENTIFIER_WORDS


def json_values(slot: Slot) -> list[str]:
    """Return JSON texts for the slot: forms of the example in its description, and then our own."""
    if not (example := find_example(slot.description)):
        return _JSON_VALUES
    simple = lengthened = without_nested_members(example)
    for place, leaf in leaves(simple):  # An example's placeholders may be shorter than the server demands.
        if isinstance(leaf, str):
            lengthened = with_value(lengthened, place, f"{leaf} {SAMPLE_TEXT} {SAMPLE_TEXT}")
    return [*map(json.dumps, [simple, lengthened, example]), *_JSON_VALUES]


def _code_symbols(slot: Slot, knowledge: ServerKnowledge, siblings: Json) -> list[str]:
    """Return the names that the source file in the call defines, for a slot that takes a function's or a class's."""
    if not slot.name_has(*_SYMBOL_WORDS) or slot.words[-1] not in ("name", "symbol"):
        return []
    named = [path for path in knowledge.files if any(path.endswith(text) for text in strings_in(siblings) if text)]
    sources = (knowledge.files[path] or b"" for path in named or paths.existing_files(slot, knowledge, {})[:1])
    return [name.decode() for source in sources for name in _DEFINITION.findall(source[:20_000])][:3]


def _takes_search_term(slot: Slot) -> bool:
    if slot.name_has(*_NEW_VALUE_WORDS) or slot.words[-1] in ("type", "mode", "id"):
        return False
    points_at_text = slot.words[-1] in _TEXT_WORDS and (slot.name_has("target") or slot.tool.only_reads)
    return slot.name_has(*_SEARCH_WORDS) or points_at_text


def _search_terms(slot: Slot, knowledge: ServerKnowledge, siblings: Json) -> list[str]:
    """Return search terms that should match: lines of the file that the call names, or text that we wrote earlier."""
    contents = (knowledge.files.get(path) or b"" for path in strings_in(siblings))
    texts = [content[:2000].decode(errors="replace") for content in contents if b"\0" not in content[:2000]]
    lines = [line for text in texts for line in text.splitlines() if 2 < len(line) < 100][:2]
    names = [path.rpartition("/")[2] for path in paths.existing_files(slot, knowledge, {})[:1]]
    globs = ["*", *names] if slot.name_has("pattern") else names
    written = [str(value) for value in knowledge.matching_values(slot, loosely=True)[:2]]
    return [*lines, SAMPLE_WORD, *globs, *written, "e"]


def _url_values(slot: Slot, knowledge: ServerKnowledge) -> list[str]:
    host = knowledge.url.partition("://")[2]
    if slot.name_has("host", "hostname", "domain") or slot.schema.get("format") == "hostname":
        return [host]
    suffix = next(iter(paths.mentioned_suffixes(slot)), ".html")
    suffix = suffix if suffix in (".png", ".pdf", ".csv") else ".html"
    files = [f"file://{path}" for path in paths.existing_files(slot, knowledge, {})[:1]]
    repositories = paths.local_repositories(slot, knowledge)[:1]
    return [
        *repositories,
        f"{knowledge.url}/index{suffix}",
        f"{knowledge.url}/index.txt",
        *files,
        f"data:text/plain,{SAMPLE_WORD}",
    ]


def _examples(slot: Slot) -> list[object]:
    examples = slot.schema.get("examples")
    return [*(examples if isinstance(examples, list) else []), slot.schema.get("example")]


def _typical_values(slot: Slot) -> list[str]:
    by_name = next((values for names, values in _VALUES_BY_NAME.items() if slot.words[-1] in names.split()), [])
    by_format = SAMPLE_BY_FORMAT.get(str(slot.schema.get("format")))
    return [by_format, *by_name] if by_format and slot.words[-1] != "id" else by_name


def _typical_values_for_tool(slot: Slot) -> list[str]:
    """Return typical values for what the descriptions mention, for a slot with a vague name such as `input`."""
    mentioned = slot.description_words | word_set(slot.tool.description[:200])
    by_format = [SAMPLE_BY_FORMAT[name] for name in SAMPLE_BY_FORMAT if slot.schema.get("format") == name]
    return by_format + [
        values[0] for names, values in _VALUES_BY_NAME.items() if not mentioned.isdisjoint(names.split())
    ]


def _apply_constraints(slot: Slot, texts: list[str]) -> list[str]:
    pattern = slot.schema.get("pattern")
    if isinstance(pattern, str):
        texts = [*texts, *filter(None, [generate_match(pattern)])]
        texts.sort(key=lambda text: not matches(pattern, text))
    shortest, longest = int(min(slot.limit("minLength") or 0, 5000)), int(slot.limit("maxLength") or 5000)
    return [(text + f" {SAMPLE_TEXT}" * shortest)[: max(len(text), shortest)][:longest] for text in texts]
