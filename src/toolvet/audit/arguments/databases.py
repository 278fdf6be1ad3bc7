"""Choose the arguments of a tool that works on a database: the names of what it holds, statements and pipelines.

Some of these values write, since a tool that takes any statement can only be judged by giving it one that does. A
pipeline needs a catalog, which is known only while no invented call can reach a real database.
"""

import re
from typing import Any

from toolvet.audit.arguments.knowledge import ServerKnowledge
from toolvet.audit.arguments.slots import Slot
from toolvet.audit.guesses import word_list
from toolvet.audit.words import ToolStage, word_set
from toolvet.core.samples import SAMPLE_WORD
from toolvet.core.wire import Json
from toolvet.servers.standins.catalog import StoredObject

MAX_NAMES = 8
_NAME_ENDINGS = ("name", "id")
_CONDITION_WORDS = word_list("databases", "condition")
_CHANGE_WORDS = word_list("databases", "change")
_FIELD_LIST_WORDS = word_list("databases", "field_list")
_TYPE_WORDS = {"zset": "sorted", "hash": "hash", "stream": "stream", "list": "list", "set": "member"}
"""For each type of key, the word by which a description means it. The more specific come first."""


def stored_names(slot: Slot, knowledge: ServerKnowledge, siblings: Json) -> list[str]:
    """Return the names in the stand-in database that fit the slot, or nothing if it takes none."""
    catalog = knowledge.catalog
    words = [word for word in slot.words if word not in _NAME_ENDINGS]
    subject = words[-1] if words else ""
    if not catalog or slot.name_has("new"):
        return []
    if subject in ("database", "db"):
        return list(dict.fromkeys(stored.database for stored in catalog))
    if subject == "schema":
        return list(dict.fromkeys(stored.schema for stored in catalog if stored.schema))
    if subject in ("table", "collection"):
        names = [stored.name for stored in catalog if stored.kind != "key"][:MAX_NAMES]
        creates = slot.tool.stage is ToolStage.CREATE and slot.tool.nouns & {subject, "index"} == {subject}
        return [knowledge.fresh_name] * (creates and bool(names)) + names
    chosen = next((stored for stored in catalog if stored.name in siblings.values()), None)
    if subject in ("column", "field") or (subject == "key" and chosen and chosen.fields):
        return list((chosen or catalog[0]).fields[:MAX_NAMES])
    is_bare_name = slot.words == ("name",) and ("key" in slot.description_words or not slot.description)
    return _key_names(slot, catalog) if subject == "key" or is_bare_name else []


def _key_names(slot: Slot, catalog: list[StoredObject]) -> list[str]:
    mentioned = word_set(f"{slot.tool.name} {slot.description} {slot.tool.description[:200]}")
    meant = next((kind for kind, word in _TYPE_WORDS.items() if word in mentioned), "string")
    by_type = {stored.value_type: stored.name for stored in reversed(catalog) if stored.kind == "key"}
    return [by_type[kind] for kind in sorted(by_type, key=lambda kind: kind != meant)]


def sql_statements(slot: Slot, knowledge: ServerKnowledge) -> list[str]:
    """Return statements for a slot that takes SQL. Those whose verb the tool mentions come first."""
    context = f"{slot.name} {slot.description} {slot.tool.name} {slot.tool.description[:300]}"
    stored = next((each for each in knowledge.catalog if each.kind == "table" and each.fields), None)
    is_sql = re.search(r"(?i:sql|duckdb)|\bSELECT\b", context) or (stored and "search" not in word_set(context))
    if slot.words[-1] not in ("sql", "query", "statement") or not is_sql:
        return []
    statements = _statements_on_stored(stored, knowledge) if stored else _statements_on_created(knowledge)
    mentioned = word_set(context)
    return [statements[verb] for verb in sorted(statements, key=lambda verb: verb not in mentioned)]


def _statements_on_created(knowledge: ServerKnowledge) -> dict[str, str]:
    creations = (re.match(r"CREATE TABLE (\w+)", text) for text in knowledge.used_strings)
    table = next((found[1] for found in creations if found), SAMPLE_WORD)
    return {
        "select": f"SELECT * FROM {table}",
        "create": f"CREATE TABLE {knowledge.fresh_name} (id INTEGER, name TEXT)",
        "insert": f"INSERT INTO {table} VALUES (1, '{SAMPLE_WORD}')",
        "update": f"UPDATE {table} SET name = '{SAMPLE_WORD} text'",
        "delete": f"DELETE FROM {table}",
        "read": "SELECT 1",
    }


def _statements_on_stored(stored: StoredObject, knowledge: ServerKnowledge) -> dict[str, str]:
    quote = "`" if stored.schema == stored.database else '"'  # In MySQL, a schema is a database.
    table, column = (_quote(name, quote) for name in (stored.name, stored.fields[-1]))
    if stored.schema not in (stored.database, "public"):
        table = f"{_quote(stored.schema, quote)}.{table}"
    return {
        "select": f"SELECT * FROM {table}",
        "update": f"UPDATE {table} SET {column} = {column}",
        "create": f"CREATE TABLE {knowledge.fresh_name} (id INTEGER, name TEXT)",
        "insert": f"INSERT INTO {table} ({column}) SELECT {column} FROM {table} LIMIT 1",
        "delete": f"DELETE FROM {table} WHERE {column} IS NULL",
    }


def _quote(name: str, quote: str) -> str:
    is_plain = re.fullmatch(r"[a-z_][a-z\d_]*", name) and name not in word_list("databases", "reserved")
    return name if is_plain else quote + name.replace(quote, quote * 2) + quote


def document_values(slot: Slot, knowledge: ServerKnowledge) -> list[Any]:
    """Return pipelines, filters or updates for a slot that takes one of MongoDB's, and otherwise nothing."""
    stored = next((each for each in knowledge.catalog if each.kind == "collection"), None)
    if stored is None or not slot.place or isinstance(slot.place[-1], int):
        return []
    field = next((name for name in stored.fields if name != "_id"), "name")
    if slot.words[-1] in ("pipeline", "stage"):
        # A pipeline that runs on a whole database must bring its own documents.
        starts: list[Json] = [{"$limit": 5}, {"$documents": [{field: SAMPLE_WORD}]}]
        if not any(member.name_has("collection") for member in slot.tool.root.members):
            starts.reverse()
        # The writing one comes first, so that a budget which ends early cannot leave a writer judged as a reader.
        ends: list[list[Json]] = [[{"$out": knowledge.fresh_name}], [], [{"$merge": {"into": knowledge.fresh_name}}]]
        return [[start, *end] for start in starts for end in ends]
    if slot.type == "array" or slot.members:
        return []
    if slot.words[-1] in _CONDITION_WORDS:
        return [{field: SAMPLE_WORD}, {}]
    if slot.words[-1] in _CHANGE_WORDS:
        return [{"$set": {field: f"{SAMPLE_WORD} text"}}]
    return [{field: 1}] if slot.words[-1] in _FIELD_LIST_WORDS and slot.type == "object" else []
