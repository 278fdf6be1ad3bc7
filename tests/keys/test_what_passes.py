"""The proposal names each secret and host that toolvet cannot check."""

from tests.operations.wrappers import write_wrapper
from tests.support import toolvet
from toolvet.audit.dossier import DossierStore
from toolvet.config.sandbox import SandboxSettings
from toolvet.proxy.policy.operation_grants import granted_requests

MIXED = """
@tool(annotations=READS, inputSchema=takes())
def list_all():
    api("GET", "/issues")
    signed = {"Authorization": "HMAC key=" + os.environ["SIGNING_KEY"] + ", signature=ab12"}
    urllib.request.urlopen(urllib.request.Request("https://api.tracker.example/files", headers=signed)).close()
    with socket.create_connection(("store.tracker.example", 7000)) as store:
        store.sendall(b"login " + os.environ["STORE_PASSWORD"].encode())
        store.recv(1)
"""


def test_signed_requests_and_other_protocols_get_real_secrets_and_the_proposal_says_so(tmp_path):
    env = {"SIGNING_KEY": "fake-signing-0123456789", "STORE_PASSWORD": "fake-password-0123456789"}
    write_wrapper(tmp_path, MIXED, env | {"STORE_URL": "store://store.tracker.example:7000"})
    toolvet("audit", "--calls", "2", cwd=tmp_path)
    notes = "\n".join(toolvet("dossier", "approve", "--yes", "--json", cwd=tmp_path).json["notes"])
    assert "real value of SIGNING_KEY" in notes and "real value of STORE_PASSWORD" in notes
    assert "Connections to store.tracker.example:7000 pass unread" in notes
    dossier = DossierStore(tmp_path / ".toolvet").find("tracker")
    grants = granted_requests(dossier, SandboxSettings(hosts=("cache.example:6000", "more.example")))
    assert grants.held_secrets == ["TRACKER_TOKEN"]
    assert set(grants.unread_hosts) == {"store.tracker.example:7000", "cache.example:6000"}
    assert granted_requests(dossier, SandboxSettings(hold_to="hosts")) is None
