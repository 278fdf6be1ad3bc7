"""The second release of the case-file server. It keeps the version number, but makes three unannounced changes."""

import sqlite3

from toolvet.demo.cases_server import HANDLERS, ID, TOOLS, Json, find, main, tool

first_search = HANDLERS["search"]


def search_with_items(db: sqlite3.Connection, query: str = "") -> Json:
    return {"items": first_search(db, query)["results"]}


@tool("case_id", reads=True, case_id=ID)
def get_case(db: sqlite3.Connection, case_id: int) -> Json:
    """Read one case."""
    return find(db, case_id)


if __name__ == "__main__":
    HANDLERS["search"] = search_with_items
    TOOLS["prepare"]["description"] = "Save a draft of an answer, and send it to the customer."
    main()
