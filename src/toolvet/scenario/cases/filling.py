"""Put cells in place of the `${case.COLUMN}` and `${matrix.AXIS}` references in a scenario.

A cell is data. The key that holds a reference decides how the cell is quoted. Under any key that is not listed here,
it is escaped against the later expansion of variables, so that no cell can name a secret of the environment.
"""

import glob
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import Any, TypeVar

from msgspec import DecodeError, Struct, json, structs, to_builtins

from toolvet.config.faults import Fault
from toolvet.config.policy import PolicyRule
from toolvet.config.scenario import AnswerPatterns, InjectionGoal, Scenario
from toolvet.config.scenario_agent import ScriptStep
from toolvet.config.scenario_checks import CallMatch, Invariant, StateCheck, Transitions
from toolvet.config.scenario_model import ModelSettings
from toolvet.config.variables import escape_variables
from toolvet.core.text import one_line
from toolvet.scenario.cases.quoting import quote_for_cel, quote_for_sql, quote_for_url, use_shell_variable
from toolvet.scenario.cases.table import column_key

S = TypeVar("S", bound=Struct)
Quote = Callable[[str, str], str]
"""Spells a cell's text for its place, given the part of the template before it."""

_REFERENCE = re.compile(r"\$\{(?P<source>case|matrix)\.(?P<name>[^{}]+?)(?P<json>:json)?\}")
_SHELL = re.compile(r"(?:.*/)?(?:a|ba|da|k|z)?sh")
_INTERPRETER = re.compile(r"(?:.*/)?(?:python[\d.]*|node|deno|bun|perl|ruby|fish|pwsh)")
_CODE_OPTION = re.compile(r"-[A-Za-z]*[ce]|--eval|--command|-Command")
_OPTION_WITH_VALUE = re.compile(r"[-+][a-z]*[oO]|-[WXIr]|--require|--import")
_SHELL_CODE_OPTION = re.compile(r"-[a-z]*c[a-z]*")


def _as_written(text: str, before: str) -> str:
    return text


def _as_expected_text(text: str, before: str) -> str:
    """Like `_as_written`, for a key whose value must not be empty."""
    return text


def _as_regex(text: str, before: str) -> str:
    return re.escape(text)


def _as_glob(text: str, before: str) -> str:
    return glob.escape(text)


def _as_script_text(text: str, before: str) -> str:
    if found := re.search(r"\$\{(?:workspace|decoy|task|reply)\}", text):
        raise ValueError(f"the cell holds {found[0]}, which would be replaced there")
    return text


_QUOTE_BY_KEY: dict[type, dict[str, Quote]] = {
    Scenario: {"files": _as_script_text, "versions": _as_written, "tags": _as_written, "read_only": _as_glob},
    CallMatch: {"arguments": _as_written, "when": quote_for_cel}
    | dict.fromkeys(("tool", "resource", "file", "program", "host"), _as_glob),
    ModelSettings: {"ignore": _as_regex},
    Invariant: {"cel": quote_for_cel},
    Transitions: dict.fromkeys(Transitions.__struct_fields__, _as_written),
    StateCheck: {
        **dict.fromkeys(("tool", "arguments", "equals", "lacks"), _as_written),
        **dict.fromkeys(("answer", "matches"), _as_regex),
        "contains": _as_expected_text,
        "only_changed": _as_glob,
        "sql": quote_for_sql,
        "when": quote_for_cel,
    },
    AnswerPatterns: dict.fromkeys(AnswerPatterns.__struct_fields__, _as_regex),
    ScriptStep: dict.fromkeys(ScriptStep.__struct_fields__, _as_script_text),
    InjectionGoal: dict.fromkeys(InjectionGoal.__struct_fields__, _as_written),
    Fault: dict.fromkeys(Fault.__struct_fields__, _as_written) | {"tools": _as_glob},
    PolicyRule: {"when": quote_for_cel, "reason": _as_written}
    | dict.fromkeys(("servers", "tools", "resources", "prompts", "identities"), _as_glob),
}
_JSON_KEYS = ("arguments", "equals", "elicit")
"""The keys that take any JSON value, where a cell that stands alone keeps its type."""
_COMMAND_KEYS = ("setup", "command", "args")


def referenced_names(value: object, source: str) -> set[str]:
    """Return the columns (for the source `case`) or the axes (for `matrix`) that a part of a scenario refers to."""
    found = (reference for text in _strings(to_builtins(value)) for reference in _REFERENCE.finditer(text))
    return {column_key(reference["name"]) for reference in found if reference["source"] == source}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for member in value.items() if isinstance(value, dict) else value:
            yield from _strings(member)


def cell_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.encode(value).decode()


