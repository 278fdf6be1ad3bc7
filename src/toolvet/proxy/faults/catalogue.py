"""Build the `FaultKind` for a configured fault, and reject faults that cannot be applied."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from msgspec import structs

from toolvet.config.faults import Fault
from toolvet.core.errors import UsageError
from toolvet.core.text import did_you_mean, one_line
from toolvet.proxy.faults.base import FaultKind

_COMMON_FIELDS = ("kind", "tools", "probability", "times", "origin")


def kind_names() -> list[str]:
    return sorted(path.stem for path in Path(__file__).with_name("kinds").glob("[a-z]*.py"))


def build_kind(fault: Fault) -> FaultKind:
    """Find the fault's class in `kinds/`, and create it with the configured options."""
    if fault.kind not in (known := kind_names()):
        advice = did_you_mean(fault.kind, known) or f" The kinds are: {', '.join(known)}."
        raise fault_error(fault, f"does not exist.{advice}")
    module = import_module(f"toolvet.proxy.faults.kinds.{fault.kind}")
    kind: type[FaultKind] = getattr(module, fault.kind.title().replace("_", ""))
    options = {
        key: value for key, value in structs.asdict(fault).items() if key not in _COMMON_FIELDS and value is not None
    }
    if unknown := sorted(options.keys() - set(kind.__struct_fields__)):
        raise fault_error(
            fault, f'takes no "{unknown[0]}". Its options: {", ".join(kind.__struct_fields__) or "none"}.'
        )
    return kind(**options)


def require_applicable(faults: Iterable[Fault], transport: str) -> None:
    """Raise `UsageError` if a fault cannot work on `transport`, the one between the client and the proxy."""
    for fault in faults:
        if build_kind(fault).needs_http and transport == "stdio":
            raise fault_error(
                fault, "needs HTTP, and the client is served on stdio. Serve over HTTP, or remove the fault."
            )


def fault_error(fault: Fault, reason: str) -> UsageError:
    """Build the error for a misconfigured fault, with its place in the configuration."""
    where = f"{fault.origin.file}, line {fault.origin.line}: " if fault.origin else ""
    return UsageError(f'{where}the fault "{one_line(fault.kind)}" {reason}')
