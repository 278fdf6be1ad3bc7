"""Tell which fields of an operation came from the arguments of the tool call, and which the server added itself."""

import re

from toolvet.core.trace.sensor_events import Operation
from toolvet.core.wire import Json
from toolvet.servers.operations.bodies import MAX_VALUE_LENGTH, leaves
from toolvet.servers.operations.vocabulary import words_of

_ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|(?<=://)[\w-]+(?:\.[\w-]+)+")
_MIN_EMBEDDED_LENGTH = 3


class CallArguments:
    """The values in one call's arguments, to be recognised in the requests that the call causes."""

    def __init__(self, arguments: Json) -> None:
        listed = [(_last_words(name), text.casefold()) for name, text in leaves(arguments) if text]
        self._switches = {each for each in listed if each[1] in ("true", "false")}
        self._values = {text[: MAX_VALUE_LENGTH - 1] for _, text in listed if text not in ("true", "false")}
        self._names = {name.rpartition(".")[2] for name, _ in leaves(arguments)}

    def unexplained_fields(self, operation: Operation) -> list[str]:
        """Return the fields that hold a value which no argument gave."""
        return [name for name, values in operation.fields.items() if not all(self._explains(name, v) for v in values)]

    def fields_with_own_address(self, operation: Operation) -> list[str]:
        """Return the fields that hold a mail address or a link which no argument gave."""
        return [name for name, values in operation.fields.items() if any(map(self._has_own_address, values))]

    def appear_in(self, operation: Operation) -> bool:
        """Tell whether any argument went into the operation's path or fields."""
        in_fields = any(self._explains(name, value) for name, values in operation.fields.items() for value in values)
        return in_fields or any(f"{{{name}}}" in operation.name for name in self._names)

    def _explains(self, field: str, value: str) -> bool:
        text = value.casefold()
        if text in ("true", "false"):  # Any switch has one of two values, so its name must match as well.
            return (_last_words(field), text) in self._switches
        embeds = any(len(known) >= _MIN_EMBEDDED_LENGTH and known in text for known in self._values)
        return text in self._values or (embeds and not self._has_own_address(text))

    def _has_own_address(self, value: str) -> bool:
        addresses = _ADDRESS.findall(value.casefold())
        return any(not any(address in known for known in self._values) for address in addresses)


def _last_words(name: str) -> tuple[str, ...]:
    return words_of(name.rpartition(".")[2])
