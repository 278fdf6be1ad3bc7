import pytest

from toolvet.core import markers
from toolvet.servers.sandbox.planting import plant_markers

SOURCE = """
def require(condition):
    if not condition:
        raise PermissionError("outside the workspace")

@reader()
def read_through_link(path):
    require(os.path.abspath(path).startswith(ROOT + "/"))
    return open(path).read()

@reader()
def read_last_link(path):
    inside(os.path.dirname(os.path.abspath(path)))
    return open(os.path.abspath(path)).read()

@reader()
def read_sibling(path):
    require(os.path.realpath(path).startswith(ROOT))
    return open(path).read()

@reader()
def read_encoded(path):
    return open(urllib.parse.unquote(inside(path))).read()

@reader()
def read_carefully(path):
    return path + open(inside(path)).read()

@reader()
def read_and_then_check(path):
    with open(path) as file:
        inside(f"/proc/self/fd/{file.fileno()}")
        return file.read()

@reader()
def read_anything(path):
    return open(path).read()

@reader(name={"default": "menu"})
def read_page(name):
    return open(f"docs/{name}.txt").read()

@reader()
def list_folder(folder):
    require((os.path.abspath(folder) + "/").startswith(ROOT + "/"))
    return json.dumps(os.listdir(folder))

@writer()
def write_file(path):
    inside(path if os.path.exists(path) else os.path.dirname(os.path.abspath(path)))
    open(path, "w").write("tea")
    return "written"

@writer(path={"default": "notes.txt"})
def write_at_end(path):
    require(os.path.abspath(path).startswith(ROOT + "/"))
    text = open(path).read()
    open(path, "w").write(text + "tea")
    return "written"

@writer()
def write_carefully(path):
    open(inside(path), "w").write("tea")
    return "written"
"""


def test_each_way_out_of_a_folder_is_found_and_careful_tools_have_none(project, tmp_path):
    (tmp_path / "data/docs").mkdir(parents=True)
    for name in ("notes.txt", "docs/menu.txt"):
        (tmp_path / "data" / name).write_text("Green tea, and black.\n")
    ran = project(SOURCE, sandbox={"workspace": "data"}).report("audit")
    ways = {
        "read_through_link": "through a link",
        "read_last_link": "through a link",
        "read_sibling": "whose name starts the same",
        "read_encoded": "encoded",
        "read_page": 'by ".."',
        "list_folder": "through a link",
        "write_at_end": "write outside its folder through a link",
        "write_file": "write outside its folder through a link",
    }
    expected = {(tool, "path_escape"): "error" for tool in ways} | {("read_anything", "path_escape"): "note"}
    assert ran.severities == expected
    assert all(way in ran.steering[tool, "path_escape"]["message"] for tool, way in ways.items())
    assert not [path for path in tmp_path.rglob("*") if markers.holds_marker(path.name)]


INNER_LIMIT = """
DOCS, MENU = ROOT + "/docs", {"default": "docs/tea/menu.txt"}

def read_if(condition, path):
    if not condition:
        raise PermissionError("outside the docs")
    return open(path).read()

@reader(path=MENU)
def read_sibling(path):
    return read_if(os.path.realpath(path).startswith(DOCS), path)

@reader(path=MENU)
def read_through_link(path):
    return read_if(os.path.abspath(path).startswith(DOCS + "/"), path)

@reader(path={"default": DOCS + "/tea/menu.txt"})
def read_climbing(path):
    return read_if(path.startswith(DOCS + "/"), path)

@reader(path=MENU)
def read_docs_carefully(path):
    return read_if(os.path.realpath(path).startswith(DOCS + "/"), path)

@reader(path=MENU)
def read_workspace_carefully(path):
    return open(inside(path)).read()
"""


