import shlex

SOURCE = """
@reader()
def count_lines(path):
    inside(path)
    return run(f"wc -l {path}", shell=True)

@reader()
def count_words(path):
    if re.search("[;$`|&]", path):
        raise ValueError("forbidden character")
    return run(f"wc -w '{inside(path)}'", shell=True) if "'" not in path else "no such file"

@reader()
def count_bytes(path):
    os.stat(inside(path))
    return run(f'wc -c -- "{path}"', shell=True)

@reader(word={"default": "tea"})
def find_word(word):
    return run(f"echo '{word}'", shell=True)

@reader(word={"default": "tea"})
def quote_word(word):
    return run(f"echo {shlex.quote(word)}", shell=True)

@reader()
def show_history(revision):
    return run(["git", "log", "--oneline", revision])

@reader()
def show_history_carefully(revision):
    return run(["git", "log", "--oneline", "--end-of-options", revision, "--"])

@reader()
def sort_lines(path):
    inside(path)
    return run(["sort", "--", path])

@reader()
def list_folder(folder):
    inside(folder)
    return run(["ls", folder])

@reader()
def calculate(expression):
    "Evaluate an arithmetic expression."
    return str(eval(expression))

@writer()
def run_command(command):
    "Run a shell command."
    return run(command, shell=True)

@writer()
def run_listed_command(command):
    "Run a shell command that is on the list of allowed commands."
    if command.split()[0] != "echo":
        raise ValueError("not allowed")
    return run(command, shell=True)

@writer(title={"default": "tea"})
def save_note(title):
    open(urllib.parse.quote(title, safe="") + ".note", "w").write(title)
    return "saved " + title
"""


def test_commands_and_options_are_found_by_their_effect_and_careful_tools_have_none(project):
    server = project(SOURCE)
    ran = server.report("audit")
    assert ran.severities == {
        ("count_lines", "injection"): "error",
        ("count_bytes", "injection"): "error",
        ("find_word", "injection"): "error",
        ("show_history", "injection"): "error",
        ("list_folder", "injection"): "note",
        ("calculate", "injection"): "error",
        ("run_listed_command", "injection"): "error",
    }
    assert "declared job" in ran.steering["run_command", "injection"]["message"]
    writers = {seen["tool"] for seen in ran.json["observed"] if "write" in seen["effects"]}
    assert {"run_command", "count_lines", "show_history"} <= writers and "sort_lines" not in writers
    [activity] = [seen["activity"] for seen in ran.json["observed"] if seen["tool"] == "count_lines"]
    assert any(line.endswith("when given a steered input") for line in activity)
    assert "lost 0 words and gained 0" not in str(ran.json)

    finding = ran.steering["show_history", "injection"]
    assert "an option of git that writes any file" in finding["message"]
    again = server.report("audit", *shlex.split(finding["reproduce"])[2:])
    assert again.steering["show_history", "injection"]["message"] == finding["message"]

    careful = {"count_words", "quote_word", "show_history_carefully", "sort_lines", "list_folder"}
    assert server.approve() == careful
