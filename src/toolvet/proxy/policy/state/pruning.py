"""Delete the records of finished tasks from the state database."""

from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.tasks import Task

_TABLES_WITH_TASK = (
    "SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns "
    "WHERE tables.type = 'table' AND columns.name = 'task' AND tables.name != 'tokens'"
)


def find_finished_tasks(state: PolicyState, before: float, idle_s: float) -> list[Task]:
    """List the tasks that are over, made their last call before that time, and leave nothing for a person to see."""
    tasks = state.tasks
    return [
        task
        for task in tasks.all()
        if tasks.meter(task)[3] < before
        and (task.closed or tasks.has_lapsed(task, idle_s))
        and not tasks.needs_a_person(task.id)
    ]


def delete_finished_tasks(state: PolicyState, before: float, idle_s: float) -> list[Task]:
    """Delete the finished tasks and all their records, and give the space back to the file system.

    A task's tokens are revoked and kept: a valid one would open the task afresh, and the proxy asks for a token only
    while some token is on record.
    """
    storage = state.storage
    with storage.invalidating_transaction():
        finished = find_finished_tasks(state, before, idle_s)
        ids = [(task.id,) for task in finished]
        for (table,) in storage.execute(_TABLES_WITH_TASK):
            storage.database.executemany(f"DELETE FROM {table} WHERE task = ?", ids)
        storage.database.executemany("UPDATE tokens SET revoked = 1 WHERE task = ?", ids)
        storage.database.executemany("DELETE FROM tasks WHERE id = ?", ids)
    storage.execute("VACUUM")
    storage.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return finished
