"""The trace: an append-only record of events.

The same file is the recording that `mock` serves, the sample that shapes are inferred from, the evidence of an audit
and the trajectory of a trial.
"""

from toolvet.core.trace.events import Connected, FaultInjected, Header, MessageSent, Notice, Seal, Unanswered
from toolvet.core.trace.exchanges import Exchange, join_exchanges
from toolvet.core.trace.file import TraceError
from toolvet.core.trace.masking import PLACEHOLDER, Masker
from toolvet.core.trace.reader import read
from toolvet.core.trace.record import RecordStage
from toolvet.core.trace.trace import Trace
from toolvet.core.trace.verify import Integrity, verify

__all__ = [
    "PLACEHOLDER",
    "Connected",
    "Exchange",
    "FaultInjected",
    "Header",
    "Integrity",
    "Masker",
    "MessageSent",
    "Notice",
    "RecordStage",
    "Seal",
    "Trace",
    "TraceError",
    "Unanswered",
    "join_exchanges",
    "read",
    "verify",
]
