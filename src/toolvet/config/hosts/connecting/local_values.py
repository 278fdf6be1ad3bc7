"""Keep secrets and this machine's paths out of a file of originals, so that it can be committed.

Each is replaced by a placeholder. A secret goes into the private state folder. For a colleague who does not have it
there, the placeholder stands for an environment variable.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from toolvet.config import secrets
from toolvet.config.hosts import syntax
from toolvet.config.hosts.connecting.originals import CONNECTION_KEYS
from toolvet.config.variables import keyed_strings
from toolvet.core.files import private_key, read_text, state_folder, write_atomically
from toolvet.core.wire import map_strings

_PLACEHOLDER = re.compile(r"\$\{toolvet:(project|home|secret:(\w+):([0-9a-f]{16}))\}")
_REFERENCE = re.compile(r"\$\{|\{(?:env|file):|^\$[A-Za-z_]\w*$")
_UNMISTAKABLE_LENGTH = 16
"""A shorter secret, such as the password `postgres`, may also be an ordinary word in the same string."""


class _KeptSecret(Struct):
    written: str
    """The secret as the file had it, with any escapes."""
    value: str
    url: str | None
    """The address in its entry. The placeholder is public, so it must not send the secret anywhere else."""


def hide(path: Path, text: str, name: str, entry: dict[str, Any], project: Path) -> str:
    """Replace the secrets and the paths in the text of an entry by placeholders, and store the secrets."""
    wanted, url = list(_find_secrets(name, entry)), _url_of(entry)

    def in_string(token: str, value: str, before: str) -> str:
        for key, holder, secret, variable in wanted:
            if holder != value or (key and not re.search(rf"""{re.escape(key)}["']?\s*[:=]\s*\Z""", before)):
                continue
            if secret in token and (
                len(secret) >= _UNMISTAKABLE_LENGTH or value.endswith((f" {secret}", f"={secret}"))
            ):
                token = token.replace(secret, _store(variable, _KeptSecret(secret, secret, url)))
            elif not _PLACEHOLDER.search(token):
                quote = token[:3] if token.startswith(token[0] * 3) else token[0]
                token = quote + _store(variable, _KeptSecret(token[len(quote) : -len(quote)], value, url)) + quote
        return token

    def in_comment(comment: str) -> str:
        for secret in _secrets_in_comment(comment):
            comment = comment.replace(secret, _store("REMOVED", _KeptSecret(secret, secret, url)))
        return comment

    text = syntax.rewrite_tokens(path, text, in_string, in_comment)
    for kind, folder in _folders(project).items():
        if len(folder.parts) > 1:
            text = re.sub(rf"""(?<![\w./-]){re.escape(_escaped(folder))}(?=[/"'])""", f"${{toolvet:{kind}}}", text)
    return text


def mask_comments(path: Path, text: str) -> str:
    """Mask the secrets in comments, such as an earlier key that was commented out."""
    return syntax.rewrite_tokens(
        path, text, lambda token, *_: token, lambda comment: secrets.mask(comment, _secrets_in_comment(comment))
    )


def reveal_text(text: str, project: Path, stand_in: Callable[[str], str]) -> str:
    """Reverse `hide`. A secret that is not on this machine becomes the `stand_in` for its variable."""

    def substitute(found: re.Match[str]) -> str:
        if not found[2]:
            return _escaped(_folders(project)[found[1]])
        return kept.written if (kept := _load(found[3])) else stand_in(found[2])

    return _PLACEHOLDER.sub(substitute, text)


def reveal_entry(entry: dict[str, Any], project: Path) -> dict[str, Any]:
    """Fill in the placeholders of a parsed entry. A secret that is not on this machine is left as `${toolvet:NAME}`."""

    def reveal(value: Any, may_use: Callable[[_KeptSecret], bool]) -> Any:
        def substitute(found: re.Match[str]) -> str:
            if not found[2]:
                return str(_folders(project)[found[1]])
            return kept.value if (kept := _load(found[3])) and may_use(kept) else f"${{toolvet:{found[2]}}}"

        return map_strings(value, lambda text: _PLACEHOLDER.sub(substitute, text))

    url = _url_of(reveal(entry, lambda _: True))
    revealed: dict[str, Any] = reveal(entry, lambda kept: kept.url == url)
    return revealed


