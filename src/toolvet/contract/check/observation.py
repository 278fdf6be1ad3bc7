"""Connect to one server and record each stage: start, handshake, list, probes and load. Other modules judge it."""

import re
from collections.abc import Callable, Sequence, Set
from time import perf_counter

from msgspec import Struct, field
from msgspec.structs import replace

from toolvet.config import Config, known_secrets
from toolvet.config.probe import Probe
from toolvet.config.variables import escape_variables
from toolvet.contract.check.load import LoadResult, run_load_test
from toolvet.contract.check.probing import Prober, ProbeResult, label_effects
from toolvet.contract.lock import LockedProbe, LockedServer, merge_operations
from toolvet.contract.placeholders import PlaceholderFilter, build_placeholder_filter
from toolvet.core.trace import Masker, Trace
from toolvet.core.wire import Event, Json
from toolvet.servers.calls import CallRecord
from toolvet.servers.client import ClientSession, ServerError
from toolvet.servers.content.reading import ReadAttempts, read_content
from toolvet.servers.content.requests import GET_PROMPT
from toolvet.servers.inventory import Inventory
from toolvet.servers.opening import OpenOptions, Purpose, RunningServer, open_server
from toolvet.servers.opening.listing import connect_and_list
from toolvet.servers.provenance import provenance
from toolvet.servers.replies import LockedReply

Progress = Callable[[str], None]

_DATE_OR_TIME = re.compile(r"\b\d{4}-\d\d-\d\d(?:T[\d:.]+Z?)?|\b\d\d?/\d\d?/\d{4}|\b\d\d?:\d\d(?::[\d.]+)?(?: [AP]M)?")


def ignore_progress(_: str) -> None:
    """Discard a progress message."""


class ObservationPlan(Struct, frozen=True, kw_only=True):
    """What to run while a server is observed."""

    probes: Sequence[Probe] | None = None
    """Explored probes to run in place of the user's. They run only in a sandbox."""
    variant: str | None = None
    samples: int = 1
    repeat: int = 1
    concurrency: int = 1
    is_for_lock: bool = False
    """Whether prompts are read twice, to learn which of them have a text that can be locked."""


class ServerObservation(Struct, kw_only=True):
    """Everything that was recorded during one connection to a server."""

    name: str
    placeholders: PlaceholderFilter
    timings: dict[str, float] = field(default_factory=dict)
    """The duration in seconds of each stage that was reached."""
    failure: ServerError | None = None
    inventory: Inventory | None = None
    list_failures: dict[str, ServerError] = field(default_factory=dict)
    """Why a list other than the tools is missing from the inventory, by the name of its field."""
    declared: LockedServer | None = None
    """The inventory in the form of a lock entry. A list that failed is None there."""
    probe_results: list[ProbeResult] = field(default_factory=list)
    later_samples: list[list[ProbeResult]] = field(default_factory=list)
    content_attempts: list[ReadAttempts] = field(default_factory=list)
    content_results: list[ProbeResult] = field(default_factory=list)
    """The last read of each resource, template and prompt."""
    content_repeats: list[list[ProbeResult]] = field(default_factory=list)
    load: LoadResult | None = None
    events: list[Event] = field(default_factory=list)

    @property
    def background_effects(self) -> set[str]:
        """The network effects seen while a background process ran. Timing decides which call each one lands in."""
        results = (result for sample in (self.probe_results, *self.later_samples) for result in sample)
        return {effect for result in results for effect in result.effects.background or ()}

    def to_locked_probe(self, index: int, background: Set[str] = frozenset()) -> LockedProbe | None:
        """Return the probe at `index` in locked form, widened by the later samples, or None if it got no reply.

        `background` adds the background effects of other observations to the probe's unsteady effects.
        """
        result = self.probe_results[index]
        if result.reply is None:
            return None
        reply, effects = result.reply, result.effects.labels
        for later in (sample[index] for sample in self.later_samples):
            reply = reply.widen(later.reply or reply)
            if effects is not None:
                effects = tuple(sorted({*effects, *(later.effects.labels or ())}))
        samples = [result.effects, *(sample[index].effects for sample in self.later_samples)]
        operations = merge_operations(operation for sample in samples for operation in sample.operations or ())
        stand_in = any(sample.stand_in for sample in samples)
        if stand_in:  # The shape would be toolvet's invention, and no promise of the server's.
            reply = LockedReply(reply.ending, reply.code, wording=reply.wording)
        return LockedProbe(
            tool=self.placeholders(result.probe.tool),
            arguments=self.placeholders(result.probe.arguments),
            reply=self.placeholders.apply_to_struct(reply),
            effects=effects,
            operations=None if effects is None else tuple(map(self.placeholders.apply_to_struct, operations)),
            stand_in=stand_in,
            unsteady=() if result.effects.background is None else tuple(sorted(self.background_effects | background)),
            text=None if stand_in else self._steady_prompt_text(index),
        )

    def _steady_prompt_text(self, index: int) -> str | None:
        samples = [sample[index] for sample in (self.probe_results, *self.later_samples)]
        if not samples[0].probe.tool.startswith(GET_PROMPT) or samples[0].probe.varies:
            return None
        first, *others = {_DATE_OR_TIME.sub("<time>", self.placeholders(sample.text)) for sample in samples}
        return None if others or not first else first


