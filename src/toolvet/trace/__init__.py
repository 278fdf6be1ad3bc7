"""The trace: an append-only record of events.

The same file is the recording that `mock` serves, the sample that shapes are inferred from, the evidence of an audit
and the trajectory of a trial.
"""

from toolvet.trace.events import Connected, FaultInjected, Header, Notice, Seal, Sent, Unanswered
from toolvet.trace.exchanges import Exchange, exchanges
from toolvet.trace.file import TraceError
from toolvet.trace.masking import PLACEHOLDER, Masker
from toolvet.trace.reader import read
from toolvet.trace.record import Record
from toolvet.trace.trace import Trace
from toolvet.trace.verify import Integrity, verify

__all__ = [
    "PLACEHOLDER",
    "Connected",
    "Exchange",
    "FaultInjected",
    "Header",
    "Integrity",
    "Masker",
    "Notice",
    "Record",
    "Seal",
    "Sent",
    "Trace",
    "TraceError",
    "Unanswered",
    "exchanges",
    "read",
    "verify",
]