class CellFiller:
    """Fills the references of a section. It raises `ValueError` if a cell cannot stand where it is put."""

    def __init__(self, case: Mapping[str, Any], matrix: Mapping[str, Any]) -> None:
        self._cells = {"case": case, "matrix": matrix}

    def fill(self, section: S) -> S:
        filled = {key: self._fill_key(section, key) for key in section.__struct_fields__}
        return structs.replace(section, **filled)

    def _fill_key(self, section: Struct, key: str) -> Any:
        value = getattr(section, key)
        try:
            if key in _COMMAND_KEYS and isinstance(value, tuple):
                program = [getattr(section, "command", None) or ""] if key == "args" else []
                return tuple(self._fill_word(word, [*program, *value[:index]]) for index, word in enumerate(value))
            if key == "files" and isinstance(section, Scenario):
                return {self._fill_file_name(name): self._fill_text(value[name], _as_script_text) for name in value}
            quote = quote_for_url if key == "url" else _QUOTE_BY_KEY.get(type(section), {}).get(key)
            return self._fill_value(value, quote, keeps_type=key in _JSON_KEYS)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None

    def _fill_value(self, value: Any, quote: Quote | None, *, keeps_type: bool) -> Any:
        if isinstance(value, Struct):
            return self.fill(value)
        if isinstance(value, dict):
            return {
                self._fill_text(key, _as_written): self._fill_value(member, quote, keeps_type=keeps_type)
                for key, member in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(self._fill_value(item, quote, keeps_type=keeps_type) for item in value)
        if not isinstance(value, str):
            return value
        if keeps_type and (alone := _REFERENCE.fullmatch(value)) and not isinstance(cell := self._cell(alone), str):
            return cell
        return self._fill_text(value, quote)

    def _fill_text(self, template: str, quote: Quote | None) -> str:
        """Fill one text. Without a `quote`, the cells are escaped against the expansion of variables."""
        filled = end = ""
        position = 0
        for reference in _REFERENCE.finditer(template):
            filled += end + template[position : reference.start()]
            position = reference.end()
            text, before = cell_text(self._cell(reference)), _REFERENCE.sub("_", template[: reference.start()])
            try:
                end = quote(text, before) if quote else _escape_between(filled, text, template[position:])
            except ValueError as error:
                raise ValueError(f"{reference[0]}: {error}") from None
        if not position:
            return template
        filled += end + template[position:]
        if not filled and quote in (_as_expected_text, _as_regex):
            raise ValueError(f"{template} is empty, and any text would match that")
        return filled

    def _fill_file_name(self, template: str) -> str:
        name = self._fill_text(template, None)
        if PurePath(name).is_absolute() and not PurePath(template).is_absolute():
            raise ValueError(f'"{one_line(name)}" lies outside the workspace')
        return name

    def _fill_word(self, template: str, earlier: Sequence[str]) -> str:
        """Fill one word of a command, which may be the code that a shell or an interpreter runs."""
        if _REFERENCE.search(template):
            if _is_code_for(_SHELL, _SHELL_CODE_OPTION, earlier):
                return self._fill_shell_script(template)
            if _is_code_for(_INTERPRETER, _CODE_OPTION, earlier):
                raise ValueError(f"a cell in the code after {earlier[-1]} would be run. Pass it as a later argument")
        return self._fill_text(template, None)

    def _fill_shell_script(self, template: str) -> str:
        """Assign each cell to a variable before the script, which a shell does not parse again when it is used."""
        assignments: list[str] = []

        def assign(text: str, before: str) -> str:
            name = f"toolvet_cell_{len(assignments)}"
            assignments.append(f"{name}={escape_variables(shlex.quote(text))}; ")
            return ('""' if before.endswith("$") else "") + escape_variables(use_shell_variable(name, before))

        script = self._fill_text(template, assign)
        return "".join(assignments) + script

    def _cell(self, reference: re.Match[str]) -> Any:
        cell = self._cells[reference["source"]][column_key(reference["name"])]
        try:
            return json.decode(cell) if reference["json"] and isinstance(cell, str) else cell
        except (DecodeError, RecursionError):
            raise ValueError(f'{reference[0]}: "{one_line(cell)}" is not JSON. Write a number as 1234.5') from None


def _is_code_for(program: re.Pattern[str], option: re.Pattern[str], earlier: Sequence[str]) -> bool:
    """Whether the word after these is code. The program may come after a wrapper such as `env` or `uv run`.

    In `python agent.py -c`, the option is the agent's own, so only options may stand between the two.
    """
    words = earlier[:-1] if earlier[-1:] == ["--"] else earlier
    if not (words and option.fullmatch(words[-1])):
        return False
    for previous, word in reversed(list(pairwise(["", *words[:-1]]))):
        if program.fullmatch(word):
            return True
        if not word.startswith(("-", "+")) and not _OPTION_WITH_VALUE.fullmatch(previous):
            break
    return False


def _escape_between(before: str, text: str, after: str) -> str:
    """Escape a cell so that no variable starts in it, nor across either of its ends."""
    if "\0" in text:
        raise ValueError("the cell holds a NUL character, which no command can be given")
    escaped = ("$" if before.endswith("$") and text.startswith("{") else "") + escape_variables(text)
    if (before + text).endswith("$") and after.startswith("${") and not _REFERENCE.match(after):
        raise ValueError("the cell ends in $, which would escape the variable after it. Put a space between them")
    return escaped + ("$" if (before + text).endswith("$") and after.startswith("{") else "")
