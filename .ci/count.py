"""Prints why tests were skipped, then the totals. Usage: count.py FAILED_STEPS JUNIT_FILE..."""
import re
import sys
from collections import Counter
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def why_skipped(skip: ElementTree.Element) -> str:
    reason = skip.get("message") or "no reason given"
    missing = re.match(r"(.+) is not on PATH( in the guest)?", reason)
    return f"MISSING: {missing[1]}{missing[2] or ''}" if missing else f"SKIPPED: {reason}"


def main() -> None:
    cases = [case for path in sys.argv[2:] for case in ElementTree.parse(path).iter("testcase")]
    reasons = Counter(why_skipped(skip) for case in cases for skip in case.iter("skipped"))
    for reason, count in sorted(reasons.items()):
        print(f"{reason} (tests: {count})")
    counts = Counter(map(outcome, cases))
    # A linter or a build can fail with no test to show for it.
    failed = max(counts["failed"], int(sys.argv[1]))
    print(f"{counts['passed']} passed, {failed} failed, {counts['skipped']} skipped")


if __name__ == "__main__":
    main()
