"""What a span and an instrumented function cost the thread that makes them."""
import os
import statistics
from pathlib import Path

from benchlib import subjects
from benchlib.commands import output_of

CALLS = 200_000  # that spans.c makes

# What is called, the options of flowfs if it runs, the spans to expect, and the target in ns.
CASES: dict[str, tuple[str, list[str] | None, int, int | None]] = {
    "a span without flowfs": ("span", None, 0, 5),
    "a span": ("span", [], CALLS, 300),
    "a span with `app` off": ("span", ["--categories", "data"], 0, None),
    "a function without flowfs": ("function", None, 0, None),
    "a function that is left out": ("function", ["--functions", "other_*"], 0, 20),
    "a function that is selected": ("function", [], CALLS, None),
}


def build(binary: str, work: Path) -> Path:
    program, prefix = work / "spans", work / "prefix"
    output_of(binary, "library", prefix)
    flags = output_of("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/flowfs.pc")
    output_of(os.getenv("CC", "cc"), "-O2", "-finstrument-functions", "-o", program,
              Path(__file__).with_suffix(".c"), *flags.split())
    return program


def measure(binary: str, work: Path) -> None:
    program, trace = build(binary, work), work / "trace.jsonl"
    print("\nNanoseconds for each: median of bursts, and their 9th decile")
    for name, (called, options, expected, target) in CASES.items():
        launcher = [] if options is None else subjects.run_command(
            binary, options, work / "store", trace)
        times = [float(line) for line in output_of(*launcher, program, called).split()]
        deciles = statistics.quantiles(times, n=10)
        print(f"  {name:28} {deciles[4]:7.1f} {deciles[8]:7.1f}",
              f"  target: under {target}" if target else "")
        if launcher:
            found = trace.read_bytes().count(b'{"type":"span"')
            if found != expected:
                subjects.faults.append(f"{name}: {found} spans were recorded, not {expected}")
            trace.unlink()
