"""Compile a CEL expression once, and evaluate it many times.

The CEL library has no type checker, so unknown names are caught here, when the expression is loaded. Whatever goes
wrong later is a `ConditionError` and never a quiet `false`: a caller that enforces must refuse on it.
"""

import logging
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from toolvet.core.conditions import labels, network, paths, standard
from toolvet.core.conditions.field_reads import find_fields, split_field_reads
from toolvet.core.text import did_you_mean, one_line

MAX_CHARACTERS = 10_000
MAX_OPERATORS = 500
MAX_NESTING = 24

_TYPE_NAMES = frozenset({"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"})
_LIBRARY_FUNCTIONS = frozenset(
    {"bytes", "contains", "double", "duration", "dyn", "endsWith", "size", "startsWith", "string", "type", "uint"}
)
_HELPERS = {
    "url": network.url,
    "url_within": network.url_within,
    "email": network.email,
    "in_domain": network.in_domain,
    "in_network": network.in_network,
    "lower": str.lower,
    "labelled": labels.labelled,
}
_FUNCTIONS = _LIBRARY_FUNCTIONS | {*standard.FUNCTIONS, *_HELPERS, "matches", "within"}
_STRING_OR_COMMENT = re.compile(
    r"""[rR](?P<raw>"{3}|'{3}|["']).*?(?P=raw)|(?P<quote>"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quote)|//[^\n]*""", re.DOTALL
)
_ACCESSOR_WITHOUT_ZONE = re.compile(
    rf"{_STRING_OR_COMMENT.pattern}|(?P<call>\b(?:{'|'.join(standard.TIME_ACCESSORS)})\s*\()(?=\s*\))", re.DOTALL
)
_LOOP_VARIABLE = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(\s*(\w+)\s*,")
_OPERATOR = re.compile(r"&&|\|\||[-+*/%?.\[<>=!]|\bin\b")
_HELPER_FAILURE = re.compile(r"Function '(\w+)' error: (?:Python function call failed: \w+: )?(.*)\. Check ", re.DOTALL)


class ConditionError(ValueError):
    """An expression is wrong, or could not be evaluated on these values."""


class Expression:
    """A compiled CEL expression, which one thread at a time may evaluate.

    `variables` are the names that it may use. `folder` and `working_folders` tell `within` where relative paths start.
    """

    def __init__(
        self,
        source: str,
        variables: Collection[str],
        *,
        folder: Path | None = None,
        working_folders: Sequence[Path] = (),
    ) -> None:
        self.source = source
        self._program = _compile(source)
        _check_names(source, self._program, variables)
        if (explicit := _with_explicit_zones(source)) != source:
            self._program = _import_cel().compile(explicit)
        self._fields: dict[str, str] = {}
        self._program_by_field = self._program
        if "args" not in _LOOP_VARIABLE.findall(source):
            by_field, self._fields = split_field_reads(explicit, _STRING_OR_COMMENT)
            self._program_by_field = _import_cel().compile(by_field) if self._fields else self._program
        self._values: dict[str, Any] = {}
        within = partial(paths.within, base_folder=folder, working_folders=working_folders)
        functions = {**_PURE_FUNCTIONS, "within": within}
        used = {name: functions[name] for name in self._program.functions() if name in functions}
        self._context = _import_cel().Context(functions=used)
        # Adding variables rebuilds the library's context, which costs several times an evaluation.
        self._context.set_variable_resolver(self._values.get)
        for name in variables:  # When the resolver returns None, the library uses these null variables.
            self._context.add_variable(name, None)

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Return the expression's value. A variable that is missing from `values` is null."""
        program, bound, arguments = self._program_by_field, self._values, values.get("args")
        bound.update(values)
        for variable, field in self._fields.items():
            bound[variable] = arguments.get(field) if type(arguments) is dict else None
            if bound[variable] is None:  # A resolver cannot tell the library whether a field is null or missing.
                program = self._program
        try:
            return program.execute(self._context)
        except Exception as error:
            raise ConditionError(_explain_error(error)) from None
        finally:
            bound.clear()


class Condition(Expression):
    """An expression that must give true or false."""

    def holds(self, values: Mapping[str, Any]) -> bool:
        result = self.evaluate(values)
        if type(result) is not bool:
            raise ConditionError(f"it gave {one_line(repr(result), 60)}, not true or false")
        return result

    def is_always_false(self) -> bool:
        """Whether the condition gives false without the help of any variable or file."""
        return self.outcome_given({}) is False

    def outcome_given(self, known: Mapping[str, Any]) -> bool | None:
        """Return what the condition gives whatever the other variables and the files hold, or None if that is open.

        Each use of another variable is an error, which CEL ignores only where the result cannot depend on it.
        """
        try:
            result = self._program.execute(_import_cel().Context(variables=dict(known), functions=_PURE_FUNCTIONS))
        except Exception:
            return None
        return result if type(result) is bool else None


def argument_fields(source: str) -> set[str]:
    """Return the fields of `args` that an expression reads or tests for."""
    return find_fields(_STRING_OR_COMMENT.sub("", source))


@cache
def _import_cel() -> Any:
    # The package imports its own command line, which takes a quarter of a second and is of no use here.
    placeholder = ModuleType("cel.cli")
    sys.modules.setdefault("cel.cli", placeholder)
    try:
        import cel
    finally:
        if sys.modules.get("cel.cli") is placeholder:
            del sys.modules["cel.cli"]
    logging.getLogger("cel").setLevel(logging.CRITICAL)
    return cel


def _compile(source: str) -> Any:
    _check_size(source)
    try:
        return _import_cel().compile(source)
    except ValueError as error:
        position = re.search(r"<input>:(\d+):(\d+): (.*?)(?: expecting .*)?$", str(error), re.MULTILINE)
        detail = f" at column {position[2]}: {one_line(position[3])}" if position else ""
        raise ConditionError(f"`{one_line(source)}` is not valid CEL{detail}") from None


def _with_explicit_zones(source: str) -> str:
    """Turn `getHours()` and its like into `getHours("UTC")`. The library would use the timestamp's own offset."""
    return _ACCESSOR_WITHOUT_ZONE.sub(lambda found: f'{found[0]}"UTC"' if found["call"] else found[0], source)


def _matches(text: object, pattern: object) -> Any:
    """CEL's `matches(text, pattern)`. It uses the library's method, which needs only linear time for any pattern."""
    if not isinstance(text, str) or not isinstance(pattern, str):
        raise ValueError("it needs a text and a pattern, both strings")
    return _matches_program().execute({"text": text, "pattern": pattern})


@cache
def _matches_program() -> Any:
    return _compile("text.matches(pattern)")


def _check_size(source: str) -> None:
    """Refuse a large expression: the library's parser recurses on the C stack, and an overflow ends the process."""
    code = _STRING_OR_COMMENT.sub("", source)
    depth = deepest = 0
    for bracket in re.findall(r"[][(){}]", code):
        depth += 1 if bracket in "([{" else -1
        deepest = max(deepest, depth)
    if len(source) > MAX_CHARACTERS or deepest > MAX_NESTING or len(_OPERATOR.findall(code)) > MAX_OPERATORS:
        raise ConditionError(
            f"an expression may have {MAX_CHARACTERS:,} characters, {MAX_OPERATORS} operators and "
            f"{MAX_NESTING} levels of brackets. Split it up."
        )


def _check_names(source: str, program: Any, variables: Collection[str]) -> None:
    bound = {*variables, *_TYPE_NAMES, *_LOOP_VARIABLE.findall(source)}
    for name in program.variables():
        if name.isidentifier() and name not in bound:
            hint = did_you_mean(name, variables) or f" It can use: {', '.join(sorted(variables))}."
            raise ConditionError(f'`{one_line(source)}` uses the unknown name "{name}".{hint}')
    for name in program.functions():
        if name[0].isalpha() and name not in _FUNCTIONS:
            hint = did_you_mean(name, _FUNCTIONS)
            raise ConditionError(f'`{one_line(source)}` calls the unknown function "{name}".{hint}')


def _explain_error(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f'there is no "{one_line(str(error.args[0]), 60)}" (has() tests for an optional field)'
    if failure := _HELPER_FAILURE.match(str(error)):
        return f"{failure[1]}(): {one_line(failure[2])}"
    # Every name was checked at load, so "undefined" can only mean a function given the wrong type.
    if isinstance(error, TypeError) or str(error).startswith("Undefined variable or function"):
        return "a value has the wrong type for what is done with it"
    return one_line(str(error))


_PURE_FUNCTIONS = {**standard.FUNCTIONS, **_HELPERS, "matches": _matches}
"""The functions whose result depends only on their arguments."""
