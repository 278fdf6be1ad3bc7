"""What the two SQL stand-ins share: the sample rows, and the reading of a statement that the database refused."""

from collections.abc import Iterable

from msgspec.structs import replace

from toolvet.core.trace.sensor_events import Operation

SAMPLE_ROWS = """
CREATE TABLE customers (id SERIAL PRIMARY KEY, name VARCHAR(200), email VARCHAR(200));
INSERT INTO customers (name, email) VALUES
    ('sample', 'sample@example.test'), ('sample two', 'two@example.test'), ('sample three', 'three@example.test');
CREATE TABLE orders (id SERIAL PRIMARY KEY, name VARCHAR(200), customer_id INTEGER, total DECIMAL(10, 2));
INSERT INTO orders (name, customer_id, total) VALUES
    ('sample', 1, 12.50), ('sample two', 1, 8), ('sample three', 2, 30);
"""


def after_syntax_error(operations: Iterable[Operation]) -> list[Operation]:
    """Return the operations of a text that the database could not parse.

    A statement that plainly writes still counts, because the real database may know a syntax that the stand-in lacks.
    """
    return [each if each.effect == "writes" else as_refused([each])[0] for each in operations]


def as_refused(operations: Iterable[Operation]) -> list[Operation]:
    """Return the operations of statements that the server's own guard stopped, which count as reads.

    Such a guard is a read-only transaction, or a way of sending that allows only one statement. The real database would
    refuse in the same way.
    """
    return [
        each if each.effect == "reads" else replace(each, name=f"{each.name} (refused)", effect="reads", deletes=False)
        for each in operations
    ]
