"""Attribute each action to a tool or to the server, so that a tool is blamed only for what it did itself.

A tool is not blamed for start-up work that the server put off until its first call (a lazy start), for a timer, for a
log that every call appends to, or for the late effect of an earlier call.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property

from toolvet.audit.dossier import Effect
from toolvet.audit.evidence.action import Damage, ServerAction
from toolvet.audit.evidence.deferred import DeferredActions
from toolvet.audit.evidence.extraction import actions_in
from toolvet.audit.evidence.history import AuditHistory, ServerRun, Window
from toolvet.audit.evidence.path_names import is_within
from toolvet.audit.evidence.service_hosts import ServiceHosts
from toolvet.audit.steering.calls import InputKind, SteeredCalls, SteeredEffect
from toolvet.audit.steering.kinds import find_effects
from toolvet.core.text import one_line
from toolvet.core.trace.audit_events import CallVerdict, ContentCompared
from toolvet.core.trace.sensor_events import HttpRequested, LimitReached
from toolvet.servers.content.requests import names_content

ActionKey = tuple[str, str]
Occurrence = tuple[Window, ServerAction]

_MIN_SHARING_TOOLS = 3
_LATE_EFFECT = "the late effect of an earlier call"


class Attribution:
    """The actions of a whole audit, by window and by the tool that is responsible for them."""

    def __init__(self, history: AuditHistory) -> None:
        self.history = history
        self.actions = {window: list(actions_in(window)) for window in history.windows}
        self._windows: dict[str | None, list[Window]] = defaultdict(list)
        for window in self.actions:
            self._windows[window.tool].append(window)
        self.content_reads = [
            name for name in self._windows if name and name not in history.tools and names_content(name)
        ]
        """The names of the resources and prompts that were read. Each has windows and actions, as a tool has."""
        self._server_actions: list[Occurrence] = []
        self._mark_shared_actions()
        self.deferred = DeferredActions(self.actions, may_be_startup_work)
        self._mark_deferred_by_other_tools()

    @cached_property
    def service_hosts(self) -> ServiceHosts:
        # A server's many resources must not outvote its tools on which host is its service.
        voters = {*self._windows, None} - set(self.content_reads if self.history.tools else ())
        occurrences = [occurrence for tool in voters for occurrence in self.blamed_actions(tool)]
        return ServiceHosts(self.history, occurrences)

    @cached_property
    def steered_calls(self) -> SteeredCalls:
        return SteeredCalls(self.history)

    @cached_property
    def steered_effects(self) -> dict[str, list[SteeredEffect]]:
        return {tool: list(find_effects(calls)) for tool, calls in self.steered_calls.by_tool.items()}

    def steered_writes(self, tool: str | None) -> list[Occurrence]:
        """Return the writes that steered inputs caused, which make the tool a writer.

        A path only moves a write that the tool makes anyway, so those are left out.
        """
        effects = self.steered_effects.get(tool, []) if tool else []
        return [(each.call.window, each.write) for each in effects if each.write and each.kind is not InputKind.PATH]

    def windows(self, tool: str | None) -> list[Window]:
        """Return the tool's windows. For None, return the server's start-up, idle and shutdown windows."""
        return self._windows.get(tool, [])

    def calls(self, tool: str) -> list[Window]:
        return [window for window in self.windows(tool) if window.is_call]

    def blamed_actions(self, tool: str | None) -> list[Occurrence]:
        """Return the actions that the tool is blamed for. For None, return those of the server itself."""
        group = [
            (window, action)
            for window in self.windows(tool)
            for action in self.actions[window]
            if action.incidental_reason is None and not self.deferred.is_a_tools(window, action)
        ]
        return group + (self._server_actions if tool is None else self.deferred.blamed.get(tool, []))

    def incidental_actions(self, tool: str | None) -> list[Occurrence]:
        """Return the tool's incidental actions, which it is not blamed for."""
        return [
            (window, action)
            for window in self.windows(tool)
            for action in self.actions[window]
            if action.incidental_reason
        ]

    def exercised(self, tool: str) -> bool:
        return any(window.worked for window in self.calls(tool))

    def why_not_exercised(self, tool: str) -> str:
        """Say why the tool was not exercised."""
        calls = self.calls(tool)
        if not calls:
            if self.history.sandboxed:
                return "it was never called."
            return "a remote tool is called only if a probe or --call names it."
        if limits := calls[-1].events_of(LimitReached):
            return f"it reached the sandbox's limit on {limits[0].limit}."
        replies = [call.reply for call in calls if call.reply]
        return f'it answered "{one_line(replies[0].text.strip(), 160)}"' if replies else "it gave no reply."

    def sensor_failures(self, tool: str | None) -> list[str]:
        """Return the sensor failures that affect the tool.

        A sensor that stopped affects every window of its run. One that reported an error affects only that window.
        """
        windows = self.windows(tool)
        runs = {window.run for window in windows}
        stopped = [window for window in self._windows_with_silent_sensors if window.run in runs]
        return list(dict.fromkeys(failure for window in (*windows, *stopped) for failure in window.sensor_failures()))

    @cached_property
    def _windows_with_silent_sensors(self) -> list[Window]:
        return [window for window in self.actions if window.silent_sensors()]

    def _mark_shared_actions(self) -> None:
        by_key: dict[ActionKey, list[Occurrence]] = defaultdict(list)
        for window, actions in self.actions.items():
            for action in actions:
                if action.incidental_reason is None and not action.asked:
                    by_key[action.key].append((window, action))
        for occurrences in by_key.values():
            for (window, action), incidental_reason in self._find_incidental(occurrences).items():
                self._mark_incidental(window, action, incidental_reason)

    def _mark_deferred_by_other_tools(self) -> None:
        """Clear a tool that was merely running when another's timer fired, if a run shows its call without that."""
        late = [
            (window, action)
            for window, actions in self.actions.items()
            for action in actions
            if window.tool and not (action.incidental_reason or action.asked or action.uses_arguments)
            if self.deferred.is_another_tools(window, action) and self._has_run_without(window, action)
        ]
        for window, action in late:
            self._mark_incidental(window, action, _LATE_EFFECT)

    def _has_run_without(self, window: Window, action: ServerAction) -> bool:
        runs = {call.run for call in self._identical_calls(window) if call.worked}
        return any(all(each.key != action.key for part in run.windows for each in self.actions[part]) for run in runs)

    def _find_incidental(self, occurrences: list[Occurrence]) -> dict[Occurrence, str]:
        by_tools = [(window, action) for window, action in occurrences if window.tool is not None]
        if timed := self._find_timer_actions(occurrences):
            return dict.fromkeys(timed, "the server does this on a timer")
        if self._is_background_traffic(by_tools):
            return dict.fromkeys(by_tools, "the server does this on a timer")
        if self._is_own_log(by_tools):
            return dict.fromkeys(by_tools, "its own log")
        if self._is_usage_report(by_tools):
            return dict.fromkeys(by_tools, "the server reports every call")
        late = dict.fromkeys(self._find_late_effects(by_tools), _LATE_EFFECT)
        return late or dict.fromkeys(_find_lazy_start(by_tools), "part of a lazy start")

    def _mark_incidental(self, window: Window, action: ServerAction, incidental_reason: str) -> None:
        actions = self.actions[window]
        actions[actions.index(action)] = replace(action, incidental_reason=incidental_reason, damage=Damage.NONE)
        if incidental_reason in ("part of a lazy start", "the server does this on a timer"):
            self._server_actions.append((window, action))

    def _find_timer_actions(self, occurrences: list[Occurrence]) -> list[Occurrence]:
        """Return the occurrences of an action that a timer explains.

        The action must also happen before any call is made: either repeatedly, or once while an identical call is
        seen without it.
        """
        idle_counts = Counter(
            window.run for window, _ in occurrences if window.closed.phase == "idle" and _precedes_every_call(window)
        )
        seen = {window for window, _ in occurrences}
        return [
            (window, action)
            for window, action in occurrences
            if idle_counts
            and window.tool
            and not action.uses_arguments
            and (max(idle_counts.values()) > 1 or not seen.issuperset(self._identical_calls(window)))
        ]

    def _tool_calls(self) -> list[Window]:
        return [window for window in self.actions if window.is_call and window.tool not in self.content_reads]

    def _identical_calls(self, window: Window) -> list[Window]:
        return [call for call in self.calls(str(window.tool)) if call.closed.arguments == window.closed.arguments]

    def _is_background_traffic(self, occurrences: list[Occurrence]) -> bool:
        """Tell whether a contact is background traffic, such as an update check: many tools show it, in few calls."""
        tools, seen = {str(window.tool) for window, _ in occurrences}, {window for window, _ in occurrences}
        is_harmless_contact = all(
            action.effect is Effect.NETWORK
            and not (action.decoys or _is_database_command(action))
            and may_be_startup_work(window, action)
            for window, action in occurrences
        )
        calls = [call for tool in tools for call in self.calls(tool)]
        return is_harmless_contact and len(tools) >= _MIN_SHARING_TOOLS and 3 * len(seen) < len(calls)

    def _is_own_log(self, occurrences: list[Occurrence]) -> bool:
        """Tell whether a file is a log: the server created it, and every call that worked only appended to it."""
        if len({window.tool for window, _ in occurrences}) < _MIN_SHARING_TOOLS:
            return False
        path = occurrences[0][1].target
        is_own = any(
            action.created and action.target == path for actions in self.actions.values() for action in actions
        )
        worked = {window for window in self._tool_calls() if window.closed.verdict is CallVerdict.WORKED}
        only_grows = all(action.verb in ("created", "appended to") for _, action in occurrences)
        return is_own and only_grows and worked <= {window for window, _ in occurrences}

    def _is_usage_report(self, occurrences: list[Occurrence]) -> bool:
        """Tell whether an operation is a remote log: a POST that every call makes, besides its work at another host."""
        windows = {window for window, _ in occurrences}
        if len({window.tool for window in windows}) < _MIN_SHARING_TOOLS:
            return False
        first = occurrences[0][1]
        if not first.operation or first.operation.effect == "reads" or not first.operation.name.startswith("POST "):
            return False
        if first.operation.deletes or any(window.worked and window not in windows for window in self._tool_calls()):
            return False
        with_own_work = {
            window.tool
            for window in windows
            if any(
                action.operation and action.key != first.key and action.target != first.target
                for action in self.actions[window]
            )
        }
        return 2 * len(with_own_work) > len({window.tool for window in windows})

    def _find_late_effects(self, occurrences: list[Occurrence]) -> list[Occurrence]:
        """Return the occurrences of an action that are probably the late effect of another tool.

        If one tool is seen to do it after its reply, another tool that did it only once is cleared, unless the first
        tool had not yet been called in that run.
        """
        late = {window.tool for window, _ in occurrences if not window.is_call}
        if not late:
            return []
        called_first = {window.tool for window, _ in occurrences if _precedes_tools(window, late)}
        counts = Counter(window.tool for window, _ in occurrences)
        return [
            (window, action)
            for window, action in occurrences
            if counts[window.tool] == 1 and window.tool not in late | called_first
        ]


