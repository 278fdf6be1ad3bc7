"""Store every check and every alert in SQLite. Several watchers and readers may share the file."""

import hashlib
import time
from collections import Counter
from collections.abc import Collection
from math import ceil
from pathlib import Path
from typing import Self

from msgspec import Struct, json
from msgspec.structs import astuple

from toolvet.config import Config
from toolvet.contract.watch.alerts import AlertState, Sample, decide_alerts
from toolvet.contract.watch.objectives import ObjectiveStatus, decide_objective_alert
from toolvet.contract.watch.periods import current_for_s
from toolvet.core.notify import Notification
from toolvet.core.results import Report, Result, State
from toolvet.core.store import open_database, transaction

_MIGRATIONS = (
    """
    CREATE TABLE samples (server TEXT NOT NULL, time REAL NOT NULL, health TEXT NOT NULL,
                          seconds REAL NOT NULL, cause TEXT NOT NULL);
    CREATE INDEX samples_by_server ON samples (server, time);
    CREATE INDEX samples_by_time ON samples (time);
    CREATE TABLE standings (server TEXT PRIMARY KEY, standing BLOB NOT NULL);
    CREATE TABLE alerts (id TEXT PRIMARY KEY, time REAL NOT NULL, alert BLOB NOT NULL, settled INTEGER NOT NULL);
    CREATE TABLE deliveries (alert TEXT NOT NULL REFERENCES alerts ON DELETE CASCADE, channel TEXT NOT NULL,
                             PRIMARY KEY (alert, channel));
    """,
    "CREATE TABLE objectives (id TEXT PRIMARY KEY, status BLOB NOT NULL);",
    "CREATE TABLE alerted_objectives (id TEXT PRIMARY KEY);",
)


class Summary(Struct, frozen=True, kw_only=True):
    """Availability and latency over the stored checks of one server."""

    server: str
    checks: int
    last: Sample | None
    stale: bool = False
    """Whether the last check is too old to say how the server is now."""
    availability: float | None
    """The share of "up" among the checks that found it up or down. Refused credentials count as neither."""
    p50_s: float | None
    """The latency percentiles cover only the checks that found the server up."""
    p95_s: float | None
    p99_s: float | None


class WatchReport(Report, kw_only=True):
    """The report of `toolvet watch --once`."""

    command: str = "watch"
    history: list[Summary]
    objectives: list[ObjectiveStatus] = []


