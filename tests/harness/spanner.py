"""Builds spanner.c, a program that makes spans as its arguments say."""
from pathlib import Path
from typing import Callable

from harness import ROOT, system
from harness.library import Library

Spanner = Callable[..., list[object]]


def build(directory: Path, library: Library | None = None) -> Spanner:
    """Returns what makes a command of steps. A string is split into several, and bytes are one.

    The library's sources are compiled in, since some of their calls are not exported. Under
    --shortcut it must be linked with LIBRARY as programs are, and then lacks those steps.
    """
    program = directory / "spanner"
    rest = library.flags if library else [
        ROOT / "src/base/hash.c", ROOT / "src/library/system.c",
        *sorted(ROOT.glob("src/library/spans/*.c")), *sorted(ROOT.glob("src/library/channel/*.c"))]
    if not program.exists():
        system.require("cc")
        system.run("cc", "-pthread", "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src",
                   "-include", ROOT / "src/base/compat.h", ROOT / "tests/harness/spanner.c",
                   *rest, "-o", program)

    def command(*steps: str | bytes) -> list[object]:
        return [program, *(word for step in steps for word in (
            step.split() if isinstance(step, str) else [step.decode(errors="surrogateescape")]))]

    return command
