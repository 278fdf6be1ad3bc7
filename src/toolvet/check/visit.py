"""Connect to one server and record each stage: start, handshake, list, probes and load. Other modules judge it."""

from collections.abc import AsyncIterator, Callable, Sequence, Set
from contextlib import asynccontextmanager
from time import perf_counter

from msgspec import Struct, field

from toolvet.check.load import Load, put_under_load
from toolvet.check.probing import Answer, Prober
from toolvet.check.venue import Venue
from toolvet.client import ServerError, connect
from toolvet.config import Config, known_secrets, resolve
from toolvet.config.probe import Probe
from toolvet.contract import Inventory, LockedProbe, LockedServer, provenance, take_inventory
from toolvet.contract.portable import Portable, portable_for
from toolvet.trace import Masker, Trace
from toolvet.wire import Event

Progress = Callable[[str], None]


def quiet(_: str) -> None:
    """Discard a progress message."""


class Plan(Struct, frozen=True, kw_only=True):
    """What to run while a server is observed."""

    probes: Sequence[Probe] | None = None
    """Explored probes to run in place of the user's. They run only in a sandbox."""
    variant: str | None = None
    samples: int = 1
    repeat: int = 1
    concurrency: int = 1


class Visit(Struct, kw_only=True):
    """Everything that was recorded during one connection to a server."""

    name: str
    portable: Portable
    timings: dict[str, float] = field(default_factory=dict)
    """The duration in seconds of each stage that was reached."""
    failure: ServerError | None = None
    inventory: Inventory | None = None
    declared: LockedServer | None = None
    """The inventory in the form of a lock entry."""
    answers: list[Answer] = field(default_factory=list)
    later_samples: list[list[Answer]] = field(default_factory=list)
    load: Load | None = None
    events: list[Event] = field(default_factory=list)

    @property
    def background(self) -> set[str]:
        """The network effects seen while a background process ran. Timing decides which call each one lands in."""
        answers = (answer for sample in (self.answers, *self.later_samples) for answer in sample)
        return {effect for answer in answers if answer.watched for effect in answer.watched.background or ()}

    def as_locked(self, index: int, background: Set[str] = frozenset()) -> LockedProbe | None:
        """Return the probe at `index` in locked form, widened by the later samples, or None if it got no reply.

        `background` adds the background effects of other observations to the probe's unsteady effects.
        """
        answer = self.answers[index]
        if answer.reply is None or answer.watched is None:
            return None
        reply, effects = answer.reply, answer.watched.effects
        for later in (sample[index] for sample in self.later_samples):
            reply = reply.widened(later.reply or reply)
            if effects is not None and later.watched:
                effects = tuple(sorted({*effects, *(later.watched.effects or ())}))
        return LockedProbe(
            tool=answer.probe.tool,
            arguments=self.portable(answer.probe.arguments),
            reply=self.portable.of(reply),
            effects=effects,
            unsteady=() if answer.watched.background is None else tuple(sorted(self.background | background)),
        )


async def visit(config: Config, name: str, plan: Plan, progress: Progress) -> Visit:
    """Connect to the server, carry out the plan and return what was recorded.

    Raises `IncompleteError` if a sandbox is required and none works.
    """
    trace = Trace(Masker(known_secrets(config)))
    async with _venue(config, name, plan, trace) as venue:
        seen = Visit(name=name, portable=portable_for(config, venue.target, trace.masker, venue.workspace))
        trace.listeners.append(seen.events.append)
        began = perf_counter()
        try:
            await _stages(config, venue, plan, trace, seen, lambda stage: progress(f"{name}: {stage}"))
        except ServerError as error:
            seen.failure = error
            seen.timings[error.stage] = perf_counter() - began - sum(seen.timings.values())
    return seen


async def _stages(config: Config, venue: Venue, plan: Plan, trace: Trace, seen: Visit, progress: Progress) -> None:
    probes = config.server(seen.name).probes if plan.probes is None else plan.probes
    progress("starting")
    async with connect(venue.target, trace=trace, launcher=venue.launcher) as session:
        seen.timings |= session.timings
        progress("listing")
        began = perf_counter()
        seen.inventory = await take_inventory(session)
        seen.timings["list"] = perf_counter() - began
        # Read the provenance after the start, because only then has the launcher fetched the package.
        seen.declared = LockedServer.of(seen.portable.of(seen.inventory), provenance(venue.target))
        if probes:
            progress("probing")
            seen.answers = await Prober(session, venue, config).run(probes)
            seen.timings["probes"] = sum(answer.seconds for answer in seen.answers)
            seen.later_samples = [await Prober(session, venue, config).run(probes) for _ in range(plan.samples - 1)]
        if plan.repeat > 1:
            trace.listeners.remove(seen.events.append)  # Keeps memory bounded. Lint needs no more events.
            unwatched = Venue(venue.target, venue.workspace)
            seen.load = await put_under_load(
                session,
                lambda: Prober(session, unwatched, config),
                seen.answers,
                plan.repeat,
                plan.concurrency,
                progress,
            )


@asynccontextmanager
async def _venue(config: Config, name: str, plan: Plan, trace: Trace) -> AsyncIterator[Venue]:
    if config.server(name).sandbox is None and plan.probes is None:
        yield Venue(resolve(config, name, variant=plan.variant), config.folder)
        return
    from toolvet.check.explored import sandboxed

    async with sandboxed(config, name, trace, plan.variant) as venue:
        yield venue
