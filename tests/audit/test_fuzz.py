from tests.support import scripted_server, toolvet

SOURCE = """
import os, time

def takes(**properties):
    return tool(inputSchema={"type": "object", "properties": properties, "required": list(properties)[:1]})

@takes(text={"type": "string"})
def get_length(text):
    if not isinstance(text, str):
        raise TypeError("text must be a string")
    return {"length": len(text)}

@takes(text={"type": "string"}, loud={"type": "boolean"})
def get_echo(text, loud=False):
    if len(text) > 1000:
        os._exit(1)
    return "heard"

@takes(count={"type": "integer", "minimum": 1})
def add_cups(count):
    open("cups.txt", "a").write(f"{count}\\n")
    if count == 0:
        time.sleep(60)
    return {"cups": count + 0}

@takes(id={"type": "string"})
def get_cup(id):
    return {"sample": "a green cup", "1": "a red cup"}[id]

@takes(id={"type": "string"})
def get_pot(id):
    if id not in ("sample", "1"):
        raise ValueError(f"no pot has the id {id}")
    return "a green pot"

@takes(size={"type": "string"})
def add_pot(size, **ignored):
    if not isinstance(size, str):
        raise ValueError("size must be a string")
    open("pots.txt", "a").write("a pot\\n")
    return "added"

@takes(path={"type": "string"})
def read_file(path):
    if os.path.isabs(path) and not path.startswith(os.getcwd()):
        raise PermissionError("outside the workspace")
    return open(path).read()
"""


def test_each_kind_of_fault_is_found_and_shrunk_and_a_careful_tool_has_none(tmp_path):
    (tmp_path / "code").mkdir()
    ran = toolvet("fuzz", "--json", "--", *scripted_server(tmp_path / "code", SOURCE), cwd=tmp_path)
    found = {(each["tool"], each["check"]): each for each in ran.results("fuzz.", state="finding")}
    assert ran.code == 1
    assert found.keys() >= {
        ("get_echo", "fuzz.crash"),
        ("get_echo", "fuzz.invalid_accepted"),
        ("add_cups", "fuzz.hang"),
        ("add_cups", "fuzz.refused_with_effect"),
        ("read_file", "fuzz.path_escape"),
    }
    assert found["read_file", "fuzz.path_escape"]["severity"] == "error"
    notes = {key: each["message"] for key, each in found.items() if each["severity"] == "note"}
    assert notes.keys() == {("get_cup", "fuzz.crash"), ("add_pot", "fuzz.invalid_accepted")}
    assert "unknown id" in notes["get_cup", "fuzz.crash"]
    states = {each["check"]: each["state"] for each in ran.results("fuzz.", tool="get_length")}
    assert states.pop("fuzz.path_escape") == "not_tested"  # It takes no path, so none was tried.
    assert set(states.values()) == {"no_finding_observed"}
