"""libflowfs as users get it, and what its spans leave in a trace."""
from pathlib import Path

from harness import system
from harness.flowfs import Flowfs
from harness.trace import Record, Trace


class Library:
    """What `flowfs library` writes, under a new prefix."""

    def __init__(self, flowfs: Flowfs):
        self.prefix = flowfs.sandbox.name("prefix")
        self.module = self.prefix / "share/flowfs/python"
        Flowfs(flowfs.sandbox)("library", self.prefix)
        self.flags = flags_of(self.prefix / "lib/pkgconfig/flowfs.pc")


def flags_of(description: Path) -> list[str]:
    return system.run("pkg-config", "--cflags", "--libs", description).stdout.split()


def around(trace: Trace, record: Record) -> list[str]:
    """The names of the spans that enclose RECORD, outermost first."""
    spans = {span["flow"]: span for span in trace.select("span")}
    names: list[str] = []
    while "span" in record:
        record = spans[record["span"]]
        names.insert(0, record["name"])
    return names


def stacks(trace: Trace) -> list[str]:
    """Each span as OUTER/INNER, sorted."""
    return sorted("/".join([*around(trace, span), span["name"]]) for span in trace.select("span"))
