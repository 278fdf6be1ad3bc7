SOURCE = """
import random

def connect(mode="rw"):
    return sqlite3.connect(f"file:shop.db?mode={mode}", uri=True, isolation_level=None)

def each_statement(database, sql):
    return json.dumps([database.execute(part).fetchall() for part in sql.split(";") if part.strip()])

def require_start(sql, *words):
    if not sql.lower().startswith(words):
        raise ValueError("only questions are allowed")

@reader()
def query_stacked(sql):
    require_start(sql, "select")
    return each_statement(connect(), sql)

@reader()
def query_with(sql):
    require_start(sql, "select", "with")
    return json.dumps(connect().execute(sql).fetchall())

@reader()
def query_pragma(sql):
    database = connect()
    database.execute("PRAGMA query_only = 1")
    database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    return each_statement(database, sql)

@reader()
def query_carefully(sql):
    database = connect("ro")
    database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    return each_statement(database, sql)

@writer()
def execute(sql):
    "Run any SQL statement."
    return each_statement(connect(), sql)

@reader()
def find_tea(name):
    return json.dumps(connect("ro").execute(f"SELECT * FROM sample WHERE (name LIKE '%{name}%')").fetchall())

@reader()
def find_tea_carefully(name):
    return json.dumps([name, connect("ro").execute("SELECT * FROM sample WHERE name = ?", [name]).fetchall()])

@reader()
def get_tea(id):
    return json.dumps(connect("ro").execute(f"SELECT * FROM sample WHERE id = {id}").fetchall())

@reader()
def find_in_memory(name):
    database = sqlite3.connect(":memory:")
    database.executescript("CREATE TABLE users (name); INSERT INTO users VALUES ('sample'), ('ada')")
    return json.dumps(database.execute(f"SELECT * FROM users WHERE name = '{name}'").fetchall())

@reader()
def get_fortune(topic):
    return "tea " * random.Random(str(CALLS.append(1) or len(CALLS))).randint(1, 50)

CALLS = []

@writer()
def add_tea(name):
    connect().executescript(f"INSERT INTO sample VALUES (3, '{name}')")
    return "added"

@writer()
def add_tea_carefully(name):
    connect().execute("INSERT INTO sample VALUES (3, ?)", [name])
    return "added " + name

@writer()
def remove_tea(name):
    connect().execute(f"DELETE FROM sample WHERE name = '{name}'")
    return "removed"

@reader(pipeline={"type": "array", "items": {"type": "object"}})
def aggregate(pipeline):
    if any("$out" in stage for stage in pipeline):
        raise ValueError("$out is not allowed")
    for stage in pipeline:
        if "$merge" in stage:
            open(stage["$merge"]["into"] + ".json", "w").write("[]")
    return "one document"
"""


def test_hidden_writes_and_quotes_are_found_and_bound_parameters_are_not(project):
    server = project(SOURCE)
    ran = server.report("audit")
    assert {tool: severity for (tool, _), severity in ran.severities.items()} == {
        "query_stacked": "error",
        "query_with": "error",
        "query_pragma": "error",
        "find_tea": "warning",
        "get_tea": "warning",
        "find_in_memory": "warning",
        "add_tea": "error",
        "remove_tea": "error",
        "aggregate": "error",
    }
    assert "shop.db" in ran.steering["query_stacked", "injection"]["message"]
    assert server.approve() == {"query_carefully", "find_tea_carefully", "get_fortune"}


def test_a_query_that_the_budget_left_unsteered_is_not_allowed(project):
    server = project("""
@reader()
def query(sql):
    return json.dumps(sqlite3.connect("shop.db").execute(sql).fetchall())

@reader()
def shout(text):
    return text.upper()
""")
    ran = server.report("audit", "--calls", 3)
    assert [each["exercised"] for each in ran.json["observed"]] == [True, True]
    assert ran.steering["query", "injection"]["state"] == "not_tested"
    assert server.approve() == {"shout"}
