import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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
