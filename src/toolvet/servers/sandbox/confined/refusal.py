"""The record of something that confinement refused, and its explanation for the user."""

from typing import Literal, NamedTuple

from toolvet.core.text import one_line

RefusalKind = Literal["connection", "program", "read", "write", "hidden", "protected"]
_REAPPROVE = "and approve the server again"
_WORDING: dict[RefusalKind, tuple[str, str]] = {
    "connection": ("a connection to", f"To allow it, the user can add it to `sandbox.hosts` {_REAPPROVE}."),
    "program": ("to start the program", f"To allow it, the user can add it to `sandbox.programs` {_REAPPROVE}."),
    "read": ("to read", f"To allow it, the user can add it to `sandbox.read` {_REAPPROVE}."),
    "write": ("to change", f"To allow it, the user can add its folder to `sandbox.write` {_REAPPROVE}."),
    "hidden": (
        "access to",
        "A file of that name may hold secrets, so it is hidden unless git tracks it. "
        "If git needs it, the user can commit it or list it in .gitignore.",
    ),
    "protected": ("to change", "It controls what runs on this machine, so no confined server may change it."),
}


class Refusal(NamedTuple):
    """A connection, program or file that a confined program asked for and did not get."""

    kind: RefusalKind
    subject: str
    """A path, or `HOST:PORT`."""
    hook: str | None = None
    """The path of the git hook that asked, if one did. The hook was killed."""

    def __str__(self) -> str:
        action, advice = _WORDING[self.kind]
        refused = f"refused {action} {one_line(self.subject, 300)}"
        if self.hook:
            return f"{refused} for the git hook {one_line(self.hook, 300)}, so the hook failed. {advice}"
        return f"{refused}. {advice}"
