"""Print the branch coverage of each package, from the JSON report of coverage.py that the argument names."""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

SOURCE = Path("src/toolvet")
COUNTS = ("covered_lines", "num_statements", "covered_branches", "num_branches")


def count_by_package(report: dict) -> dict[str, Counter[str]]:
    """Add up the counts of each package and of its direct subpackages, and of the whole source under "all"."""
    packages: dict[str, Counter[str]] = defaultdict(Counter)
    for file, measured in report["files"].items():
        folders = Path(file).relative_to(SOURCE).parent.parts
        for name in {"all", "/".join(folders[:1]), "/".join(folders[:2])} - {""}:
            packages[name].update({key: measured["summary"][key] for key in COUNTS})
    return packages


def format_share(covered: int, total: int) -> str:
    """Round down, so that a package just below a target does not seem to meet it."""
    return f"{covered * 1000 // total / 10:.1f}% of {total:>6,}" if total else "-"


def main() -> None:
    packages = count_by_package(json.loads(Path(sys.argv[1]).read_bytes()))
    print(f"{'Package':28}{'Statements':>20}{'Branches':>20}")
    for name in sorted(packages, key=lambda name: (name == "all", name)):
        counts = packages[name]
        statements = format_share(counts["covered_lines"], counts["num_statements"])
        branches = format_share(counts["covered_branches"], counts["num_branches"])
        print(f"{'  ' * name.count('/') + name:28}{statements:>20}{branches:>20}")


if __name__ == "__main__":
    main()
