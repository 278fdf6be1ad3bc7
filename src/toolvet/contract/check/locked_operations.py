"""Reduce the requests of a sandboxed call to what a lock holds: its operations and the names of their fields."""

from collections.abc import Iterable, Iterator

from toolvet.audit.execution import StepOutcome
from toolvet.contract.lock import LockedOperation
from toolvet.core.trace.sensor_events import OperationRequested, StreamOpened
from toolvet.servers.operations import CallArguments


def lock_operations(steps: Iterable[StepOutcome]) -> Iterator[LockedOperation]:
    for step in steps:
        arguments = CallArguments(step.arguments)
        for action in step.actions:
            if operation := action.operation:
                yield LockedOperation(
                    host=action.target,
                    operation=operation.name,
                    effect=operation.effect,
                    fields=tuple(sorted(operation.fields)),
                    unexplained=tuple(sorted(arguments.unexplained_fields(operation))),
                    addresses=tuple(sorted(arguments.fields_with_own_address(operation))),
                    at_start=not step.window.is_call,
                )


def rests_on_stand_in(step: StepOutcome, has_background_process: bool) -> bool:
    """Tell whether a call's reply may rest on an answer that toolvet made up, or on a connection that it kept back.

    While a background process runs, such as a browser, only the hosts that an argument named count.
    """
    events = (event for action in step.actions if action.asked or not has_background_process for event in action.events)
    return any(
        (isinstance(event, OperationRequested) and event.answered_by == "stand_in")
        or (isinstance(event, StreamOpened) and event.why == "withheld")
        for event in events
    )
