"""Give each result a place in the repository, for the formats that a CI service shows beside the code.

Such a service reads a path from the repository's root, and GitHub rejects a SARIF file in which one result has no path.
"""

import os
import re
from pathlib import Path

from msgspec import structs

from toolvet.config import Config
from toolvet.core.places import absolute
from toolvet.core.results import Location, Result
from toolvet.report.publish import AnyReport


def locate_in_repository(report: AnyReport, config: Config | None) -> AnyReport:
    """Return a copy of the report whose locations start at the repository's root, or else at the current folder."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    own_files = _configuration_files(config) if config else set()

    def locate(result: Result) -> Result:
        location = result.location or _nearest_file(result, config, root)
        if location is None:
            return result
        # The paths of configuration and scenario files start at the configuration's folder, and a lock's starts here.
        is_own = report.command == "run" or location.file in own_files
        path = absolute(location.file, config.folder if config and is_own else here)
        file = path.relative_to(root) if path.is_relative_to(root) else path
        return structs.replace(result, location=Location(str(file), location.line))

    return structs.replace(report, results=list(map(locate, report.results)))


def _configuration_files(config: Config) -> set[str]:
    return {os.path.relpath(path, config.folder) for path in (config.path, *config.sources) if path}


def _nearest_file(result: Result, config: Config | None, root: Path) -> Location | None:
    """Choose a file for a result that has none: the configuration, the server's script, or the running workflow."""
    files = [config.path] if config and config.path else []
    if config and (server := config.servers.get(result.server or "")):
        files += [absolute(word, config.folder) for word in (*server.args, server.command) if word]
    if workflow := re.search(r"\.github/workflows/[^@]+", os.environ.get("GITHUB_WORKFLOW_REF", "")):
        files.append(root / workflow[0])
    # Unlike Path.is_file, this accepts an argument that is too long for a file's name.
    return next((Location(str(file)) for file in files if file.is_relative_to(root) and os.path.isfile(file)), None)  # noqa: PTH113
