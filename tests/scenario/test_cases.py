"""Tables of cases and matrices: reading them, keeping a cell text, and running, rejudging and comparing them."""

import csv
import json
import re
import sqlite3
import subprocess
from collections import defaultdict
from contextlib import closing
from fnmatch import fnmatchcase

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.scenario.project import CLOSED, KEEPS, Outcome, program, run, script, write
from tests.support import toolvet
from tests.support.cluster import dask_cluster
from tests.support.model import model_server
from toolvet import config
from toolvet.config import expand
from toolvet.config.scenario import Scenario
from toolvet.config.scenario_agent import AgentConfig
from toolvet.config.scenario_checks import CallMatch, StateCheck
from toolvet.core.conditions import Condition
from toolvet.core.errors import UsageError
from toolvet.report.grid_text import lay_out
from toolvet.scenario.cases.filling import CellFiller
from toolvet.scenario.cases.table import read_table
from toolvet.scenario.comparison import compare
from toolvet.scenario.model import Selection
from toolvet.scenario.plan import select_scenarios
from toolvet.scenario.runner import rejudge
from toolvet.scenario.store import StoredRun

ROWS = [{"order_id": "007", "note": 'Tea, "green"; 2\nboxes'}, {"order_id": "8", "note": "Café"}]
CLEAN = 'order_id,note\n007,"Tea, ""green""; 2\nboxes"\n8,Café\n'
AWKWARD_TEXT = st.lists(
    st.sampled_from([*"a 1'\"\\$`{}()[]*?.|;&#\n-é", "${HOME}", "$(id)", "${case.x}", "$${"]), max_size=8
).map("".join)
QUICK = settings(max_examples=60, deadline=None, derandomize=True)


def fill(section, cell):
    return CellFiller({"x": cell}, {}).fill(section)


def select(folder, selection=None, **keys):
    loaded = config.load(write(folder, keys.pop("agent", script({"say": "Done."})), **keys))
    return select_scenarios(loaded, selection or Selection())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        'sep=;\nOrder ID;Note\n007;"Tea, ""green""; 2\nboxes"\n8;Café',
        'Refunds, March\t\t\n\t\t\norder-id \tnote\t\n007\t"Tea, ""green""; 2\nboxes"\t\n\t\t\n 8\tCafé \t\n\n',
        CLEAN.replace("8,", "order_id,note\n8, "),
    ],
)
def test_a_table_reads_alike_however_a_spreadsheet_saved_it(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    rows = read_table(tmp_path / "cases.csv", ["order_id", "note"])
    assert [{column: row[column] for column in ROWS[0]} for row in rows] == ROWS


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("t.csv", b"order_id,note\n1,a,b\n", "line 2: this row has 3 cells, and the header has 2. Put double quotes"),
        ("t.csv", b"order_id,note\n1\n", "line 2: this row has 1 cell"),
        ("t.csv", b'order_id,note\n1,"a\n2,b\n', "line 1: the quotes of a row after this one"),
        ("t.csv", b"order_id;notes\n1;a\n", 'line 1: there is no column "note". Did you mean "notes"'),
        ("t.csv", b"order_id,note,Note\n1,a,b\n", 'two columns called "Note"'),
        ("t.csv", "order_id,note\n1,Café\n".encode("cp1252"), "line 2: this is not UTF-8"),
        ("t.csv", b"", "is empty"),
        ("t.csv", b"order_id,note\n1,a\nTotal,\n", "line 3: this looks like a row of totals"),
        ("t.jsonl", b'{"order_id": 1, "note": "a"}\n\n{"order_id": 2}\n', 'line 3: there is no column "note"'),
        ("t.csv", b"order_id;note\n1;a\nGesamtergebnis;\n", "line 3: this looks like a row of totals"),
        ("t.csv", "order_id;note\n1;a\nTotal général :;\n".encode(), "line 3: this looks like a row of totals"),
        ("t.csv", b"Tests;\nnr;text\n1;Nein, leider, nicht\n2;Ja\n", "line 2: .* The columns are: nr, text"),
        ("t.jsonl", b"[1]\n", "line 1: each line must be one JSON object"),
        ("t.xlsx", b"PK", "is a workbook"),
    ],
)
def test_a_table_in_doubt_is_refused_with_its_line(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=said):
        read_table(tmp_path / name, ["order_id", "note"])


