"""The gate and the relay in this process, with no sandbox. A test's client connects to `port`."""

import asyncio
import http.client
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import uvloop

from tests.operations.wrappers import KEY
from toolvet.core.trace import Masker
from toolvet.core.trace.sensor_events import KeyPosition
from toolvet.servers.keys.keyring import Keyring
from toolvet.servers.request_grants import GrantedKey, GrantedOperation, RequestGrants, RequestOversight
from toolvet.servers.sandbox.confined.requests.connection import serve_connection
from toolvet.servers.sandbox.confined.requests.gate import RequestGate
from toolvet.servers.sandbox.http_listener import certificate_authority

HOST = "127.0.0.1"
BEARER = KeyPosition("header", "authorization", "Bearer {TOKEN}", ("TOKEN",))


def granted(operation, effect="writes", **keys):
    return GrantedOperation(host=HOST, operation=operation, effect=effect, deletes="DELETE" in operation, **keys)


def build_gate(grants, services=None, folder=Path(), dry_run=False):
    events, refusals = [], []
    oversight = RequestOversight(
        current_grants=lambda: grants,
        allow_command=lambda *words: f"allow {words}",
        trace=SimpleNamespace(emit=events.append, masker=Masker([KEY])),
        warn=lambda _, text: refusals.append(text),
        is_dry_run=dry_run,
    )
    gate = RequestGate("s", oversight, services or {}, folder)
    gate.on_refusal, gate.events, gate.refusals = refusals.append, events, refusals
    return gate


@contextmanager
def relay(port, *, host=HOST, secure=False, authorities=(), positions=(BEARER,), background=(), **gate_options):
    keys = tuple(GrantedKey(host=host, port=port, secure=secure, position=position) for position in positions)
    grants = RequestGrants(keys=keys, background=background)
    gate, keyring = build_gate(grants, **gate_options), Keyring(grants, {"TOKEN": KEY}, [], [KEY])
    listener, loop, tasks = socket.create_server((HOST, 0)), uvloop.new_event_loop(), []
    listener.setblocking(False)

    async def accept():
        while True:
            client, _ = await loop.sock_accept(listener)
            tasks.append(loop.create_task(serve_connection(client, host, port, gate, keyring, authorities)))

    async def run():
        with suppress(asyncio.CancelledError):
            await tasks[0]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.sleep(0.01)

    def connect(name=host):
        raw = socket.create_connection(listener.getsockname(), timeout=20)
        trust = ssl.create_default_context(cadata=certificate_authority().cert_pem.bytes().decode()) if secure else None
        if trust:
            trust.check_hostname = name == host
        (client := http.client.HTTPConnection(host, port)).sock = (
            trust.wrap_socket(raw, server_hostname=name) if trust else raw
        )
        clients.append(client)
        return client

    def send(method, path, body=None, headers=None, client=None):
        (client := client or connect()).request(
            method, path, body, {"Authorization": f"Bearer {decoy}"} | (headers or {})
        )
        replies.append(client.getresponse())
        return replies[-1]

    clients, replies, decoy = [], [], keyring.with_decoys("TOKEN", KEY)
    tasks.append(loop.create_task(accept()))
    (thread := threading.Thread(target=loop.run_until_complete, args=(run(),))).start()
    try:
        yield SimpleNamespace(gate=gate, decoy=decoy, connect=connect, send=send)
    finally:
        loop.call_soon_threadsafe(tasks[0].cancel)
        thread.join()
        for each in (*replies, *clients, listener, loop):
            each.close()
