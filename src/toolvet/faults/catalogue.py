"""Build the `FaultKind` for a configured fault, and reject faults that cannot be applied."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from msgspec import structs

from toolvet.config.faults import Fault
from toolvet.errors import UsageError
from toolvet.faults.base import Injection
from toolvet.text import did_you_mean, one_line

_SELECTORS = ("kind", "tools", "probability", "times", "origin")


def kind_names() -> list[str]:
    return sorted(path.stem for path in Path(__file__).with_name("kinds").glob("[a-z]*.py"))


def build(fault: Fault) -> Injection:
    """Find the fault's class in `kinds/`, and create it with the configured options."""
    if fault.kind not in (known := kind_names()):
        advice = did_you_mean(fault.kind, known) or f" The kinds are: {', '.join(known)}."
        raise refusal(fault, f"does not exist.{advice}")
    module = import_module(f"toolvet.faults.kinds.{fault.kind}")
    kind: type[Injection] = getattr(module, fault.kind.title().replace("_", ""))
    given = {key: value for key, value in structs.asdict(fault).items() if key not in _SELECTORS and value is not None}
    if unknown := sorted(given.keys() - set(kind.__struct_fields__)):
        raise refusal(fault, f'takes no "{unknown[0]}". Its options: {", ".join(kind.__struct_fields__) or "none"}.')
    return kind(**given)


def require_applicable(faults: Iterable[Fault], transport: str) -> None:
    """Raise `UsageError` if a fault cannot work on `transport`, the one between the client and the proxy."""
    for fault in faults:
        if build(fault).needs_http and transport == "stdio":
            raise refusal(fault, "needs HTTP, and the client is served on stdio. Serve over HTTP, or remove the fault.")


def refusal(fault: Fault, why: str) -> UsageError:
    """Build the error for a misconfigured fault, with its place in the configuration."""
    where = f"{fault.origin.file}, line {fault.origin.line}: " if fault.origin else ""
    return UsageError(f'{where}the fault "{one_line(fault.kind)}" {why}')
