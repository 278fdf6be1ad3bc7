"""Rewrite a host's variables in toolvet's notation, without looking up any value.

What the host does not expand stays text. `mcp-remote --header 'Authorization:${TOKEN}'` in Claude Desktop's file relies
on that, because the program expands the variable and the host does not.
"""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from toolvet.config.hosts.table import ANY_HOST, Host
from toolvet.config.variables import literal

_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}|\$([A-Za-z_]\w*)|\$\{")


class Dialect(NamedTuple):
    """Translates the variables in one host's file into toolvet's notation."""

    host: Host
    project: str
    """The folder that the host has open, relative to the configuration's folder."""
    project_name: str
    input_defaults: Mapping[str, str]

    def translate(self, text: str) -> str:
        return self._translate(text, self.host.variables)

    def translate_sent(self, text: str) -> str:
        """Translate a URL or a header. No server expects a placeholder there, so other hosts' `${...}` count too."""
        return self._translate(text, self.host.variables | ANY_HOST.variables)

    def _translate(self, text: str, known: frozenset[str]) -> str:
        def rewritten(found: re.Match[str]) -> str:
            if found[2]:
                return f"${{{found[2]}}}" if "bare" in known else found[0]
            return self._braced(found[1] or "", known) or literal(found[0])

        return _PLACEHOLDER.sub(rewritten, text)

    def _braced(self, inside: str, known: frozenset[str]) -> str | None:
        source, _, name = inside.partition(":")
        if "editor" in known and inside in (editor := self._editor_variables()):
            return editor[inside]
        if source in ("env", "input", "file") and name and not name.startswith("-"):
            default = self.input_defaults.get(name) if source == "input" else None
            return f"${{{inside}{'' if default is None else ':-' + default}}}" if source in known else None
        if "braces" in known and re.fullmatch(r"[A-Za-z_]\w*(:-.*)?", inside):
            return self._editor_variables()["workspaceFolder"] if source == "CLAUDE_PROJECT_DIR" else f"${{{inside}}}"
        return None

    def _editor_variables(self) -> dict[str, str]:
        folder = str(PurePath("${project}", literal(self.project)))
        return {
            "workspaceFolder": folder,
            "workspaceRoot": folder,
            "workspaceFolderBasename": literal(self.project_name),
            "userHome": "${HOME}",
            "pathSeparator": "/",
            "/": "/",
        }
