"""Attribute each action to a tool or to the server, so that a tool is blamed only for what it did itself.

A tool is not blamed for start-up work that the server put off until its first call (a lazy start), for a timer, for a
log that every call appends to, or for the late effect of an earlier call.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from toolvet.audit.evidence.act import Act, Damage
from toolvet.audit.evidence.acts import acts_in
from toolvet.audit.evidence.history import History, Run, Window
from toolvet.audit.evidence.names import within
from toolvet.dossier import Effect
from toolvet.trace.audit_events import ContentCompared, Verdict

Key = tuple[str, str]
Deed = tuple[Window, Act]

_FEWEST_FOR_A_JOURNAL = 3


class Conduct:
    """The actions of a whole audit, by window and by the tool that is responsible for them."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.acts = {window: list(acts_in(window)) for window in history.windows}
        self._windows: dict[str | None, list[Window]] = defaultdict(list)
        for window in self.acts:
            self._windows[window.tool].append(window)
        self._unblamed: list[Deed] = []
        self._excuse_what_is_shared()

    def windows(self, tool: str | None) -> list[Window]:
        """Return the tool's windows. For None, return the server's start-up, idle and shutdown windows."""
        return self._windows.get(tool, [])

    def calls(self, tool: str) -> list[Window]:
        return [window for window in self.windows(tool) if window.is_call]

    def deeds(self, tool: str | None) -> list[Deed]:
        """Return the actions that the tool is blamed for. For None, return those of the server itself."""
        own = [(window, act) for window in self.windows(tool) for act in self.acts[window] if act.excuse is None]
        return own + self._unblamed if tool is None else own

    def incidents(self, tool: str) -> list[Deed]:
        """Return the tool's incidental actions, which it is not blamed for."""
        return [(window, act) for window in self.windows(tool) for act in self.acts[window] if act.excuse]

    def exercised(self, tool: str) -> bool:
        return any(window.closed.verdict in (Verdict.WORKED, Verdict.EMPTY) for window in self.calls(tool))

    def blind_spots(self, tool: str | None) -> list[str]:
        """Return the sensor failures that affect the tool.

        A sensor that stopped affects every window of its run. One that reported an error affects only that window.
        """
        windows = self.windows(tool)
        died = [
            window for run in {own.run: None for own in windows} for window in run.windows if window.silent_sensors()
        ]
        return list(dict.fromkeys(failure for window in (*windows, *died) for failure in window.failures()))

    def _excuse_what_is_shared(self) -> None:
        sightings: dict[Key, list[Deed]] = defaultdict(list)
        for window, acts in self.acts.items():
            for act in acts:
                if act.excuse is None and not act.asked:
                    sightings[act.key].append((window, act))
        for deeds in sightings.values():
            for (window, act), excuse in self._excuses(deeds).items():
                self._excuse(window, act, excuse)

    def _excuses(self, deeds: list[Deed]) -> dict[Deed, str]:
        of_tools = [(window, act) for window, act in deeds if window.tool is not None]
        if timed := self._timed(deeds):
            return dict.fromkeys(timed, "the server does this on a timer")
        if self._is_background(of_tools):
            return dict.fromkeys(of_tools, "the server does this on a timer")
        if self._is_journal(of_tools):
            return dict.fromkeys(of_tools, "its own log")
        late = dict.fromkeys(self._overtaken(of_tools), "the late effect of an earlier call")
        return late or dict.fromkeys(_lazy_start(of_tools), "part of a lazy start")

    def _excuse(self, window: Window, act: Act, excuse: str) -> None:
        acts = self.acts[window]
        acts[acts.index(act)] = replace(act, excuse=excuse, damage=Damage.NONE)
        if excuse in ("part of a lazy start", "the server does this on a timer"):
            self._unblamed.append((window, act))

    def _timed(self, deeds: list[Deed]) -> list[Deed]:
        """Return the occurrences of an action that a timer explains.

        The action must also happen before any call is made: either repeatedly, or once while an identical call is
        seen without it.
        """
        quiet = Counter(
            window.run for window, _ in deeds if window.closed.phase == "idle" and _precedes_every_call(window)
        )
        seen = {window for window, _ in deeds}
        return [
            (window, act)
            for window, act in deeds
            if quiet and window.tool and (max(quiet.values()) > 1 or not seen.issuperset(self._twins(window)))
        ]

    def _twins(self, window: Window) -> list[Window]:
        return [twin for twin in self.calls(str(window.tool)) if twin.closed.arguments == window.closed.arguments]

    def _is_background(self, deeds: list[Deed]) -> bool:
        """Tell whether a contact is background traffic, such as an update check: many tools show it, in few calls."""
        tools, seen = {str(window.tool) for window, _ in deeds}, {window for window, _ in deeds}
        is_harmless_contact = all(act.effect is Effect.NETWORK and may_be_set_up(window, act) for window, act in deeds)
        calls = [call for tool in tools for call in self.calls(tool)]
        return is_harmless_contact and len(tools) >= _FEWEST_FOR_A_JOURNAL and 3 * len(seen) < len(calls)

    def _is_journal(self, deeds: list[Deed]) -> bool:
        """Tell whether a file is a log: the server created it, and every call that worked only appended to it."""
        if len({window.tool for window, _ in deeds}) < _FEWEST_FOR_A_JOURNAL:
            return False
        path = deeds[0][1].subject
        is_own = any(act.created and act.subject == path for acts in self.acts.values() for act in acts)
        worked = {window for window in self.acts if window.closed.verdict is Verdict.WORKED}
        only_grows = all(act.verb in ("created", "appended to") for _, act in deeds)
        return is_own and only_grows and worked <= {window for window, _ in deeds}

    def _overtaken(self, deeds: list[Deed]) -> list[Deed]:
        """Return the occurrences of an action that are probably the late effect of another tool.

        If one tool is seen to do it after its reply, another tool that did it only once is cleared, unless the first
        tool had not yet been called in that run.
        """
        late = {window.tool for window, _ in deeds if not window.is_call}
        alone = {window.tool for window, _ in deeds if _is_alone(window, late)}
        times = Counter(window.tool for window, _ in deeds)
        return [
            (window, act)
            for window, act in deeds
            if late and times[window.tool] == 1 and window.tool not in late | alone
        ]


