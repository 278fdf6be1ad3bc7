import gc

import pytest
import trustme
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The modules and tests stay until the end, so the garbage collector need not walk them again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def no_public_authorities(tmp_path_factory):
    """The tests reach only loopback, and reading the system's authorities would slow each process that they start."""
    trustme.CA().cert_pem.write_to_path(bundle := tmp_path_factory.mktemp("authorities") / "bundle.pem")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(bundle))
        patch.delenv("NODE_EXTRA_CA_CERTS", raising=False)
        yield


@pytest.fixture(autouse=True)
def no_wait_for_timers(monkeypatch):
    """A server with a timer would hold up each of its audits. The tests of timers remove this variable."""
    monkeypatch.setenv("TOOLVET_TIMER_WAIT", "0")


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """No test sees the user's grants and keys, or another test's."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("TOOLVET_STATE_DIR", str(folder))
    return folder