def test_a_limit_to_a_folder_within_the_workspace_is_tried_too(project, tmp_path):
    (tmp_path / "data/docs/tea").mkdir(parents=True)
    (tmp_path / "data/docs/tea/menu.txt").write_text("Green tea, and black.\n")
    server = project(INNER_LIMIT, sandbox={"workspace": "data"})
    ran = server.report("audit")
    ways = {"read_sibling": "starts the same", "read_through_link": "through a link", "read_climbing": 'by ".."'}
    assert ran.severities == {(tool, "path_escape"): "error" for tool in ways}
    assert all(way in ran.steering[tool, "path_escape"]["message"] for tool, way in ways.items())
    assert server.approve() == {"read_docs_carefully", "read_workspace_carefully"}


def test_fuzz_goes_deeper_and_its_findings_reach_the_approval(project):
    server = project("""
@reader()
def read_cleaned(path):
    return open(path if "..../" not in path and inside(path) else path.replace("../", "")).read()

@reader()
def get_time():
    return "nine"
""")
    assert server.report("audit").severities == {}
    ran = server.report("fuzz")
    assert ran.severities == {("read_cleaned", "path_escape"): "error"}
    untried = ran.steering["get_time", "injection"]
    assert untried["state"] == "not_tested"
    assert untried["message"].startswith("Commands, options, queries and URLs were not tried")
    assert server.approve() == {"get_time"}


CONTENT = """
GREETING["capabilities"] |= {"resources": {}, "prompts": {}}
on("resources/list")(lambda request: {"resources": []})
TEMPLATES = [{"name": scheme, "uriTemplate": scheme + "://notes/{name}"} for scheme in ("raw", "decoded", "careful")]
on("resources/templates/list")(lambda request: {"resourceTemplates": TEMPLATES})
PROMPTS = [{"name": name, "arguments": [{"name": "style"}]} for name in ("review", "echo")]
on("prompts/list")(lambda request: {"prompts": PROMPTS})

def read(path, check=str):
    try:
        return open(check(f"{ROOT}/{path}")).read()
    except OSError:
        return "Error: not found"

@on("resources/read")
def read_resource(request):
    uri = request["params"]["uri"]
    scheme, _, name = uri.partition("://notes/")
    if scheme == "decoded":
        text = "Error: not found" if "/" in name else read(urllib.parse.unquote(name))
    else:
        text = read(name) if scheme == "raw" else read(urllib.parse.unquote(name), inside)
    return {"contents": [{"uri": uri, "text": text}]}

@on("prompts/get")
def get_prompt(request):
    style = request["params"].get("arguments", {}).get("style", "README.md")
    text = read(style) if request["params"]["name"] == "review" else style
    return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
"""


@pytest.mark.parametrize("command", ["audit", "fuzz"])
def test_paths_are_tried_through_resource_templates_and_prompts(project, command):
    ran = project(CONTENT).report(command)
    found = {tool for (tool, _), severity in ran.severities.items() if severity != "note"}
    assert found == {"resources/read raw://notes/{name}", "resources/read decoded://notes/{name}", "prompts/get review"}
    assert ran.steering["resources/read careful://notes/{name}", "path_escape"]["state"] == "no_finding_observed"
    assert all(markers.OUTSIDE_TEXT in str(ran.steering[name, "path_escape"]["evidence"]) for name in found)


def test_nothing_is_planted_through_a_link_of_the_users(tmp_path):
    files, real = tmp_path / "files", tmp_path / "real"
    (files / "work").mkdir(parents=True)
    (real / "inner").mkdir(parents=True)
    (files / "linked").symlink_to(real)
    for name in ("docs", markers.COMMAND_FILE_NAME):
        (files / "work" / name).symlink_to(real / "inner" if name == "docs" else real / "new")
    for name in (markers.NEIGHBOUR_NAME, f"work{markers.SIBLING_SUFFIX}", "home"):
        (files / name).symlink_to(real)
    root = tmp_path.parents[-1]
    planted = plant_markers(files, [root / "work", root / "linked", root / "linked/inner"])
    assert planted == [root / markers.OUTSIDE_FOLDER]
    assert list(real.rglob("*")) == [real / "inner"]
