"""What the tests of --shortcut share: running under it, and comparing its trace with a mount's."""
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Sequence

from harness import system
from harness.flowfs import Flowfs, Run
from harness.trace import Record, Trace


def run_in(flowfs: Flowfs, store: Path, command: Sequence[object], *options: object,
           **more: Any) -> Run:
    return flowfs.run(store, ["env", "-C", store, *command], "--shortcut", *options, **more)


def status(flowfs: Flowfs, store: Path) -> Any:
    return json.loads(flowfs("status", "--json", store).stdout)


def compiled(output: Path, *arguments: object, source: str | None = None) -> Path:
    system.require("gcc")
    text = ["-xc", "-", "-xnone"] if source else []
    system.run("gcc", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-w", "-pthread", "-o", output, *text,
               *arguments, input=source or "")
    return output


def in_order(trace: Trace) -> list[Record]:
    return sorted(trace.select("op"), key=lambda record: (record["ts_us"], record["flow"]))


def writes(trace: Trace) -> list[tuple[str, int | None, int]]:
    """The path, offset and size of what calls put into files. A mapping's pages are no call."""
    return [(r["path"], r.get("offset"), r["ret"]) for r in trace.ops("write", writeback=None)
            if r["ret"] > 0] + [(r["new_path"], r.get("new_offset"), r["ret"])
                                for r in trace.ops("copy_file_range") if r["ret"] > 0]


def coverage(trace: Trace) -> dict[str, dict[int, int]]:
    """For each file, the offsets at which the number of writes to a byte changes, and by how much.

    That does not depend on how the transfers were split.
    """
    steps: dict[str, Counter[int]] = defaultdict(Counter)
    for path, offset, size in writes(trace):
        assert offset is not None, f"a write to {path} has no offset"
        steps[path][offset] += 1
        steps[path][offset + size] -= 1
    return {path: {at: step for at, step in sorted(found.items()) if step}
            for path, found in steps.items()}