class HealthHistory:
    """The database of health checks, alerts and their deliveries."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = open_database(path, _MIGRATIONS)

    @classmethod
    def of(cls, config: Config) -> Self:
        """Open a configuration's history.

        Each has its own file, since two in one folder may use the same server name.
        """
        if config.path is None and not config.sources:
            config_key = repr([(server.url, server.command, server.args) for server in config.servers.values()])
        elif config.path is None or config.path.name == "toolvet.yaml":
            return cls(config.data_folder / "history.db")
        else:
            config_key = config.path.name
        return cls(config.data_folder / f"history-{hashlib.sha256(ascii(config_key).encode()).hexdigest()[:12]}.db")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def record(self, sample: Sample, drifts: list[Result], threshold: int) -> list[Notification]:
        """Store a check, and queue and return the alerts that it raises."""
        execute = self._database.execute
        with transaction(self._database):
            state, alerts = decide_alerts(self.alert_state(sample.server), sample, drifts, threshold)
            execute("INSERT INTO samples VALUES (?, ?, ?, ?, ?)", astuple(sample))
            execute("REPLACE INTO standings VALUES (?, ?)", (sample.server, json.encode(state)))
            self._queue(alerts, sample.time)
        return alerts

    def record_objective(self, status: ObjectiveStatus) -> list[Notification]:
        """Store how an objective stands, and queue and return the alerts that this raises."""
        execute = self._database.execute
        with transaction(self._database):
            is_alerted = bool(execute("SELECT 1 FROM alerted_objectives WHERE id = ?", (status.id,)).fetchone())
            alerts = decide_objective_alert(self.objective(status.id), status, is_alerted=is_alerted)
            execute("REPLACE INTO objectives VALUES (?, ?)", (status.id, json.encode(status)))
            if status.state is State.NO_FINDING_OBSERVED:
                execute("DELETE FROM alerted_objectives WHERE id = ?", (status.id,))
            elif alerts:
                execute("REPLACE INTO alerted_objectives VALUES (?)", (status.id,))
            self._queue(alerts, status.time)
        return alerts

    def objective(self, objective_id: str) -> ObjectiveStatus | None:
        row = self._database.execute("SELECT status FROM objectives WHERE id = ?", (objective_id,)).fetchone()
        return json.decode(row[0], type=ObjectiveStatus) if row else None

    def _queue(self, alerts: list[Notification], raised: float) -> None:
        for alert in alerts:
            self._database.execute("INSERT INTO alerts VALUES (?, ?, ?, 0)", (alert.id, raised, json.encode(alert)))

    def alert_state(self, server: str) -> AlertState:
        row = self._database.execute("SELECT standing FROM standings WHERE server = ?", (server,)).fetchone()
        return json.decode(row[0], type=AlertState) if row else AlertState()

    def samples(self, server: str, since: float = 0.0) -> list[Sample]:
        """Return a server's checks, oldest first. `since` is in seconds since 1970."""
        rows = self._database.execute(
            "SELECT * FROM samples WHERE server = ? AND time >= ? ORDER BY time", (server, since)
        )
        return [Sample(*row) for row in rows]

    def summary(self, server: str, since: float = 0.0, interval_s: float = 60) -> Summary:
        samples = self.samples(server, since)
        counts = Counter(sample.health for sample in samples)
        seconds = sorted(sample.seconds for sample in samples if sample.health == "up")
        p50, p95, p99 = (seconds[ceil(share * len(seconds)) - 1] if seconds else None for share in (0.5, 0.95, 0.99))
        up_or_down = counts["up"] + counts["down"]
        return Summary(
            server=server,
            checks=len(samples),
            last=samples[-1] if samples else None,
            stale=bool(samples) and time.time() - samples[-1].time > current_for_s(samples, interval_s),
            availability=counts["up"] / up_or_down if up_or_down else None,
            p50_s=p50,
            p95_s=p95,
            p99_s=p99,
        )

    def alerts(self) -> list[Notification]:
        """Return all stored alerts, oldest first."""
        return self._select_alerts("1")

    def undelivered(self, channel: str | None = None) -> list[Notification]:
        """Return the alerts not yet delivered to this channel or, without a channel, to at least one channel."""
        return self._select_alerts(
            "NOT settled AND id NOT IN (SELECT alert FROM deliveries WHERE channel = ?)", channel
        )

    def mark_delivered(self, alert: Notification, channel: str) -> None:
        self._database.execute("REPLACE INTO deliveries SELECT id, ? FROM alerts WHERE id = ?", (channel, alert.id))

    def mark_finished(self, channels: Collection[str]) -> None:
        """Mark as finished the alerts that all of these channels have received.

        The channels are those configured at present, so a webhook whose address was corrected gets the backlog.
        """
        self._database.execute(
            """UPDATE alerts SET settled = 1 WHERE NOT settled AND ? = (SELECT count(*) FROM deliveries
               WHERE alert = alerts.id AND channel IN (SELECT value FROM json_each(?)))""",
            (len(channels), json.encode(list(channels)).decode()),
        )

    def delete_old(self, before: float) -> None:
        self._database.execute("DELETE FROM samples WHERE time < ?", (before,))
        self._database.execute("DELETE FROM alerts WHERE time < ?", (before,))

    def _select_alerts(self, condition: str, *values: object) -> list[Notification]:
        rows = self._database.execute(f"SELECT alert FROM alerts WHERE {condition} ORDER BY rowid", values)
        return [json.decode(alert, type=Notification) for (alert,) in rows]