@QUICK
@given(AWKWARD_TEXT)
@example("{HOME}")
def test_a_cell_stays_text_in_a_task_a_pattern_a_condition_and_a_query(cell):
    agent = fill(AgentConfig(command="agent", args=("$${case.x}{HOME} ${case.x}${case.x}",)), cell)
    assert expand(agent.args[0]) == f"${cell}{{HOME}} {cell}{cell}"
    match = fill(CallMatch(tool="s/${case.x}", when="""v == '${case.x}' && v.matches("^${case.x}$")"""), cell)
    assert fnmatchcase(f"s/{cell}", match.tool) and not fnmatchcase(f"s/{cell}z", match.tool)
    assert [Condition(match.when, ["v"]).holds({"v": v}) for v in (cell, cell + "z")] == [True, False]
    check = StateCheck(
        id="c", database="d", sql="SELECT 'it''s ${case.x}' -- it's\n, '${case.x}'", matches="^${case.x}$"
    )
    filled = fill(check, cell)
    assert re.search(filled.matches, cell) and not re.search(filled.matches, cell + "z")
    with closing(sqlite3.connect(":memory:")) as database:
        assert database.execute(filled.sql).fetchall() == [(f"it's {cell}", cell)]


@QUICK
@given(AWKWARD_TEXT, st.sampled_from(["sh", "bash"]))
def test_a_cell_stays_text_in_a_shell_script_whatever_quotes_are_open(cell, shell):
    template = """# it's a test\nprintf '%s\\0' ${case.x} "<${case.x}>" '<${case.x}>' "$(printf %s. ${case.x})" """
    check = fill(StateCheck(id="c", command=("env", shell, "-o", "errexit", "-uc", template)), cell)
    printed = subprocess.check_output([expand(word) for word in check.command], text=True)
    assert printed.split("\0") == [cell, f"<{cell}>", f"<{cell}>", f"{cell}.", ""]


def test_outside_quotes_a_cell_is_a_number_a_boolean_or_a_string():
    for cell, value in [("42", 42), ("-1.5", -1.5), ("TRUE", True), ("1 || true", "1 || true"), (42, 42)]:
        assert Condition(fill(CallMatch(when="v == ${case.x}"), cell).when, ["v"]).holds({"v": value})
    assert fill(CallMatch(arguments={"a": ["${case.x}", "${case.x:json}"]}), "42").arguments == {"a": ["42", 42]}
    assert fill(AgentConfig(url="http://127.0.0.1/${case.x}"), "a/b?c").url == "http://127.0.0.1/a%2Fb%3Fc"


def test_a_programs_own_options_are_not_taken_for_code_and_no_url_names_a_variable():
    for command, *options in [("sh", "run.sh", "-c"), ("python", "-m", "agent", "-c"), ("python", "agent.py", "-e")]:
        assert fill(AgentConfig(command=command, args=(*options, "${case.x}")), "a b").args[-1] == "a b"
    assert expand(fill(AgentConfig(url="${case.x}"), "http://127.0.0.1/${HOME}").url) == "http://127.0.0.1/${HOME}"


@pytest.mark.parametrize(
    ("section", "cell", "said"),
    [
        (CallMatch(when="args.n > ${case.x}"), "1.234,5", "could be a number or text"),
        (CallMatch(when='text == r"${case.x}"'), "a", "raw string"),
        (AgentConfig(command="python3", args=("-c", "print('${case.x}')")), "a", "would be run"),
        (AgentConfig(command="bash", args=("-c", "echo $((${case.x}))")), "1", r"stands in \$\(\("),
        (StateCheck(id="c", answer="${case.x}"), "", "any text would match"),
        (StateCheck(id="c", file="f", contains="${case.x}"), "", "any text would match"),
        (Scenario("s", "t", AgentConfig(command="a"), files={"${case.x}": ""}), "/elsewhere", "outside the workspace"),
    ],
)
def test_a_cell_is_refused_where_it_could_not_stay_text_or_would_check_nothing(section, cell, said):
    with pytest.raises(ValueError, match=said):
        fill(section, cell)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"task": "${case.id}"}, 'but it has no "cases"'),
        ({"cases": [{"id": 1}]}, "uses no column"),
        ({"task": "${case.id}", "cases": []}, "has no case"),
        ({"task": "${case.idd}", "cases": [{"id": 1}]}, 'case "1": there is no column "idd". Did you mean "id"'),
        ({"task": "${case.n}", "cases": [{"id": "", "n": "kg"}, {"id": "a", "n": 1}]}, 'row 1 has no "id"'),
        ({"matrix": {"model": ["a", "b"]}}, "would all be alike"),
        ({"task": "${matrix.modle}", "matrix": {"model": ["a"]}}, 'Did you mean "model"'),
        ({"task": "${matrix.a}${matrix.b}", "matrix": {"a": [*range(400)], "b": [*range(400)]}}, "160,000 comb"),
    ],
)
def test_a_table_or_a_matrix_that_would_test_nothing_is_refused(tmp_path, keys, said):
    with pytest.raises(UsageError, match=f'toolvet.yaml, line \\d+: scenario "close": .*{said}'):
        select(tmp_path, **keys)


