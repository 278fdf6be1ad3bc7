"""Work out what a call costs, and whether its task can afford it. Sums are decimal, so that ten times 0.1 is 1."""

from decimal import Decimal

from toolvet.config.base_policy import ID_PREFIX
from toolvet.core.conditions import ConditionError
from toolvet.core.text import count, one_line
from toolvet.core.trace.policy_events import DecisionGround
from toolvet.core.wire import Message
from toolvet.proxy.policy.assessed_call import AssessedCall
from toolvet.proxy.policy.call import PolicyDecision, deny
from toolvet.proxy.policy.compiled import CallRules, CompiledPolicy
from toolvet.proxy.policy.state import PolicyState
from toolvet.proxy.policy.state.storage import TaskMeter

BYTES_PER_TOKEN = 4
WRITES = "writes"
_BASE_WRITES = ID_PREFIX + WRITES
SUM_PREFIX = "sums."
_REPEATS_PREFIX = "repeats."


def compute_amounts(assessed: AssessedCall, rules: CallRules, policy: CompiledPolicy) -> dict[str, Decimal]:
    """Return what a call adds to each of its task's totals.

    Raises `ConditionError` if an amount cannot be evaluated, or is negative and so would give budget back.
    """
    call, amounts = assessed.call, {WRITES: Decimal(1)} if assessed.is_write else {}
    if policy.base_writes is not None and (assessed.is_write or _only_project_calls_it_a_read(assessed)):
        amounts[_BASE_WRITES] = Decimal(1)
    if policy.budgets.repeats is not None:
        amounts[_REPEATS_PREFIX + call.digest] = Decimal(1)
    for sum_budget, expression in rules.sums:
        value = expression.evaluate(call.variables())
        if type(value) not in (int, float) or not 0 <= value < float("inf"):
            raise ConditionError(
                f'the sum "{sum_budget.id}" needs a number that is not negative: {one_line(repr(value))}'
            )
        amounts[SUM_PREFIX + sum_budget.id] = Decimal(str(value))
    return amounts


def check(
    assessed: AssessedCall, policy: CompiledPolicy, meter: TaskMeter, state: PolicyState
) -> PolicyDecision | None:
    """Return a denial if the call would exceed a budget of its task. The caller must hold the state's lock."""
    budgets, (calls, tokens, first_call_at, _) = policy.budgets, meter
    if budgets.calls is not None and calls >= budgets.calls:
        return _budget_denial("calls", count(budgets.calls, "call"))
    if budgets.seconds is not None and first_call_at and state.storage.clock() - first_call_at > budgets.seconds:
        return _budget_denial("seconds", f"{budgets.seconds:g} seconds")
    if budgets.result_tokens is not None and tokens >= budgets.result_tokens:
        return _budget_denial("result_tokens", f"{budgets.result_tokens:,} tokens of results")
    for item, amount in assessed.amounts.items() if assessed.amounts else ():
        limit = _find_limit(item, policy)
        if limit is not None and state.tasks.spent(assessed.task.id, item) + amount > Decimal(str(limit)):
            return _total_denial(item, limit)
    return None


def estimate_tokens(reply: Message) -> int:
    """Estimate the number of tokens in a reply from its size, rounding up."""
    return -(-len(reply.raw) // BYTES_PER_TOKEN)


def _only_project_calls_it_a_read(assessed: AssessedCall) -> bool:
    return bool(assessed.facts.read_only) and not (assessed.tool and assessed.tool.appears_read_only)


def _find_limit(item: str, policy: CompiledPolicy) -> float | None:
    budgets = policy.budgets
    if item == _BASE_WRITES:
        return policy.base_writes
    if item == WRITES:
        return budgets.writes
    if item.startswith(_REPEATS_PREFIX):
        return budgets.repeats
    return next(sum_budget.max for sum_budget in budgets.sums if SUM_PREFIX + sum_budget.id == item)


def _total_denial(item: str, limit: float) -> PolicyDecision:
    if item in (WRITES, _BASE_WRITES):
        return _budget_denial(item, count(int(limit), "write"))
    if item.startswith(_REPEATS_PREFIX):
        return _budget_denial("repeats", count(int(limit), "identical call"))
    return _budget_denial(item, f'{limit:,.15g} for "{item.removeprefix(SUM_PREFIX)}"')


def _budget_denial(name: str, limit_text: str) -> PolicyDecision:
    return deny(DecisionGround.BUDGET, f"it would go over the task's budget of {limit_text}", f"budgets.{name}")
