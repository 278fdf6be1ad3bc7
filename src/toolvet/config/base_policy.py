"""Read the organisation's base policy, which applies beside the policy of every project on this machine."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import field, structs

from toolvet.config.loading import read_yaml
from toolvet.config.policy import Budgets, Policy, PolicyRule
from toolvet.config.section import Seconds, Section
from toolvet.core.errors import UsageError

SYSTEM_PATH = Path("/etc/toolvet/policy.yaml")
PATH_VARIABLE = "TOOLVET_BASE_POLICY"
ID_PREFIX = "base:"
"""Begins the id of each rule and sum of a base policy, so that a decision shows where it came from."""


class BasePolicySection(Policy):
    """The `policy` of a base policy's file. A key that toolvet would not apply is an error."""

    def __post_init__(self) -> None:
        super().__post_init__()
        applied, defaults = ("rules", "budgets", "approvals", "ask_in_host", "task_idle_s"), Policy()
        for key, value in structs.asdict(self).items():
            if key not in applied and value != getattr(defaults, key):
                raise ValueError(f'a base policy cannot have "{key}". Its keys are {", ".join(applied)}')


class BasePolicyFile(Section, kw_only=True):
    version: Literal[1] = 1
    policy: BasePolicySection = field(default_factory=BasePolicySection)


class BasePolicy(NamedTuple):
    """What all of this machine's base policies say together."""

    rules: tuple[PolicyRule, ...]
    """The rules that deny or ask. One that allows has no effect, and is left out."""
    budgets: Budgets
    task_idle_s: Seconds
    files: dict[Path, Policy]
    sources: dict[str, Policy]
    """The policy from which each rule comes, by the rule's id."""


def base_policy_paths() -> list[Path]:
    """List the files of the base policy. The variable adds to the system's file, and cannot replace it."""
    paths = [SYSTEM_PATH] if _may_exist(SYSTEM_PATH) else []
    if named := os.environ.get(PATH_VARIABLE):
        if not (path := Path(named).expanduser()).is_absolute():
            raise UsageError(f"{PATH_VARIABLE} must be an absolute path, or each project could supply the file.")
        paths.append(path)
    return list(dict.fromkeys(paths))


def load_base_policy() -> BasePolicy | None:
    """Return the base policy, or None if there is none. A file that cannot be used raises `UsageError`."""
    try:
        files: dict[Path, Policy] = {path: read_yaml(path, BasePolicyFile).policy for path in base_policy_paths()}
    except UsageError as error:
        raise UsageError(f"the base policy cannot be used: {error}") from None
    if not files:
        return None
    rules, budgets, sources = list[PolicyRule](), list[Budgets](), dict[str, Policy]()
    for position, policy in enumerate(files.values()):
        prefix = ID_PREFIX + "2:" * position
        rules += [
            structs.replace(rule, id=prefix + rule_id)
            for rule_id, rule in zip(policy.rule_ids(), policy.rules, strict=True)
            if rule.effect != "allow"
        ]
        sources = {prefix + rule_id: policy for rule_id in policy.rule_ids()} | sources
        sums = tuple(structs.replace(each, id=prefix + each.id) for each in policy.budgets.sums)
        budgets.append(structs.replace(policy.budgets, sums=sums))
    task_idle_s = max(each.task_idle_s for each in files.values())
    return BasePolicy(tuple(rules), strictest_budgets(budgets), task_idle_s, files, sources)


def strictest_budgets(budgets: Sequence[Budgets]) -> Budgets:
    """Combine budgets into the lowest of each limit, with all of their sums."""
    limits = {
        key: min((limit for each in budgets if (limit := getattr(each, key)) is not None), default=None)
        for key in Budgets.__struct_fields__
        if key != "sums"
    }
    try:
        return Budgets(**limits, sums=tuple(total for each in budgets for total in each.sums))
    except ValueError as error:
        raise UsageError(f"policy: with those of the base policy, {error}") from None


def is_base_rule(rule_id: str | None) -> bool:
    return rule_id is not None and rule_id.startswith(ID_PREFIX)


def _may_exist(path: Path) -> bool:
    """Whether there is a file, a broken link, or a folder that hides the answer. Each must stop the proxy if unread."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True
