"""Name what a server asks of a service as an operation, and decide whether that operation reads or writes.

Everything here is a pure function of the request. A tool's hints and a server's name play no part, so the audit, the
lock and the network gateway all reach the same decision. Whatever the request does not settle is `undecided`.
"""

from toolvet.servers.operations.actions import names_a_change
from toolvet.servers.operations.call_arguments import CallArguments
from toolvet.servers.operations.http import http_operations
from toolvet.servers.operations.naming import is_vouched_for, only_adds, operation_shape, with_parameters
from toolvet.servers.operations.sql import sql_operations
from toolvet.servers.operations.steering import lets_caller_choose_operation

__all__ = [
    "CallArguments",
    "http_operations",
    "is_vouched_for",
    "lets_caller_choose_operation",
    "names_a_change",
    "only_adds",
    "operation_shape",
    "sql_operations",
    "with_parameters",
]
