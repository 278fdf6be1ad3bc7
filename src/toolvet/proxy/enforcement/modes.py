"""Choose whether decisions take effect. This is the only module that knows what a dry run does differently.

The enforcement stages always refuse, filter and mask. A dry run lets them decide and record, and then discards what
they did to the messages. So a dry run reports the decisions of the very code that would enforce them.
"""

from functools import partial

from toolvet.core.wire import Context, Forward, Message, Outcome, Stage


class EnforcementMode:
    """The normal mode, in which every decision takes effect."""

    is_dry_run = False
    """The label of each decision in the trace."""
    involves_people = True
    """Whether calls wait for approval or for one another, and whether people are notified of safe mode."""
    announces_list_changes = True
    withheld_verb = "withheld"

    def wrap(self, stage: Stage) -> Stage:
        return stage


class DryRunMode(EnforcementMode):
    """The mode in which decisions are recorded, and every message passes unchanged."""

    is_dry_run = True
    involves_people = False
    announces_list_changes = False
    withheld_verb = "would withhold"

    def wrap(self, stage: Stage) -> Stage:
        return partial(_pass_unchanged, stage)


async def _pass_unchanged(stage: Stage, message: Message, context: Context, forward: Forward) -> Outcome:
    """Run a stage, but forward the original message exactly once, and return the original outcome."""
    outcome: Outcome | None = None

    async def forward_original(sent: Message, sent_context: Context) -> Outcome:
        nonlocal outcome
        if sent_context is not context:  # The proxy's own request, such as the one for the tool list.
            return await forward(sent, sent_context)
        outcome = await forward(message, context)
        return outcome

    await stage(message, context, forward_original)
    return outcome or await forward(message, context)
