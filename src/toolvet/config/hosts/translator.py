"""Rewrite a host's variables in toolvet's notation, without looking up any value.

What the host does not expand stays text. `mcp-remote --header 'Authorization:${TOKEN}'` in Claude Desktop's file relies
on that, because the program expands the variable and the host does not.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import NamedTuple

from toolvet.config.hosts.plugins import ROOT_VARIABLES
from toolvet.config.hosts.supported import UNKNOWN_HOST, Host
from toolvet.config.variables import escape_variables

_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}|\$([A-Za-z_]\w*)|\$\{|\{((?:env|file):[^{}]+)\}")


class VariableTranslator(NamedTuple):
    """Translates the variables in one host's file into toolvet's notation."""

    host: Host
    project: str
    """The folder that the host has open, relative to the configuration's folder."""
    project_name: str
    input_defaults: Mapping[str, str]
    is_in_plugin: bool = False
    """Whether the project is the folder of a plugin."""

    @property
    def project_path(self) -> str:
        """The project's folder in toolvet's notation."""
        return str(PurePath("${project}", escape_variables(self.project)))

    def translate(self, text: str) -> str:
        return self._translate(text, self.host.variables)

    def translate_http_value(self, text: str) -> str:
        """Translate a URL or a header. No server expects a placeholder there, so other hosts' `${...}` count too."""
        return self._translate(text, self.host.variables | UNKNOWN_HOST.variables)

    def _translate(self, text: str, notations: frozenset[str]) -> str:
        def replace_placeholder(match: re.Match[str]) -> str:
            if match[3]:
                return f"${match[0]}" if "no_dollar" in notations else match[0]
            if match[2]:
                return f"${{{match[2]}}}" if "bare" in notations else match[0]
            return self._translate_braced(match[1] or "", notations) or escape_variables(match[0])

        return _PLACEHOLDER.sub(replace_placeholder, text)

    def _translate_braced(self, inside: str, notations: frozenset[str]) -> str | None:
        source, _, name = inside.partition(":")
        if source == "toolvet" and name.isidentifier():  # A secret of an original that is not on this machine.
            return f"${{{name}}}"
        if source in ROOT_VARIABLES and "braces" in notations and (self.is_in_plugin or source not in os.environ):
            return self.project_path
        if inside.startswith("user_config.") and "braces" in notations:
            return self._input_reference(inside.removeprefix("user_config."))
        if "editor" in notations and inside in (editor := self._editor_variables()):
            return editor[inside]
        if source in ("env", "input", "file") and name and not name.startswith("-"):
            reference = self._input_reference(name) if source == "input" else f"${{{inside}}}"
            return reference if source in notations else None
        if "braces" in notations and re.fullmatch(r"[A-Za-z_]\w*(:-.*)?", inside):
            return self.project_path if source == "CLAUDE_PROJECT_DIR" else f"${{{inside}}}"
        return None

    def _input_reference(self, name: str) -> str:
        """Refer to an input. References cannot nest, so a default may name no variable but the home folder."""
        default = self.input_defaults.get(name)
        if default is not None:
            default = re.sub(r"^\$\{(HOME|userHome)\}", lambda _: str(Path.home()), default)
        return f"${{input:{name}{'' if default is None or '}' in default else ':-' + default}}}"

    def _editor_variables(self) -> dict[str, str]:
        folder = self.project_path
        return {
            "workspaceFolder": folder,
            "workspaceRoot": folder,
            "workspacePath": folder,
            "containerWorkspaceFolder": folder,
            "workspaceFolderBasename": escape_variables(self.project_name),
            "userHome": "${HOME}",
            "pathSeparator": "/",
            "/": "/",
        }
