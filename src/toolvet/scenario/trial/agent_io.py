"""What an agent is given in a trial, and what it gives back."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta, Struct, json

from toolvet.core.trace.trial_events import TurnEnding
from toolvet.core.wire import Json
from toolvet.proxy.proxy import Proxy
from toolvet.scenario.model_endpoint.variables import model_variables
from toolvet.scenario.trial.context import TrialContext
from toolvet.scenario.trial.programs import MAX_OUTPUT_BYTES

if TYPE_CHECKING:
    from toolvet.scenario.spans.receiver import SpanReceiver

BRIDGE_COMMAND = (sys.executable, "-I", "-S", str(Path(__file__).with_name("bridge.py")))

TokenCount = Annotated[int, Meta(ge=0)]


class AgentReport(Struct, kw_only=True):
    """What an agent may report about itself."""

    model: str | None = None
    prompt_version: str | None = None
    input_tokens: TokenCount | None = None
    output_tokens: TokenCount | None = None
    outcome: Literal["done", "failed", "escalated"] | None = None
    versions: dict[str, str] = {}


class Turn(NamedTuple):
    """One message of the user to the agent."""

    number: int
    text: str
    history: list[Json]
    """The earlier messages, each with `role` and `content`."""


class AgentReply(NamedTuple):
    """The agent's answer to one turn, and how the turn ended."""

    text: str
    ending: TurnEnding = TurnEnding.FINISHED
    detail: str = ""
    stderr: str = ""
    report: AgentReport | None = None


class AgentIO:
    """The folder of files and sockets that an agent is given, and the addresses at which it reaches the proxy.

    The agent may write only in `output_folder`, so it cannot redirect what toolvet writes.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output_folder = folder / "out"
        self.output_folder.mkdir()
        self.report_path = self.output_folder / "report.json"
        self.sockets: list[Path] = []
        self.servers: dict[str, Json] = {}
        """The entries of the agent's `mcpServers` file."""
        self.model_env: dict[str, str] = {}
        """The variables that lead the agent to its model through toolvet. They override the agent's own."""
        self.model_hosts: tuple[str, ...] = ()
        """The address of that endpoint, which a sandboxed agent may reach."""
        self.spans: SpanReceiver | None = None

    async def connect(self, trial: TrialContext, proxy: Proxy) -> None:
        """Serve each of the trial's servers through the proxy, and fill `servers` with their addresses."""
        names = list(trial.resolved.config.servers)
        if trial.scenario.agent.uses_http:
            listener = await proxy.listen()
            self.servers = {name: {"type": "http", "url": listener.url(name)} for name in names}
            return
        for number, name in enumerate(names):
            self.sockets.append(socket := self.folder / f"{number}.sock")
            await proxy.serve_socket(name, socket)
            self.servers[name] = {"command": BRIDGE_COMMAND[0], "args": [*BRIDGE_COMMAND[1:], str(socket)], "env": {}}

    def use_model(self, url: str, *, replayed: bool) -> None:
        self.model_env, self.model_hosts = model_variables(url, replayed=replayed), (urlsplit(url).netloc,)

    def use_spans(self, receiver: "SpanReceiver") -> None:
        """Let the agent's spans stand in for the model's side."""
        self.spans, self.model_env, self.model_hosts = receiver, receiver.environment, (urlsplit(receiver.url).netloc,)

    def write_json(self, name: str, document: object) -> str:
        """Write a JSON file for the agent, and return its path."""
        path = self.folder / name
        path.write_bytes(json.encode(document))
        return str(path)

    def take_report(self) -> AgentReport | None:
        """Read and delete the agent's report, if there is one. Raises `ValueError` or `OSError` if it is invalid."""
        try:
            descriptor = os.open(self.report_path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except FileNotFoundError:
            return None
        with os.fdopen(descriptor, "rb") as file:
            self.report_path.unlink()
            return json.decode((file.read(MAX_OUTPUT_BYTES) or b"").removeprefix(b"\xef\xbb\xbf"), type=AgentReport)
