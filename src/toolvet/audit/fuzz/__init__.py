"""Test a server's argument boundary. The explorer finds a call that works, and we spoil it in one place at a time."""

from toolvet.audit.fuzz.fuzzer import fuzz_servers

__all__ = ["fuzz_servers"]
