"""Builds a program of which the second of three writes is to hang, and knows its lines."""
from pathlib import Path

from harness import ROOT, system
from harness.trace import Record

C = ROOT / "tests/data/three_writes.c"
FORTRAN = C.with_suffix(".f90")


def line_of(source: Path, mark: str) -> str:
    number, = (i for i, line in enumerate(source.read_text().splitlines(), 1) if mark in line)
    return f"{source.name}:{number}"


def build(output: Path, source: Path, *flags: object, cc: object = "gcc") -> list[str]:
    """Returns the frames of the write and of its caller."""
    parts: list[object] = [C]
    system.require("gcc")
    if source == FORTRAN:
        system.require("gfortran")
        system.run("gfortran", "-g", *flags, "-c", source, "-o", f"{output}.o")
        parts += ["-DIN_FORTRAN", f"{output}.o"]
    system.run(cc, "-g", "-w", *flags, *parts, "-o", output)
    return [f"dump ({line_of(source, ' hangs')})", f"main ({line_of(C, '/* calls')})"]


def own_frames(record: Record) -> list[str]:
    assert "own_frame" in record, record
    return list(record["stack"][record["own_frame"]:][:2])
