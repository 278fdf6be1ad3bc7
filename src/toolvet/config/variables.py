"""Expand `${...}` variables. They are expanded only when a value is used, so that no value is ever stored."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from toolvet.core.errors import UsageError
from toolvet.core.files import read_text
from toolvet.core.process import INHERITED_VARIABLES

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(env|input|file):(?!-)([^{}]+?)|([A-Za-z_]\w*))(?::-([^}]*))?\}")


class MissingVariableError(UsageError):
    """A variable that the configuration uses has no value on this machine."""


class VariableReference(NamedTuple):
    """One `${...}` reference to an environment variable, an input or a file."""

    source: str
    """Where the value comes from: `env`, `input` or `file`."""
    name: str
    default: str | None

    @property
    def env_name(self) -> str:
        """The environment variable to read. toolvet never prompts, so the input `api-key` comes from API_KEY."""
        if self.source != "input":
            return self.name
        name = re.sub(r"\W", "_", self.name).upper()
        return f"INPUT_{name}" if name in INHERITED_VARIABLES else name

    def value(self, variables: Mapping[str, str]) -> str | None:
        if self.source == "file":
            return read_text(Path(variables.get("project", "."), expand_home(self.name))).strip()
        found = variables.get(self.name, os.environ.get(self.env_name))
        return found if found or self.default is None else self.default


def expand(text: str, variables: Mapping[str, str] | None = None, *, may_be_empty: bool = True) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from these variables, and then from the environment."""

    def substitute(found: re.Match[str]) -> str:
        if found[0] == "$${":
            return "${"
        reference = _parse_reference(found)
        value = reference.value(variables or {})
        if value is None or not (value or may_be_empty or reference.default is not None):
            raise MissingVariableError(_missing_value_message(reference, "not set" if value is None else "empty"))
        return value

    return _REFERENCE.sub(substitute, text)


def find_references(text: str) -> list[VariableReference]:
    return [_parse_reference(found) for found in _REFERENCE.finditer(text) if found[0] != "$${"]


def keyed_strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string at any depth of the value, after the nearest key above it. Any of them may hold variables."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from keyed_strings(member, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from keyed_strings(item, name)


def escape_variables(text: str) -> str:
    """Escape the text so that `expand` returns it unchanged."""
    return text.replace("${", "$${")


def expand_home(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 (pathlib would turn "./server" into "server")


def _parse_reference(found: re.Match[str]) -> VariableReference:
    return VariableReference(found[1] or "env", found[2] or found[3], found[4])


def _missing_value_message(reference: VariableReference, state: str) -> str:
    if reference.source == "file":
        return f"the file {reference.name} is {state}."
    input_note = f", which stands for ${{input:{reference.name}}}," if reference.source == "input" else ""
    return f"the variable {reference.env_name}{input_note} is {state}. Set it in the environment."