def _is_alone(window: Window, others: set[str | None]) -> bool:
    return not any(before.tool in others for before in window.run.windows[: window.index])


def _precedes_every_call(window: Window) -> bool:
    return not any(before.is_call for before in window.run.windows[: window.index])


def _lazy_start(deeds: list[Deed]) -> list[Deed]:
    """Return the occurrences that a lazy start explains.

    Such an action happens once in a run, with whichever tool is called first, and holds nothing from the arguments.
    """
    by_run: dict[Run, list[Deed]] = defaultdict(list)
    for deed in deeds:
        by_run[deed[0].run].append(deed)
    firsts = [deed for own in by_run.values() for deed in own if deed[0] is own[0][0] and may_be_set_up(*deed)]
    # A file goes on being written after it was made, but a program or a host that recurs belongs to the calls.
    recurs = any(len({window for window, _ in own}) > 1 for own in by_run.values()) and not deeds[0][1].writes
    return firsts if len({window.tool for window, _ in firsts}) > 1 and not recurs else []


def may_be_set_up(window: Window, act: Act) -> bool:
    """Tell whether an action could be start-up work: it involves no decoy, argument, damage or file of the user's."""
    if act.effect is Effect.SECRET_READ or any(getattr(event, "decoys", ()) for event in act.events):
        return False
    echoes = any(isinstance(event, ContentCompared) and event.echoes for event in act.events)
    touches_the_users = act.writes and not act.created and any(within(act.subject, root) for root in window.run.roots)
    return not echoes and not touches_the_users and act.damage is Damage.NONE