def secret_variables(entry: Any) -> set[str]:
    """Return the variables from which a colleague's toolvet takes the secrets of a parsed original."""
    return {found[2] for _, text in keyed_strings(entry) for found in _PLACEHOLDER.finditer(text) if found[2]}


def kept_secrets(sources: Iterable[Path]) -> dict[str, list[str]]:
    """Return this machine's secrets for which these files have placeholders, each with the names of its variables."""
    variables: dict[str, list[str]] = {}
    for found in (found for path in sources if path.is_file() for found in _PLACEHOLDER.finditer(read_text(path))):
        if found[2] and (kept := _load(found[3])):
            variables.setdefault(kept.value, []).append(found[2])
    return variables


def with_secret_variables(entry: Any, name: str, sources: Iterable[Path]) -> Any:
    """Return a loaded server's entry as a colleague has it, with a variable for each secret that only we have."""
    variables = kept_secrets(sources)

    def replace(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {each: replace(member, each) for each, member in value.items()}
        if isinstance(value, list | tuple):
            return [replace(item, key) for item in value]
        for secret in sorted(variables, key=len, reverse=True) if isinstance(value, str) else ():
            if value == secret or len(secret) >= _UNMISTAKABLE_LENGTH or value.endswith((f" {secret}", f"={secret}")):
                # Several servers may have the same secret, each under a variable of its own.
                own = max(variables[secret], key=lambda each: (each == key, each.startswith(_as_variable(name))))
                value = value.replace(secret, f"${{{own}}}")
        return value

    return replace(entry, "")


def _as_variable(text: str) -> str:
    return re.sub(r"[^A-Z0-9]", "_", text.upper())


def _find_secrets(name: str, entry: dict[str, Any]) -> Iterator[tuple[str | None, str, str, str]]:
    """Yield each secret with the key and the string that hold it, and a name for its variable."""
    strings = list(keyed_strings({key: value for key, value in entry.items() if key in CONNECTION_KEYS}))
    in_words = secrets.find_in_arguments([text for key, text in strings if key in ("command", "args")])
    not_values = {*entry.get("env_http_headers", ()), "env_vars", "bearer_token_env_var", "envFile", "cwd"}
    variables: dict[str, str] = {}
    for key, text in strings:
        is_word = key in ("command", "args")
        if is_word:
            found = {each for each in in_words if each == text or each in secrets.find_in_arguments([text])}
        elif key in not_values or re.fullmatch("(?i)client.?id", key):
            continue
        else:
            found = set(secrets.find_in_setting(key, text))
        for secret in sorted(
            (each for each in found if not _REFERENCE.search(each)), key=lambda each: (-len(each), each)
        ):
            is_variable = key.isupper() and text == secret
            variable = _as_variable(key if is_variable else f"{name}_{'secret' if is_word else key}")
            variable = "_" * variable[0].isdigit() + variable
            while variables.setdefault(variable, secret) != secret:
                variable += "_2"
            yield None if is_word else key, text, secret, variable


def _secrets_in_comment(comment: str) -> list[str]:
    found = {secret for secret in secrets.find_in_text(comment) if not _REFERENCE.search(secret)}
    return sorted(found, key=lambda each: (-len(each), each))


def _url_of(entry: dict[str, Any]) -> str | None:
    return " ".join(text for key, text in keyed_strings(entry) if key in ("url", "httpUrl", "serverUrl")) or None


def _folders(project: Path) -> dict[str, Path]:
    return {"project": project, "home": Path.home()}


def _escaped(folder: Path) -> str:
    return json.dumps(str(folder), ensure_ascii=False)[1:-1]


def _store(variable: str, secret: _KeptSecret) -> str:
    """Store a secret, and return its placeholder. The id is keyed, so that it does not help to guess the secret."""
    import hmac

    record = msgspec.json.encode(secret)
    secret_id = hmac.new(private_key("host-secrets"), record, "sha256").hexdigest()[:16]
    write_atomically(_secret_path(secret_id), record, private=True)
    return f"${{toolvet:secret:{variable}:{secret_id}}}"


def _load(secret_id: str) -> _KeptSecret | None:
    path = _secret_path(secret_id)
    return msgspec.json.decode(path.read_bytes(), type=_KeptSecret) if path.exists() else None


def _secret_path(secret_id: str) -> Path:
    return state_folder() / "host-secrets" / f"{secret_id}.json"
