"""Prints the totals of JUnit files. Usage: count.py FAILED_STEPS FILE..."""
import sys
from collections import Counter
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def main() -> None:
    counts = Counter(outcome(case) for path in sys.argv[2:]
                     for case in ElementTree.parse(path).iter("testcase"))
    # A linter or a build can fail with no test to show for it.
    failed = max(counts["failed"], int(sys.argv[1]))
    print(f"{counts['passed']} passed, {failed} failed, {counts['skipped']} skipped")


if __name__ == "__main__":
    main()
