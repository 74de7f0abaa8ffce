"""How fast a new file is filled through a mapping, by what is stored there."""
import statistics
import sys
from pathlib import Path

from benchlib import subjects
from benchlib.commands import output_of

MIB = 32
PATTERNS = {"one value": "b'x' * size", "random bytes": "os.urandom(size)",
            "small 64-bit integers": "array.array('q', range(1, size // 8 + 1)).tobytes()"}
FILL = """
import array, mmap, os, sys, time
size = {mib} << 20
data = {pattern}
with open(sys.argv[1], "w+b") as file:
    file.truncate(size)
    start = time.monotonic()
    with mmap.mmap(file.fileno(), size) as pages:
        pages[:] = data
        pages.flush()
    print(time.monotonic() - start)
os.unlink(sys.argv[1])
"""


def measure(binary: str, work: Path, rounds: int) -> None:
    store, trace = work / "store", work / "trace.jsonl"
    launchers: dict[str, list[str]] = {
        "no mount": [],
        "flowfs": subjects.run_command(binary, [], store, trace),
        "--cache writeback": subjects.run_command(binary, ["--cache", "writeback"], store, trace)}
    print(f"\nFilling a mapping of {MIB} MiB, with its msync: median MiB/s, and share of no mount")
    for name, pattern in PATTERNS.items():
        command = sys.executable, "-c", FILL.format(mib=MIB, pattern=pattern), store / "mapped"
        rates: dict[str, list[float]] = {way: [] for way in launchers}
        for _ in range(rounds):
            for way, launcher in launchers.items():
                rates[way].append(MIB / float(output_of(*launcher, *command)))
                trace.unlink(missing_ok=True)
        medians = {way: statistics.median(values) for way, values in rates.items()}
        print(f"  {name:22}", *(f"{way} {rate:6.1f} ({rate / medians['no mount']:.2f})"
                                for way, rate in medians.items()), sep="  ")
