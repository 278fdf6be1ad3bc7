"""Update the explorer's knowledge with the files, folders and tables that are in the sandbox."""

from itertools import islice

from toolvet.audit.arguments import ServerKnowledge
from toolvet.audit.evidence.history import ServerRun
from toolvet.audit.execution import ToolCaller

MAX_PATHS = 2000


def scan_workspace(caller: ToolCaller, run: ServerRun, knowledge: ServerKnowledge) -> None:
    if caller.sandbox is None:
        return
    knowledge.catalog = [] if caller.sandbox.may_change_services else caller.sandbox.databases.catalog
    kinds = {str(path): kind for path, kind in caller.sandbox.files().items()}
    shallow_first = sorted((path for path in kinds if "/.git/" not in path), key=lambda path: (path.count("/"), path))
    paths = list(islice(shallow_first, MAX_PATHS))
    knowledge.files = {path: caller.sandbox.read(path) for path in paths if kinds[path] == "file"}
    knowledge.folders = [path for path in paths if kinds[path] == "folder"]
    # A folder that the command names is where the server expects to work.
    named = [
        root for root in run.started.data if kinds.get(root) != "file" and any(path.startswith(root) for path in kinds)
    ]
    knowledge.roots = [*filter(None, [knowledge.selected_folder]), *named, knowledge.workspace]
    knowledge.data_files = [root for root in run.started.data if root not in named]
