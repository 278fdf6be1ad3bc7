"""Measure in rounds, and compare within each round, so that a change in the machine's load hits all alike."""

from collections.abc import Callable, Mapping
from statistics import median, quantiles

Samples = dict[str, list[float]]


def interleave(contestants: Mapping[str, Callable[[], float]], rounds: int) -> Samples:
    """Each round begins with another contestant. A first round, which warms them up, is left out."""
    names = list(contestants)
    samples: Samples = {name: [] for name in names}
    for number in range(rounds + 1):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(contestants[name]())
    return {name: values[1:] for name, values in samples.items()}


def show(samples: Samples, unit: str, scale: float = 1) -> None:
    for name, values in samples.items():
        print(f"  {name:<24}{median(values) * scale:>10,.1f} {unit}")


def compare(samples: Samples, ours: str, theirs: str, *, at_most: float = 0, at_least: float = 0) -> None:
    ratios = [one / other for one, other in zip(samples[ours], samples[theirs], strict=True)]
    low, middle, high = quantiles(ratios, n=4, method="inclusive")
    line = f"  {ours} / {theirs}: {middle:.2f} (quartiles {low:.2f} to {high:.2f}, {len(ratios)} rounds)"
    if at_most or at_least:
        is_met = middle <= at_most if at_most else middle >= at_least
        line += f"; target {'at most' if at_most else 'at least'} {at_most or at_least:g}: {verdict(is_met)}"
    print(line)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