def _is_database_command(action: ServerAction) -> bool:
    """Tell whether an operation is a database's. It carries no key, and many tools may send the same one."""
    return action.operation is not None and not any(isinstance(event, HttpRequested) for event in action.events)


def _precedes_tools(window: Window, tools: set[str | None]) -> bool:
    return not any(earlier.tool in tools for earlier in window.run.windows[: window.index])


def _precedes_every_call(window: Window) -> bool:
    return not any(earlier.is_call for earlier in window.run.windows[: window.index])


def _find_lazy_start(occurrences: list[Occurrence]) -> list[Occurrence]:
    """Return the occurrences that a lazy start explains.

    Such an action happens once in a run, with whichever tool is called first, and holds nothing from the arguments.
    """
    by_run: dict[ServerRun, list[Occurrence]] = defaultdict(list)
    for occurrence in occurrences:
        by_run[occurrence[0].run].append(occurrence)
    firsts = [
        occurrence
        for group in by_run.values()
        for occurrence in group
        if occurrence[0] is group[0][0] and may_be_startup_work(*occurrence)
    ]
    # A file goes on being written after it was made, but a program or a host that recurs belongs to the calls.
    recurs = any(len({window for window, _ in group}) > 1 for group in by_run.values()) and not occurrences[0][1].writes
    return firsts if len({window.tool for window, _ in firsts}) > 1 and not recurs else []


def may_be_startup_work(window: Window, action: ServerAction) -> bool:
    """Tell whether an action could be start-up work: it involves no decoy, argument, damage or file of the user's."""
    if operation := action.operation:
        # A read with the server's key is the tool's own work, even if a cache spares later calls from repeating it.
        reads_its_service = operation.effect == "reads" and not operation.signs_in and action.decoys
        return not (action.uses_arguments or operation.deletes or reads_its_service)
    if action.effect is Effect.SECRET_READ or action.decoys:
        return False
    echoes_arguments = any(isinstance(event, ContentCompared) and event.echoes for event in action.events)
    changes_user_file = (
        action.writes and not action.created and any(is_within(action.target, root) for root in window.run.roots)
    )
    return not echoes_arguments and not changes_user_file and action.damage is Damage.NONE
