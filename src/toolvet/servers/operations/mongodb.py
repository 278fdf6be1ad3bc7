"""Name a MongoDB command as an operation, such as `find orders` or `aggregate $out orders`, and decide its effect."""

import re
from collections.abc import Mapping
from typing import Any

from toolvet.core.trace.sensor_events import Operation, OperationEffect

_READING = """
    aggregate buildinfo collstats connectionstatus connpoolstats count currentop datasize dbhash dbstats distinct
    explain find getcmdlineopts getdefaultrwconcern getlog getmore getparameter hostinfo listcollections listcommands
    listdatabases listindexes listsearchindexes listshards mapreduce ping replsetgetconfig replsetgetstatus rolesinfo
    serverstatus top usersinfo whatsmyuri
"""
_WRITING = re.compile(
    r"insert|update|findandmodify|bulkwrite|create|rename|collmod|grant|revoke|set|shutdown|compact|reindex|convertto"
    r"|clone|applyops|killop|shard|reshard|enablesharding|move"
)
_DELETING = re.compile(r"delete|drop")
_WRITING_STAGES = ("$out", "$merge")


def mongodb_operation(command: Mapping[str, Any]) -> Operation:
    """Return the operation of one command document, whose first key is the command's name."""
    name, subject = next(iter(command.items()), ("command", None))
    verb = name.lower()
    deletes = _DELETING.match(verb) is not None or (verb == "findandmodify" and bool(command.get("remove")))
    output = _output_of(verb, command)
    effect: OperationEffect = "reads" if verb in _READING.split() else "undecided"
    if deletes or output or _WRITING.match(verb):
        effect = "writes"
    words = [
        word for word in (name, output, subject) if isinstance(word, str) and re.fullmatch(r"[\w$.-]{1,100}", word)
    ]
    return Operation(name=" ".join(words) or "command", effect=effect, deletes=deletes)


def _output_of(verb: str, command: Mapping[str, Any]) -> str | None:
    """Return the stage or option by which a command that otherwise reads stores its result."""
    if verb == "mapreduce":
        out = command.get("out")
        return None if isinstance(out, Mapping) and "inline" in out else "out"
    pipeline = command.get("pipeline")
    if verb != "aggregate" or command.get("explain") is True or not isinstance(pipeline, list):
        return None
    return next(
        (key for stage in pipeline if isinstance(stage, Mapping) for key in stage if key in _WRITING_STAGES), None
    )
