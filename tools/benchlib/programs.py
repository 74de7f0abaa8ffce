"""Ordinary programs as workloads, timed inside the job as IOR and mdtest time themselves."""
import compileall
import functools
import io
import shutil
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from benchlib.commands import output_of
from benchlib.darshan import Needs
from benchlib.subjects import Place

PACKAGE = "mesonbuild"  # large, and there wherever flowfs is built
IMPORTS = 3
IMPORT = f"""
import contextlib, importlib, pkgutil, sys, {PACKAGE}
for module in pkgutil.walk_packages({PACKAGE}.__path__, "{PACKAGE}."):
    if ".scripts." not in module.name:
        with contextlib.suppress(ImportError):  # some need other packages
            importlib.import_module(module.name)
print(sum(name.startswith("{PACKAGE}") for name in sys.modules))
"""
FILE_BYTES = 3901


def timed(place: Place, script: str, *arguments: object) -> tuple[float, list[str]]:
    """The seconds that SCRIPT takes in the directory "job", and the words that it prints."""
    clock = "echo ${EPOCHREALTIME/[.,]}"
    began = time.monotonic()
    start, *words, end = output_of(
        *place.launcher, *place.without_mpi, "bash", "-ec", f'cd "$0"; {clock}; {script}; {clock}',
        place.directory / "job", *arguments).split()
    place.costs["ms with start and end"] = 1000 * (time.monotonic() - began)
    return (int(end) - int(start)) / 1e6, words


def touch(place: Place, count: int) -> float:
    place.calls = {"create": count}
    return count / timed(place, f"for ((i = 0; i < {count}; i++)); do touch $i; done")[0]


@functools.cache
def archive(work: Path, count: int) -> Path:
    with tarfile.open(work / "files.tar", "w") as tar:
        for number in range(count):
            member = tarfile.TarInfo(f"{number // 100}/{number}")
            member.size = FILE_BYTES
            tar.addfile(member, io.BytesIO(bytes(FILE_BYTES)))
    return work / "files.tar"


def untar(place: Place, count: int) -> float:
    place.calls = {"create": count, "utimens": count, "close": count}
    return count / timed(place, 'tar xf "$1"', archive(place.directory.parent, count))[0]


@functools.cache
def package_directory() -> str:
    """Empty if neither this Python nor the system's has the package."""
    code = f"import {PACKAGE}; print({PACKAGE}.__path__[0], end='')"
    found = (subprocess.run([python, "-c", code], capture_output=True, text=True).stdout
             for python in (sys.executable, "/usr/bin/python3") if shutil.which(python))
    return next(filter(None, found), "")


def import_package(place: Place, count: int) -> float:
    copy = place.directory / "job" / PACKAGE
    shutil.copytree(package_directory(), copy)
    compileall.compile_dir(copy, quiet=2)
    seconds, counts = timed(place, f'for ((i = 0; i < {count}; i++)); do "$1" -BS -c "$2"; done',
                            sys.executable, IMPORT)
    modules = sum(map(int, counts))
    place.calls = {"open": modules, "stat": modules}
    return modules / seconds


@dataclass(frozen=True)
class Program:
    job: Callable[[Place, int], float]
    count: int
    unit: str
    needs: Needs = Needs()

    def run(self, place: Place) -> dict[str, float]:
        (place.directory / "job").mkdir()
        try:
            return {self.unit: self.job(place, self.count)}
        finally:
            shutil.rmtree(place.directory / "job")


PROGRAMS = {
    "touch": Program(touch, 1000, "processes"),
    "tar": Program(untar, 10_000, "files", Needs(10_200)),
    "import": Program(import_package, IMPORTS, "modules"),
}
