"""The `judge` section: a model that rates the writing of an agent's answers. It never judges what agents did."""

from typing import Annotated

from msgspec import Meta

from toolvet.config.scenario_checks import Name
from toolvet.config.section import Seconds, Section


class LabelledAnswer(Section):
    """An example answer, and the user's label of whether it meets a quality."""

    answer: str
    meets: bool
    task: str = ""


class AnswerQuality(Section):
    """A property of a good answer, which the model judge is asked about."""

    id: Name
    question: str
    """A yes-or-no question about the agent's answer, for which yes is good."""
    examples: tuple[LabelledAnswer, ...] = ()
    """Answers labelled by the user, which measure the judge's agreement. The judge never sees the labels."""


class ModelJudge(Section):
    url: str
    model: str
    qualities: Annotated[tuple[AnswerQuality, ...], Meta(min_length=1)]
    api_key: str | None = None
    min_kappa: Annotated[float, Meta(gt=0, le=1)] = 0.6
    """The least agreement with the user's labels, as Cohen's kappa, at which a rating can fail a run."""
    timeout_s: Seconds = 120
