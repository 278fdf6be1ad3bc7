"""A scenario's `model`: the endpoint that the agent reaches through toolvet, its prices and its faults."""

from typing import Annotated, Literal

from msgspec import Meta

from toolvet.config.scenario_checks import Count, check_pattern
from toolvet.config.section import Seconds, Section

Price = Annotated[float, Meta(ge=0)]


class TokenPrices(Section):
    """What a million tokens cost."""

    input: Price
    output: Price
    cached_input: Price | None = None
    """For tokens that are read from the provider's cache. The default is the price of `input`."""
    cache_write: Price | None = None
    """For tokens that are written to the provider's cache. The default is the price of `input`."""


class ModelFault(Section):
    """A fault of the model's endpoint."""

    kind: Literal["rate_limit", "timeout", "cut_stream"]
    probability: Annotated[float, Meta(ge=0, le=1)] = 1.0
    times: Count | None = None
    """The greatest number of times that the fault is injected in a trial."""
    after: Count = 0
    """The number of requests at the start of a trial that are spared."""
    seconds: Seconds | None = None
    """For `rate_limit`, the wait that it asks for. For `timeout`, the time after which it answers with HTTP 504."""

    def __post_init__(self) -> None:
        if self.kind == "cut_stream" and self.seconds is not None:
            raise ValueError('"seconds" cannot be used with "cut_stream"')


class ModelSettings(Section):
    """The agent's model. toolvet stands between the two, and so sees what the model is shown and what it asks for."""

    url: str
    """The base URL of the real endpoint, as you would give it to the provider's own client."""
    prices: dict[str, TokenPrices] = {}
    """The prices of each model, by its name or by a pattern of names."""
    faults: tuple[ModelFault, ...] = ()
    ignore: tuple[str, ...] = ()
    """Regular expressions for further text that may differ between a recording and its replay."""

    def __post_init__(self) -> None:
        for pattern in self.ignore:
            check_pattern(pattern)
