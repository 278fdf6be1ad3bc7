"""Where no stand-in can satisfy a server, the report says what to give it."""

from tests.operations.wrappers import write_wrapper
from tests.support import toolvet

LOCAL_SERVICE = """
@tool(annotations=READS, inputSchema=takes())
def list_cards():
    return api("GET", "/cards", base="http://127.0.0.1:8765", key=False)
"""


def test_a_start_that_fails_on_made_up_answers_names_the_stand_in(tmp_path):
    write_wrapper(tmp_path, 'api("GET", "/version")\nraise SystemExit("unsupported edition")')
    [failure] = toolvet("audit", "--json", cwd=tmp_path).results("health.start", severity="error")
    assert "A stand-in made up the answers of api.tracker.example" in str(failure)
    assert "Run the command alone" not in str(failure)


def test_a_service_on_an_unnamed_loopback_port_is_served_once_the_advice_is_followed(tmp_path):
    write_wrapper(tmp_path, LOCAL_SERVICE)
    [finding] = toolvet("audit", "--json", "--calls", 2, cwd=tmp_path).results(
        "audit.undeclared_egress", state="finding"
    )
    assert "put the URL with its port under `env`" in finding["message"]
    write_wrapper(tmp_path, LOCAL_SERVICE, {"CARDS_URL": "http://127.0.0.1:8765"})
    ran = toolvet("audit", "--json", "--calls", 2, cwd=tmp_path)
    assert ran.code == 0 and "GET /cards" in ran.out
