"""Real, throw-away databases that stand in for a server's PostgreSQL, MySQL, Redis or MongoDB.

    server -> gateway -> relay, which reads each command -> unix socket -> database, in a sandbox of its own

`DatabaseTemplate` holds what all runs of a server share, and `DatabaseStandIns` the databases of one run. Each engine
is a subclass of `Database`, which starts, fills and inspects it, and relays a client's connection to it.
"""

from toolvet.servers.sandbox.databases.database import Database
from toolvet.servers.sandbox.databases.stand_ins import DatabaseStandIns
from toolvet.servers.sandbox.databases.template import ENGINES, DatabaseTemplate

__all__ = ["ENGINES", "Database", "DatabaseStandIns", "DatabaseTemplate"]
