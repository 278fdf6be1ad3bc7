"""What a test sees of a server's use of a stand-in."""

from tests.operations.wrappers import write_wrapper
from toolvet import Project

USES_A_DATABASE = """
connection = socket.create_connection(("db.example.com", 5432))

def exchange(message):
    connection.sendall(message)
    received = b""
    while not received.endswith(b"Z\\0\\0\\0\\5I"):
        received += connection.recv(4096)

def sized(body):
    return (len(body) + 4).to_bytes(4, "big") + body

exchange(sized(b"\\0\\3\\0\\0user\\0app\\0database\\0shop\\0\\0"))

@tool(inputSchema=takes())
def wipe():
    exchange(b"Q" + sized(b"DELETE FROM orders\\0"))
    return "done"

@tool(inputSchema=takes())
def rest():
    return "done"
"""


def test_a_write_on_a_connection_that_is_open_already_is_an_effect(tmp_path):
    write_wrapper(tmp_path, USES_A_DATABASE, sandbox={})
    with Project(tmp_path / "toolvet.yaml").connect() as server:
        server.call("rest").assert_effects()
        server.call("wipe").assert_effects("network")
        server.call("rest").assert_effects()