async def observe_server(config: Config, name: str, plan: ObservationPlan, progress: Progress) -> ServerObservation:
    """Connect to the server, carry out the plan and return what was recorded.

    Raises `IncompleteError` if a sandbox is required and none works.
    """
    trace = Trace(Masker(known_secrets(config)))
    purpose = Purpose.CHECK if plan.probes is None else Purpose.EXPLORE
    async with (
        open_server(config, name, purpose, OpenOptions(variant=plan.variant)) as server,
        server.start() as running,
    ):
        observation = ServerObservation(
            name=name,
            placeholders=build_placeholder_filter(config, server.target, trace.masker, server.workspace),
        )
        trace.listeners.append(observation.events.append)
        started = perf_counter()
        try:
            await _run_stages(config, running, plan, trace, observation, lambda stage: progress(f"{name}: {stage}"))
        except ServerError as error:
            observation.failure = error
            observation.timings[error.stage] = perf_counter() - started - sum(observation.timings.values())
    return observation


async def _run_stages(
    config: Config,
    running: RunningServer,
    plan: ObservationPlan,
    trace: Trace,
    observation: ServerObservation,
    progress: Progress,
) -> None:
    probes = config.server(observation.name).probes if plan.probes is None else plan.probes
    progress("starting")
    variables, labeller = config.variables(running.server.workspace), label_effects(running, trace)

    def on_connect(session: ClientSession) -> None:
        observation.timings |= session.timings
        progress("listing")

    async with connect_and_list(running, trace, on_connect) as listed:
        session, observation.inventory, observation.list_failures, observation.timings["list"] = listed
        # Read the provenance after the start, because only then has the launcher fetched the package.
        declared = LockedServer.from_inventory(
            observation.placeholders.apply_to_struct(observation.inventory), provenance(session.target)
        )
        observation.declared = replace(declared, **dict.fromkeys(listed.failures))
        prober = Prober(session, variables, labeller)
        if probes:
            progress("probing")
            observation.probe_results = await prober.run(probes)
            observation.timings["probes"] = sum(result.seconds for result in observation.probe_results)
            observation.later_samples = [await prober.run(probes) for _ in range(plan.samples - 1)]
        if plan.probes is None and config.server(observation.name).read_content:
            await _read_content(session, prober, plan, observation)
        if plan.repeat > 1:
            trace.listeners.remove(observation.events.append)  # Keeps memory bounded. Lint needs no more events.
            observation.load = await run_load_test(
                session,
                Prober(session, variables),
                observation.probe_results,
                plan.repeat,
                plan.concurrency,
                progress,
            )


async def _read_content(
    session: ClientSession, prober: Prober, plan: ObservationPlan, observation: ServerObservation
) -> None:
    latest: dict[str, ProbeResult] = {}

    async def read(name: str, arguments: Json) -> CallRecord | None:
        probe = Probe(name, {key: escape_variables(value) for key, value in arguments.items()})
        [latest[name]] = await prober.run([probe])
        return latest[name].call

    assert observation.inventory
    observation.content_attempts = await read_content(session, observation.inventory, read)
    observation.content_results = list(latest.values())
    if plan.is_for_lock:
        repeats = [
            (await prober.run([first.probe]))[0] if first.reply and name.startswith(GET_PROMPT) else first
            for name, first in latest.items()
        ]
        observation.content_repeats = [repeats]
