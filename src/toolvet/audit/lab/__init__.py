"""Run a server for an audit: start it from fresh state, make calls, and write each window to the trace."""

from toolvet.audit.lab.bench import Bench, Step, Watcher
from toolvet.audit.lab.lab import Lab, open_lab, run_started, sandbox_blueprint

__all__ = ["Bench", "Lab", "Step", "Watcher", "open_lab", "run_started", "sandbox_blueprint"]
