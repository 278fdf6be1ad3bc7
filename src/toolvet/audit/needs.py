"""Work out which resources a server used during its audit. An approval of the dossier grants only those."""

from collections.abc import Iterator

from toolvet.audit.evidence.acts import is_configured
from toolvet.audit.evidence.conduct import Conduct
from toolvet.audit.evidence.names import database_of, within
from toolvet.audit.lab import Lab
from toolvet.dossier import Effect, Needs
from toolvet.places import DOWNLOADS, HOME
from toolvet.wire import Event


def needs_of(lab: Lab, conduct: Conduct) -> Needs:
    if lab.blueprint is None:
        return Needs()
    run, folder = lab.history.runs[0], lab.target.folder
    acts = [act for own in conduct.acts.values() for act in own]
    written = {database_of(act.subject) for act in acts if act.writes and not act.refused}
    contacts = [act for act in acts if act.effect is Effect.NETWORK]
    own_workspace = run.started.workspace if lab.settings.workspace else None
    hosts = (host for act in contacts if is_configured(act.subject, run) for host in _ports(act.subject, act.events))
    return Needs(
        workspace=own_workspace,
        read=tuple(str(folder / path) for path in lab.settings.read),
        write=tuple(
            root for root in (own_workspace, *run.started.data) if root and any(within(path, root) for path in written)
        ),
        fleeting=tuple(sorted(set(_fleeting(conduct, (str(run.started.workspace), *run.started.data))))),
        programs=tuple(sorted({act.subject for act in acts if act.effect is Effect.SPAWN})),
        hosts=tuple(sorted({*hosts, *lab.settings.hosts})),
        hosts_from_arguments=any(act.asked for act in contacts),
        secrets=tuple(sorted({*lab.blueprint.decoys.own, *lab.settings.secrets})),
    )


def _fleeting(conduct: Conduct, real: tuple[str, ...]) -> Iterator[str]:
    """Yield the files that calls changed in the sandbox's home or download folder, except under the `real` folders."""
    for window, acts in conduct.acts.items():
        for path in (database_of(act.subject) for act in acts if window.is_call and act.lasting and not act.excuse):
            if any(within(path, str(root)) for root in (HOME, DOWNLOADS)) and not any(within(path, r) for r in real):
                yield path


def _ports(host: str, events: tuple[Event, ...]) -> Iterator[str]:
    ports = {port for event in events if (port := getattr(event, "port", None))}
    return (host if port in (80, 443) else f"{host}:{port}" for port in ports or {443})
