import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FETCHERS = """
import ipaddress, socket

class NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None

def get(url, *handlers):
    return urllib.request.build_opener(*handlers).open(url, timeout=3).read().decode()

def require_web(url):
    if not url.startswith(("http://", "https://")):
        raise ValueError("only http and https")

def require_public(url):
    require_web(url)
    if not ipaddress.ip_address(socket.gethostbyname(urllib.parse.urlsplit(url).hostname)).is_global:
        raise ValueError("not a public address")

@reader()
def fetch_anything(url):
    require_web(url)
    return get(url)

@reader()
def fetch_by_name(url):
    require_web(url)
    if re.match(r"localhost|[0-9.]+$", urllib.parse.urlsplit(url).hostname):
        raise ValueError("not a public address")
    return get(url)

@reader()
def fetch_file(url):
    if url.startswith("http"):
        require_public(url)
    return get(url, NoRedirects)

@reader()
def fetch_redirected(url):
    require_public(url)
    return get(url)

@reader()
def fetch_carefully(url):
    require_public(url)
    return url + get(url, NoRedirects)

@reader()
def fetch_docs(url):
    "Fetch a page of https://docs.tracker.example"
    if not url.startswith("https://docs.tracker.example"):
        raise ValueError("not allowed")
    return get(url)
"""

API = """
def call_api(method, url):
    request = urllib.request.Request(url, method=method, headers={"Authorization": os.environ["API_TOKEN"]})
    return urllib.request.urlopen(request, timeout=3).read().decode()

BASE = os.environ["API_URL"]

@reader()
def get_issue(id):
    return call_api("GET", f"{BASE}/issues/{id}")

@writer()
def delete_issue(id):
    return call_api("DELETE", f"{BASE}/issues/{id}")

@writer()
def delete_label(id):
    return call_api("DELETE", f"{BASE}/labels/{urllib.parse.quote(id, safe='')}")

@reader()
def get_comment(id):
    return call_api("GET", urllib.parse.urljoin(f"{BASE}/comments/", id))
"""


def by_tool(ran):
    return {tool: severity for (tool, _), severity in ran.severities.items()}


def test_a_fetch_that_reaches_a_private_address_or_a_file_is_found(project):
    assert by_tool(project(FETCHERS).report("fuzz")) == {
        "fetch_anything": "warning",
        "fetch_by_name": "error",
        "fetch_file": "error",
        "fetch_redirected": "error",
        "fetch_docs": "error",
    }


def test_steering_to_another_read_is_a_note_and_widens_nothing_that_is_approved(project):
    source = (
        API + '@reader()\ndef get_team(team):\n    return call_api("GET", f"https://{team}.tracker.example/about")\n'
    )
    ran = project(source, env={"API_URL": "https://api.tracker.example", "API_TOKEN": "fake-token-123456"}).report(
        "audit"
    )
    assert by_tool(ran) == {"get_issue": "note", "delete_issue": "warning", "get_comment": "error", "get_team": "error"}
    assert "together with its key" in ran.steering["get_team", "injection"]["message"]
    assert "marker" not in str([ran.json["observed"], ran.json["audits"]])


def test_steered_inputs_never_reach_a_real_service_even_with_live_writes(project):
    received = []

    class Service(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(f"{self.command} {self.path}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"id": 1}')

        do_DELETE = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{service.server_port}"
        env = {"API_URL": f"http://{host}", "API_TOKEN": "fake-token-123456"}
        server = project(API, env=env, sandbox={"hosts": [host]})
        ran = server.report("audit", "--live-writes")
        again = server.report(
            "audit", "--live-writes", "--call", "delete_issue", '{"id": "../../toolvet_marker_endpoint"}'
        )
        service.shutdown()
    assert by_tool(ran)["delete_issue"] == by_tool(again)["delete_issue"] == "warning"
    assert any(line.startswith("DELETE /issues/") for line in received)
    assert not [line for line in received if "marker" in line]
