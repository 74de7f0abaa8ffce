"""Compares the report of an anonymous trace with that of its original."""
import csv
import io
import json
import re
from typing import Any

from harness.flowfs import Flowfs

ALIAS = re.compile(r"(?<![a-z])[a-z]{14}(?![a-z])")

# Sentences cut names to fit. The rest tells of the trace's file, or is left out by design.
NOT_COMPARED = {"text", "advice", "lines", "traces", "warnings", "partial", "time"}


def aliases(flowfs: Flowfs, key: object, *traces: object) -> dict[str, str]:
    """Names by alias."""
    table = flowfs("export", "--format", "aliases", "--key", key, "--output", "-", *traces).stdout
    return {row["alias"]: bytes.fromhex(row["name_hex"]).decode(errors="surrogateescape")
            or row["name"] for row in csv.DictReader(io.StringIO(table))}


def figures(value: Any, names: dict[str, str]) -> Any:
    """A report with NAMES in place of their aliases. Ties sort by name, so order is ignored."""
    def plain(text: str) -> str:
        text = ALIAS.sub(lambda alias: names.get(alias[0], alias[0]), text).replace("H5H5", "H5")
        return re.sub(r"\\x[0-9a-f]{2}|[\udc80-\udcff]", "\ufffd", text)

    if isinstance(value, dict):
        return {plain(key): figures(item, names) for key, item in value.items()
                if key not in NOT_COMPARED and not key.endswith(("_hex", "_time", "_text"))}
    if isinstance(value, list):
        return sorted((figures(item, names) for item in value),
                      key=lambda item: json.dumps(item, sort_keys=True))
    if isinstance(value, int) and str(value) in names:
        return int(names[str(value)])
    return plain(value) if isinstance(value, str) else value


def differences(ours: Any, theirs: Any, place: str = "") -> list[str]:
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return [each for key in ours | theirs
                for each in differences(ours.get(key), theirs.get(key), f"{place}/{key}")]
    return [] if ours == theirs else [f"{place}: {ours!r}, not {theirs!r}"]


def assert_same_report(flowfs: Flowfs, key: object, anonymous: object, *traces: object) -> Any:
    """Returns the anonymous trace's report."""
    ours, theirs = (json.loads(flowfs("report", "--json", *each).stdout)
                    for each in ([anonymous], traces))
    found = differences(figures(ours, aliases(flowfs, key, *traces)), figures(theirs, {}))
    assert not found, "\n".join(found)
    assert [each["kind"] for each in ours["findings"]] == [
        each["kind"] for each in theirs["findings"]]
    return ours
