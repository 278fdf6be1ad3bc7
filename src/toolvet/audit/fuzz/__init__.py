"""Test how tools handle bad arguments. The explorer finds a call that works, and the fuzzer mutates it."""

from toolvet.audit.fuzz.fuzzer import fuzz_servers

__all__ = ["fuzz_servers"]
