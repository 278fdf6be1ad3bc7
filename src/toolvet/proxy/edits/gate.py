"""Apply the review of edits to one running proxy."""

from collections.abc import Callable, Sequence

from toolvet.config import Config
from toolvet.core.errors import ToolvetError
from toolvet.proxy.edits.review import EditReview

_ADVICE = "A confined server could have written to the file. If the edit is yours, run `toolvet policy confirm`."


class EditGate:
    """Holds back the edits of a configuration that wait for the user's confirmation, and says so."""

    def __init__(self, config: Config, notify: Callable[[str, str], None]) -> None:
        self.review = EditReview(config)
        self._notify = notify
        self._loosenings: Sequence[str] = ()
        self._changed_servers: set[str] = set()

    @property
    def refusal_note(self) -> str:
        """Words to add to a refusal while an edit is held back, since hosts rarely show the proxy's stderr."""
        return " (an edit waits for the user to run `toolvet policy confirm`)" if self._loosenings else ""

    def admit(self, config: Config) -> Config:
        """Return a configuration that was just read, with the earlier policy if its own needs confirmation."""
        reviewed = self.review.review(config)
        if reviewed.unconfirmed and config.approvals_folder.exists():
            from toolvet.proxy.sharing.signed_edits import confirm_signed_edits

            confirm_signed_edits(config, self.review)
            reviewed = self.review.review(config)
        self._loosenings = reviewed.loosenings
        self._changed_servers.update(reviewed.changed_servers)
        if reviewed.unconfirmed:
            self._notify(
                "edit_unconfirmed", f"an edit is not in force yet: {'; '.join(reviewed.unconfirmed)}. {_ADVICE}"
            )
        return reviewed.config

    def require_confirmed(self, config: Config, server: str) -> None:
        """Raise `ToolvetError` if the server would be started from an entry that nobody confirmed."""
        if server in self._changed_servers and not self.review.is_confirmed(config, server):
            raise ToolvetError(f'server "{server}" is blocked by toolvet policy: its entry was edited. {_ADVICE}')
