"""Builds spanner.c, a program that makes spans as its arguments say."""
from pathlib import Path
from typing import Callable

from harness import ROOT, system

Spanner = Callable[..., list[object]]


def build(directory: Path) -> Spanner:
    """Returns what makes a command of steps. A string is split into several, and bytes are one."""
    program = directory / "spanner"
    if not program.exists():
        # As with libflowfs, the shortcut's library takes the place of this one.
        library = directory / "libspans.so"
        compiler = ["cc", "-pthread", "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src",
                    "-include", ROOT / "src/base/compat.h"]
        system.require("cc")
        system.run(*compiler, "-shared", "-fPIC", "-fvisibility=hidden", ROOT / "src/base/hash.c",
                   ROOT / "src/library/system.c", *sorted(ROOT.glob("src/library/spans/*.c")),
                   *sorted(ROOT.glob("src/library/channel/*.c")), "-o", library)
        system.run(*compiler, ROOT / "tests/harness/spanner.c", library, "-o", program)

    def command(*steps: str | bytes) -> list[object]:
        return [program, *(word for step in steps for word in (
            step.split() if isinstance(step, str) else [step.decode(errors="surrogateescape")]))]

    return command
