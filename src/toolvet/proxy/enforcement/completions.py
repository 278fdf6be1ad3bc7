"""Allow completions only for what the caller could use, since they reveal the names of things."""

from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Context, Forward, Message, Outcome, Replied, as_object
from toolvet.proxy.enforcement.session_enforcement import SessionEnforcement
from toolvet.proxy.policy.call import deny
from toolvet.proxy.policy.uri_templates import fill_template


class CompletionFilter:
    """Handles `completion/complete` for one session."""

    def __init__(self, enforcement: SessionEnforcement) -> None:
        self._enforcement = enforcement

    async def handle_request(self, request: Message, context: Context, forward: Forward) -> Outcome:
        enforcement, reference = self._enforcement, as_object(request.params.get("ref"))
        task = enforcement.current_task(context)
        if denial := enforcement.shared.engine.check_access(enforcement.server, task, enforcement.identity):
            return enforcement.refuse(request, context, denial)
        if reference.get("type") == "ref/prompt":
            if not enforcement.may_pass("prompt", str(reference.get("name")), context):
                return enforcement.refuse(request, context, deny(DecisionGround.DEFAULT, "no rule allows that prompt"))
            return await enforcement.forward_without_rule(request, context, forward)
        if not enforcement.may_use_template(template := str(reference.get("uri")), context):
            return enforcement.refuse(request, context, deny(DecisionGround.DEFAULT, "no rule allows that resource"))
        outcome = await enforcement.forward_without_rule(request, context, forward)
        if not isinstance(outcome, Replied):
            return outcome
        return self._without_denied_values(template, request, context, outcome)

    def _without_denied_values(self, template: str, request: Message, context: Context, outcome: Replied) -> Replied:
        """Leave out each suggested value with which the template could name only denied resources."""
        result = outcome.message.result
        completion = as_object(result.get("completion"))
        if not isinstance(values := completion.get("values"), list):
            return outcome
        chosen = as_object(as_object(request.params.get("context")).get("arguments"))
        name = str(as_object(request.params.get("argument")).get("name"))
        may_use = self._enforcement.may_use_template
        kept = [value for value in values if may_use(fill_template(template, chosen | {name: value}), context)]
        if kept == values:
            return outcome
        without_total = {key: value for key, value in completion.items() if key != "total"}
        return Replied(request.reply(result | {"completion": without_total | {"values": kept}}), outcome.delivery)
