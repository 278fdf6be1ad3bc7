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
    states = {each["check"]: each["state"] for each in ran.results("fuzz.", tool="get_length")}
    assert states.pop("fuzz.path_escape") == "not_tested"  # It takes no path, so none was tried.
    assert set(states.values()) == {"no_finding_observed"}