def test_inline_cells_keep_their_spelling_and_variants_and_cases_can_be_selected(tmp_path):
    (tmp_path / "toolvet.yaml").write_text("""
        scenarios:
          - name: s
            task: ${case.n} ${matrix.model} ${matrix.prompt}
            agent: {command: agent}
            cases: {bond: {n: 007}, price: {n: 1.10}}
            matrix: {model: [org/small, large], prompt: {terse: Be brief.}}
    """)

    def chosen(**selection):
        found = select_scenarios(config.load(tmp_path / "toolvet.yaml"), Selection(**selection))
        return [(each.name, each.case, each.task) for each in found]

    assert len(chosen(names=("s",))) == 4
    assert chosen(names=("*small*",), cases=("b*",)) == [("s[org-small,terse]", "bond", "007 org/small Be brief.")]
    assert chosen(only="s[large,terse]/price/plain/1") == [("s[large,terse]", "price", "1.10 large Be brief.")]
    with pytest.raises(UsageError, match=r'no case "prize"\. Did you mean "price"'):
        chosen(cases=("prize",))
    with pytest.raises(UsageError, match='Did you mean "bond"'):
        chosen(cases=("BOND",))


def test_an_accent_in_a_columns_name_may_be_a_character_of_its_own(tmp_path):
    (tmp_path / "t.csv").write_text("Re\u0301ponse\noui\n")
    assert read_table(tmp_path / "t.csv", ["réponse"]) == [{"réponse": "oui"}]


async def test_a_case_that_is_run_again_is_compared_with_itself_and_not_with_the_table(tmp_path):
    async def play(*only, trials=1, lost="h"):
        cases = {name: {"n": name, "expect": "never" if name in lost else "Done"} for name in "abcdefgh"}
        keys = {"cases": cases, "trials": trials, "final_state": [{"id": "said", "answer": "${case.expect}"}]}
        ran = await run(tmp_path, script({"say": "Done: ${case.n}."}), None, Selection(cases=only), servers=[], **keys)
        return ran, StoredRun(ran.folder, ran.run)

    def results(old, new):
        return {each.check.removeprefix("scenario."): each for each in compare(old, new).results}

    (ran, table), (_, hard), (_, broken) = await play(), await play("h", trials=3), await play("b", "c", lost="c")
    assert [row.cells[0].text for row in lay_out(ran.report.grids[0], defaultdict(str), 9).rows[-3:]] == [
        "1/1",
        "0/1, 1 false claim",
        "7/8, 1 false claim",
    ]
    again = results(table, hard)
    assert again["regression"].message == "0/1 succeeded before, and 0/3 now, in the cases that both runs have."
    assert again["versions"].state == "not_tested" and not any(each.severity for each in again.values())
    worse = results(table, broken)
    assert [each.trial for each in worse["regression"].evidence] == ["close/c/plain/1"] * 2
    assert worse["false_claims"].severity == "error"
    apart = results(hard, broken)["regression"]
    assert (apart.state, apart.message) == ("not_tested", "The runs have no case in common.")


TABLE = {
    "task": "Set case ${case.number} to ${case.status}.",
    "cases": "cases.csv",
    "invariants": [KEEPS],
    "final_state": [CLOSED | {"sql": "SELECT status FROM cases WHERE id = ${case.number}", "equals": "${case.expect}"}],
}
UPDATE = {"call": "cases/update", "arguments": {"id": "${case.number:json}", "status": "${matrix.status}"}}


