"""Runs a scenario in a plain directory and in a mount, so that the two can be compared.

A scenario is a generator of observations. It runs in a process of its own, inside the directory
under test, and is given the same directory as the backing filesystem shows it.
"""
import errno
import os
import pickle
import traceback
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from harness import system
from harness.flowfs import Mount

Scenario = Callable[[Path], Iterator[object]]


def attempt(function: Callable[..., object], *args: object, **keywords: object) -> Any:
    """The result of a call, or the name of its error."""
    try:
        return function(*args, **keywords)
    except OSError as error:
        return errno.errorcode[error.errno or 0]


class Child:
    """Calls a function in a forked process."""

    def __init__(self, function: Callable[[], object]):
        self.pipe, writer = os.pipe()
        self.pid = os.fork()
        if self.pid:
            os.close(writer)
            return
        try:
            try:
                outcome = True, function()
            except BaseException:
                outcome = False, traceback.format_exc()
            with open(writer, "wb") as stream:
                pickle.dump(outcome, stream)
        finally:
            os._exit(0)

    def result(self) -> Any:
        with open(self.pipe, "rb") as stream:
            succeeded, value = pickle.load(stream)
        os.waitpid(self.pid, 0)
        assert succeeded, value
        return value


def elsewhere(function: Callable[..., object], *args: object) -> Any:
    """attempt(), by another process."""
    return Child(lambda: attempt(function, *args)).result()


def become(uid: int = system.NOBODY, groups: Sequence[int] = ()) -> None:
    os.setgroups(groups)
    os.setgid(uid)
    os.setuid(uid)


def as_user(function: Callable[..., object], *args: object, uid: int = system.NOBODY,
            groups: Sequence[int] = ()) -> Any:
    """attempt(), by another user."""
    def act() -> object:
        become(uid, groups)
        return attempt(function, *args)
    return Child(act).result()


def make(name: str | Path, data: bytes = b"", mode: int = 0o644, owner: int = -1,
         group: int = -1) -> None:
    Path(name).write_bytes(data)
    os.chown(name, owner, group)
    os.chmod(name, mode)


def read(name: str | Path) -> bytes:
    return Path(name).read_bytes()


def try_open(name: str | Path, flags: int, mode: int = 0o666) -> Any:
    """None if it can be opened, or the name of the error."""
    return attempt(lambda: os.close(os.open(name, flags, mode)))


def describe(name: str | Path | int) -> str:
    found = os.fstat(name) if isinstance(name, int) else os.lstat(name)
    return f"{found.st_mode:o} {found.st_uid}:{found.st_gid}"


def observe(scenario: Scenario, directory: Path, backing: Path) -> list[object]:
    def play() -> list[object]:
        os.chdir(directory)
        return list(scenario(backing))

    directory.mkdir()
    directory.chmod(0o777)
    return list(Child(play).result())


def compare(mount: Mount, *scenarios: Scenario) -> None:
    differences = []
    for scenario in scenarios:
        name = scenario.__name__
        plain = mount.source / f"plain-{name}"
        expected = observe(scenario, plain, plain)
        seen = observe(scenario, mount / name, mount.source / name)
        assert expected and len(seen) == len(expected), name
        differences += [f"{name}, observation {index}: {got!r:.200}, not {wanted!r:.200}"
                        for index, (got, wanted) in enumerate(zip(seen, expected))
                        if got != wanted]
    assert not differences, "\n".join(differences)
