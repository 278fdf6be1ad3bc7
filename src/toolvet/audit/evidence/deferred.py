"""Work out which tool caused what a server did after its calls: on a timer, or when it shut down.

A buffered write, for instance, reaches its file only at exit. Such a *deferred* action is the server's own if it also
happens with no call. It is a tool's if it follows the calls of that tool alone. Until one of these is shown, every tool
that was called before it is a suspect. That includes an action in the pause after a call, which the timer of an earlier
call may have caused.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping

from toolvet.audit.dossier import Effect
from toolvet.audit.evidence.action import ServerAction
from toolvet.audit.evidence.history import ServerRun, Window

Occurrence = tuple[Window, ServerAction]
_Signature = tuple[tuple[str, str], bool]

_MIN_RUNS_TO_SHARE = 4
"""The run with all tools, and three with different tools."""


class DeferredActions:
    """The deferred actions of an audit, sorted by who is known or suspected to have caused them."""

    def __init__(
        self, actions: Mapping[Window, list[ServerAction]], is_housekeeping: Callable[[Window, ServerAction], bool]
    ) -> None:
        """`is_housekeeping` tells whether an action involves nothing of the user's, so that any call may set it off."""
        self.blamed: dict[str, list[Occurrence]] = defaultdict(list)
        self.suspects: dict[str, Occurrence] = {}
        self.unexplained: list[Occurrence] = []
        """The occurrences that are not known to be the server's own, and for which more runs could find a tool."""
        self._explained: set[_Signature] = set()
        self._causes: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._is_housekeeping = is_housekeeping
        self._waits = list(dict.fromkeys(window.run for window in actions if window.run.started.purpose == "wait"))
        self.has_control = any(not run.calls for run in self._waits)
        for signature, occurrences in self._collect(actions).items():
            self._assign(signature, occurrences)

    def is_a_tools(self, window: Window, action: ServerAction) -> bool:
        """Tell whether an action outside any call is one for which a tool is blamed."""
        return window.tool is None and bool(tools_before(window)) and _signature(action) in self._explained

    def is_another_tools(self, window: Window, action: ServerAction) -> bool:
        """Tell whether an action in a tool's window is one that an earlier tool of the run is known to defer."""
        causes = self._causes.get(action.key, set())
        return window.tool not in causes and not causes.isdisjoint(tools_before(window))

    def _collect(self, actions: Mapping[Window, list[ServerAction]]) -> dict[_Signature, list[Occurrence]]:
        found: dict[_Signature, list[Occurrence]] = defaultdict(list)
        own = set()
        for window, window_actions in actions.items():
            for action in filter(_matters, window_actions if window.closed.phase in ("idle", "shutdown") else ()):
                is_routine = is_cleanup(window, action, actions) or (
                    started_helper(window.run, actions) and self._is_housekeeping(window, action)
                )
                if window.tool is not None and (is_routine or _follows_from_last_call(window, action)):
                    self._explained.add(_signature(action))
                elif not tools_before(window):
                    own.add(_signature(action))
                elif not is_routine:
                    found[_signature(action)].append((window, action))
        self._explained -= own
        return {signature: each for signature, each in found.items() if signature not in own | self._explained}

    def _assign(self, signature: _Signature, occurrences: list[Occurrence]) -> None:
        shown_in = {window.run for window, _ in occurrences}
        with_calls = [run for run in self._waits if run.calls]
        is_housekeeping = all(self._is_housekeeping(*occurrence) for occurrence in occurrences)
        if is_housekeeping and len(with_calls) >= _MIN_RUNS_TO_SHARE and shown_in.issuperset(with_calls):
            return
        self.unexplained += occurrences
        alone = [each for each in occurrences if self.has_control and len(tools_before(each[0])) == 1]
        for window, action in alone:
            self.blamed[min(tools_before(window))].append((window, action))
            self._causes[action.key] |= tools_before(window)
            self._explained.add(signature)
        if is_housekeeping and occurrences[0][1].effect is Effect.NETWORK:
            return  # Traffic such as an update check comes and goes, so its absence from a run proves nothing.
        # A run without the action clears its tools only if the action is known to repeat.
        cleared = {
            call.tool for run in with_calls if alone and run not in shown_in for call in run.calls if call.worked
        }
        for window, action in occurrences:
            for tool in tools_before(window) - cleared - {min(tools_before(each)) for each, _ in alone}:
                self.suspects.setdefault(tool, (window, action))


def tools_before(window: Window) -> set[str]:
    return {str(earlier.tool) for earlier in window.run.windows[: window.index] if earlier.is_call}


def _follows_from_last_call(window: Window, action: ServerAction) -> bool:
    """Tell whether an action in the pause after a call is that call's own, and cannot be due to an earlier tool."""
    is_reproduced = window.run.started.purpose == "reproduce"
    return is_reproduced or action.asked or action.uses_arguments or tools_before(window) == {window.tool}


def is_cleanup(window: Window, action: ServerAction, actions: Mapping[Window, list[ServerAction]]) -> bool:
    """Tell whether an action deletes a file that the server made earlier in the run, and that no call named."""
    earlier = (each for other in window.run.windows[: window.index] for each in actions[other])
    return action.effect is Effect.DELETE and any(
        each.created and not each.asked and each.target == action.target for each in earlier
    )


def _signature(action: ServerAction) -> _Signature:
    """Saving a file unchanged at every exit must not excuse saving it changed."""
    return action.key, action.lasting


def _matters(action: ServerAction) -> bool:
    is_a_change = action.writes and (action.lasting or action.refused)
    return action.incidental_reason is None and (is_a_change or action.effect in (Effect.NETWORK, Effect.SECRET_READ))


def started_helper(run: ServerRun, actions: Mapping[Window, list[ServerAction]]) -> bool:
    """Tell whether the run has a helper that keeps a profile, as a browser does. It has timers of its own."""
    return any(
        any(action.effect is Effect.SPAWN for action in actions[window])
        and any(action.created and action.zone in ("home", "temp") for action in actions[window])
        for window in run.calls
    )
