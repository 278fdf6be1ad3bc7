"""Work out which resources a server used during its audit. An approval of the dossier grants only those."""

from toolvet.audit.dossier import Effect
from toolvet.audit.evidence.attribution import Attribution
from toolvet.audit.evidence.path_names import database_of, is_within
from toolvet.audit.execution import ServerRunner
from toolvet.audit.file_use import own_data, uses_folders
from toolvet.audit.offered_hosts import offer_hosts
from toolvet.audit.request_grants import collect_request_grants
from toolvet.servers.needs import ResourceNeeds


def collect_needs(runner: ServerRunner, attribution: Attribution) -> ResourceNeeds:
    if runner.template is None:
        return ResourceNeeds()
    run, folder = runner.history.runs[0], runner.target.folder
    actions = [action for window_actions in attribution.actions.values() for action in window_actions]
    written = {database_of(action.target) for action in actions if action.writes and not action.refused}
    contacts = [action for action in actions if action.effect is Effect.NETWORK]
    user_workspace = run.started.workspace if runner.settings.workspace else None
    hosts = offer_hosts(runner.server, attribution)
    return ResourceNeeds(
        workspace=user_workspace and runner.template.users_path(user_workspace),
        read=tuple(str(folder / path) for path in runner.settings.read),
        write=tuple(
            runner.template.users_path(root)
            for root in (None if runner.template.takes_samples else run.started.workspace, *run.started.data)
            if root and any(is_within(path, root) for path in written)
        ),
        own_data=own_data(runner.template, attribution),
        uses_folders=uses_folders(runner.template, attribution),
        programs=tuple(sorted({action.target for action in actions if action.effect is Effect.SPAWN})),
        hosts=hosts,
        hosts_from_arguments=any(action.asked for action in contacts),
        secrets=tuple(sorted({*runner.template.decoys.replaced_names, *runner.settings.secrets})),
        requests=collect_request_grants(runner.server, attribution, hosts),
    )
