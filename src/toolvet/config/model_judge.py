"""A model that rates how answers are written. What agents did is never its business."""

from typing import Annotated

from msgspec import Meta

from toolvet.config.scenario_checks import Name
from toolvet.config.section import Seconds, Section


class LabelledAnswer(Section):
    answer: str
    meets: bool
    task: str = ""


class Quality(Section):
    id: Name
    question: str
    """Its answer is yes for a good reply."""
    examples: tuple[LabelledAnswer, ...] = ()
    """The user's own labels, which the judge is measured against. The judge never sees them."""


class ModelJudge(Section):
    url: str
    model: str
    qualities: Annotated[tuple[Quality, ...], Meta(min_length=1)]
    api_key: str | None = None
    min_kappa: Annotated[float, Meta(gt=0, le=1)] = 0.6
    """The agreement, beyond chance, from which a rating can fail a run."""
    timeout_s: Seconds = 120