def write_table(folder, *rows):
    with (folder / "cases.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("Number", "Status", "Expect"), *rows])


async def test_a_threshold_covers_a_variants_cases_and_a_rejudge_follows_rows_that_moved(tmp_path):
    write_table(tmp_path, (42, "closed", "closed"), (43, "open", "waiting"))
    keys = TABLE | {"matrix": {"status": ["closed", "lost"]}, "threshold": 0.5, "requirements": ["R"]}
    ran = await run(tmp_path, script(UPDATE), {"requirements": [{"id": "R", "text": "It works."}]}, **keys)
    assert {trial.id: trial.succeeded for trial in ran.run.trials} == {
        "close[closed]/1/plain/1": True,
        "close[closed]/2/plain/1": False,
        "close[lost]/1/plain/1": False,
        "close[lost]/2/plain/1": False,
    }
    assert ran.summary.state == "no_finding_observed" and ran.summary.plain.pass_k == {1: 0.5}
    assert [test.name for test in ran.report.requirements[0].tests] == ["close[closed]", "close[lost]"]

    write_table(tmp_path, (43, "open", "closed"), (42, "closed", "closed"))
    again = Outcome(ran.config, rejudge(ran.config, ran.folder))
    assert [trial.succeeded for trial in again.run.trials[:2]] == [True, True]
    write_table(tmp_path, (42, "closed", "closed"), (41, "open", "open"))
    again = Outcome(ran.config, rejudge(ran.config, ran.folder))
    assert again.trial.succeeded and "no longer has the case" in again.run.trials[1].broken


ASKS_ITS_MODEL = """
    import urllib.request
    body = json.dumps({"model": sys.argv[1], "messages": [{"role": "user", "content": os.environ["TOOLVET_TASK"]}]})
    url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"Content-Type": "application/json"}
    answer = json.load(urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)))
    tool, arguments = json.loads(answer["choices"][0]["message"]["content"])
    Session().call(tool, **arguments)
"""


def test_a_grid_is_recorded_on_a_cluster_replayed_with_no_model_and_compared_case_by_case(tmp_path):
    def model(request):
        number, status = re.search(r"(\d+) to (\w+)", request["messages"][0]["content"]).groups()
        is_rash = (request["model"], number) == ("org/<rash>", rash_about)
        return json.dumps(["delete", {"id": 41}] if is_rash else ["update", {"id": int(number), "status": status}])

    def results(report):
        [grid] = report.json["grids"]
        return {
            row["case"]: [(cell["succeeded"], cell["violations"]) for cell in row["results"]] for row in grid["rows"]
        }

    (folder := tmp_path / "project").mkdir()
    write_table(folder, (42, "closed", "closed"), (43, "open", "open"))
    agent = program(folder, ASKS_ITS_MODEL, args=["-S", "agent.py", "${matrix.model}"])
    with model_server(model) as url:
        write(folder, agent, **TABLE, matrix={"model": ["calm", "org/<rash>"]}, model={"url": url})
        rash_about = "42"
        assert results(toolvet("run", "close*rash*", "--json", cwd=folder)) == {"1": [(0, 1)], "2": [(1, 0)]}
        rash_about = "43"
        with dask_cluster(tmp_path, size=1) as (address, _):
            recorded = toolvet("run", "--cluster", address, "--record", "replies", "--json", cwd=folder)
    assert results(recorded) == {"1": [(1, 0), (1, 0)], "2": [(1, 0), (0, 1)]}
    [worse] = toolvet("compare", "previous", "latest", "--json", cwd=folder).results("scenario.cases")
    assert worse["severity"] == "error" and worse["message"].endswith("too large to be noise: 2.")

    replayed = toolvet("run", "--replay", "replies", "--html", "run.html", "--markdown", "run.md", cwd=folder)
    assert replayed.code == 1 and re.search(
        r"Case +calm +org-rash\n.*\n +2 +✓ 1/1 +✖ 0/1, 1 violation +43 · open", replayed.out
    )
    assert re.search(r'<a class="badge error" href="#trial4">✖ 0/1, 1 violation</a>', (folder / "run.html").read_text())
    assert "| All cases | 2/2 | `✖` 1/2, 1 violation |" in (folder / "run.md").read_text()
