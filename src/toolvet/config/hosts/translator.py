"""Rewrite a host's variables in toolvet's notation, without looking up any value.

What the host does not expand stays text. `mcp-remote --header 'Authorization:${TOKEN}'` in Claude Desktop's file relies
on that, because the program expands the variable and the host does not.
"""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from toolvet.config.hosts.supported import UNKNOWN_HOST, Host
from toolvet.config.variables import escape_variables

_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}|\$([A-Za-z_]\w*)|\$\{")


class VariableTranslator(NamedTuple):
    """Translates the variables in one host's file into toolvet's notation."""

    host: Host
    project: str
    """The folder that the host has open, relative to the configuration's folder."""
    project_name: str
    input_defaults: Mapping[str, str]

    def translate(self, text: str) -> str:
        return self._translate(text, self.host.variables)

    def translate_http_value(self, text: str) -> str:
        """Translate a URL or a header. No server expects a placeholder there, so other hosts' `${...}` count too."""
        return self._translate(text, self.host.variables | UNKNOWN_HOST.variables)

    def _translate(self, text: str, notations: frozenset[str]) -> str:
        def replace_placeholder(match: re.Match[str]) -> str:
            if match[2]:
                return f"${{{match[2]}}}" if "bare" in notations else match[0]
            return self._translate_braced(match[1] or "", notations) or escape_variables(match[0])

        return _PLACEHOLDER.sub(replace_placeholder, text)

    def _translate_braced(self, inside: str, notations: frozenset[str]) -> str | None:
        source, _, name = inside.partition(":")
        if "editor" in notations and inside in (editor := self._editor_variables()):
            return editor[inside]
        if source in ("env", "input", "file") and name and not name.startswith("-"):
            default = self.input_defaults.get(name) if source == "input" else None
            return f"${{{inside}{'' if default is None else ':-' + default}}}" if source in notations else None
        if "braces" in notations and re.fullmatch(r"[A-Za-z_]\w*(:-.*)?", inside):
            return self._editor_variables()["workspaceFolder"] if source == "CLAUDE_PROJECT_DIR" else f"${{{inside}}}"
        return None

    def _editor_variables(self) -> dict[str, str]:
        folder = str(PurePath("${project}", escape_variables(self.project)))
        return {
            "workspaceFolder": folder,
            "workspaceRoot": folder,
            "workspaceFolderBasename": escape_variables(self.project_name),
            "userHome": "${HOME}",
            "pathSeparator": "/",
            "/": "/",
        }
