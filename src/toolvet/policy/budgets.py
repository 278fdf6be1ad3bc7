"""Work out what a call costs, and whether its task can afford it. Sums are decimal, so that ten times 0.1 is 1."""

from decimal import Decimal

from toolvet.conditions import ConditionError
from toolvet.config.policy import Budgets
from toolvet.policy.call import Call, Verdict, deny
from toolvet.policy.case import Case
from toolvet.policy.rulebook import Plan
from toolvet.policy.state.tasks import Tasks
from toolvet.text import count, one_line
from toolvet.trace.policy_events import Ground
from toolvet.wire import Message

BYTES_PER_TOKEN = 4
WRITES = "writes"
SUM = "sums."
_REPEATS = "repeats."


def amounts_of(call: Call, writes: bool, plan: Plan, budgets: Budgets) -> dict[str, Decimal]:
    """Return what a call adds to each of its task's totals.

    Raises `ConditionError` if an amount cannot be evaluated, or is negative and so would give budget back.
    """
    amounts = {WRITES: Decimal(1)} if writes else {}
    if budgets.repeats is not None:
        amounts[_REPEATS + call.digest] = Decimal(1)
    for total, expression in plan.sums:
        value = expression.evaluate(call.variables())
        if type(value) not in (int, float) or not 0 <= value < float("inf"):
            raise ConditionError(f'the sum "{total.id}" needs a number that is not negative: {one_line(repr(value))}')
        amounts[SUM + total.id] = Decimal(str(value))
    return amounts


def overrun(case: Case, budgets: Budgets, tasks: Tasks, now: float) -> Verdict | None:
    """Return a denial if the call would exceed a budget of its task. The caller must hold the state's lock."""
    calls, tokens, first, _ = tasks.meter(case.task)
    if budgets.calls is not None and calls >= budgets.calls:
        return _spent("calls", count(budgets.calls, "call"))
    if budgets.seconds is not None and first and now - first > budgets.seconds:
        return _spent("seconds", f"{budgets.seconds:g} seconds")
    if budgets.result_tokens is not None and tokens >= budgets.result_tokens:
        return _spent("result_tokens", f"{budgets.result_tokens:,} tokens of results")
    for item, amount in case.amounts.items() if case.amounts else ():
        name, limit, words = _limit(item, budgets)
        if limit is not None and tasks.spent(case.task.id, item) + amount > Decimal(str(limit)):
            return _spent(name, words)
    return None


def tokens_of(reply: Message) -> int:
    """Estimate the number of tokens in a reply from its size, rounding up."""
    return -(-len(reply.raw) // BYTES_PER_TOKEN)


def _limit(item: str, budgets: Budgets) -> tuple[str, float | None, str]:
    if item == WRITES:
        return item, budgets.writes, count(budgets.writes or 0, "write")
    if item.startswith(_REPEATS):
        return "repeats", budgets.repeats, count(budgets.repeats or 0, "identical call")
    total = next(total for total in budgets.sums if SUM + total.id == item)
    return item, total.max, f'{total.max:,.15g} for "{total.id}"'


def _spent(name: str, words: str) -> Verdict:
    return deny(Ground.BUDGET, f"it would go over the task's budget of {words}", f"budgets.{name}")
