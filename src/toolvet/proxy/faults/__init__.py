"""Faults that the proxy injects, to show what an agent does when a tool misbehaves.

Each file of `kinds/` is one kind, named as in the configuration, with one subclass of a class in `base.py`.
"""

from toolvet.proxy.faults.catalogue import kind_names, require_applicable
from toolvet.proxy.faults.injector import FaultInjector

__all__ = ["FaultInjector", "kind_names", "require_applicable"]
