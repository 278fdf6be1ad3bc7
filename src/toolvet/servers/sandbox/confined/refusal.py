"""The record of something that confinement refused, and its explanation for the user."""

from typing import Literal, NamedTuple

from toolvet.core.text import one_line

RefusalKind = Literal[
    "connection", "program", "read", "write", "hidden", "protected", "git_update", "argument",
    "key_file", "operation", "request", "reply", "key", "certificate", "unreachable",
]  # fmt: skip
_REAPPROVE = "and approve the server again"
_WORDING: dict[RefusalKind, tuple[str, str]] = {
    "connection": ("a connection to", f"To allow it, the user can add it to `sandbox.hosts` {_REAPPROVE}."),
    "program": ("to start the program", f"To allow it, the user can add it to `sandbox.programs` {_REAPPROVE}."),
    "read": ("to read", f"To allow it, the user can add it to `sandbox.read` {_REAPPROVE}."),
    "write": ("to change", f"To allow it, the user can add its folder to `sandbox.write` {_REAPPROVE}."),
    "hidden": (
        "access to",
        "A file of that name may hold secrets, so it is hidden. If it holds none, the user can show it by running "
        "`git add` on it as it is now. If it does and it stops git, the user can list it in .gitignore.",
    ),
    "git_update": (
        "to let git update",
        "Git may have done the rest of its work, so this file may not match the branch, and a commit could undo the "
        "branch's version. Commit nothing until the user has looked at `git status` and updated the file.",
    ),
    "argument": (
        "to show the server",
        "That may be why the call failed. To allow it, the user can add its folder to `sandbox.read` or "
        f"`sandbox.write` {_REAPPROVE}.",
    ),
    "protected": ("to change", "It controls what runs on this machine, so no confined server may change it."),
    "key_file": ("access to", "It holds the server's key, which toolvet keeps from the server."),
    "operation": ("the operation", ""),
    "request": ("a request to", ""),
    "reply": ("a reply from", ""),
    "key": ("to put the key into the", f"The audit did not see it there. The user can audit {_REAPPROVE}."),
    "certificate": (
        "a connection to",
        f"The server did not accept toolvet's certificate. The user can set `sandbox.hold_to: hosts` {_REAPPROVE}.",
    ),
    "unreachable": ("to send a request to", "The service could not be reached."),
}


class Refusal(NamedTuple):
    """A connection, request, program or file that a confined program asked for and did not get."""

    kind: RefusalKind
    subject: str
    """A path, an operation, or `HOST:PORT`."""
    hook: str | None = None
    """The path of the git hook that asked, if one did. The hook was killed."""
    detail: str = ""

    @property
    def fails_call(self) -> bool:
        """Whether the call has failed, even if the server says that it worked."""
        return self.hook is not None or self.kind == "git_update"

    def __str__(self) -> str:
        action, advice = _WORDING[self.kind]
        advice = f"{advice} {self.detail}".strip()
        refused = f"refused {action} {one_line(self.subject, 300)}"
        if self.hook:
            return f"{refused} for the git hook {one_line(self.hook, 300)}, so the hook failed. {advice}"
        return f"{refused}. {advice}"
