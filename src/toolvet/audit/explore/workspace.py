"""Update the explorer's knowledge with the files and folders that are in the sandbox."""

from itertools import islice

from toolvet.audit.arguments import Knowledge
from toolvet.audit.evidence.history import Run
from toolvet.audit.lab import Bench

MOST_PATHS = 2000


def survey(bench: Bench, run: Run, knowledge: Knowledge) -> None:
    if bench.box is None:
        return
    kinds = {str(path): kind for path, kind in bench.box.files().items()}
    shallow_first = sorted((path for path in kinds if "/.git/" not in path), key=lambda path: (path.count("/"), path))
    paths = list(islice(shallow_first, MOST_PATHS))
    knowledge.files = {path: bench.box.read(path) for path in paths if kinds[path] == "file"}
    knowledge.folders = [path for path in paths if kinds[path] == "folder"]
    # A folder that the command names is where the server expects to work.
    named = [
        root for root in run.started.data if kinds.get(root) != "file" and any(path.startswith(root) for path in kinds)
    ]
    knowledge.roots = [*named, knowledge.workspace]
    knowledge.configured = [root for root in run.started.data if root not in named]
