"""Runs in the guest. Usage: probes.py CLIENT_DIRECTORY SERVER_DIRECTORY

Each probe gets one new directory, as the NFS client and as its server see it. Prints, as JSON,
how often each had which outcome.
"""
import errno
import json
import os
import shutil
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Callable

ROUNDS = 8
RECOVERY_S = 5  # a directory's attributes are cached for 30 s


def reads_anew(path: Path) -> str:
    """NFS may serve the old file for a moment, but does not fail."""
    deadline = time.monotonic() + RECOVERY_S
    while (text := path.read_text()) != "new" and time.monotonic() < deadline:
        time.sleep(0.05)
    return text


def left_in(server: Path) -> str:
    return " ".join(sorted(name[:4] for name in os.listdir(server))) or "nothing"


def directory_recreated(client: Path, server: Path) -> str:
    (server / "a/b").mkdir(parents=True)
    (server / "a/b/f").write_text("old")
    (client / "a/b/f").read_text()
    shutil.rmtree(server / "a")
    (server / "a/b").mkdir(parents=True)
    (server / "a/b/f").write_text("new")
    return reads_anew(client / "a/b/f")


def create_in_recreated_directory(client: Path, server: Path) -> str:
    (client / "a").mkdir()
    (server / "a").rmdir()
    (server / "a").mkdir()
    (client / "a/f").touch()
    return left_in(server / "a")


def renamed_over_on_server(client: Path, server: Path) -> str:
    (server / "f").write_text("old")
    (client / "f").read_text()
    (server / "g").write_text("new")
    (server / "g").rename(server / "f")
    return reads_anew(client / "f")


def open_unlink_close_rmdir(client: Path, server: Path) -> str:
    with open(client / "f", "w"):
        (client / "f").unlink()
    client.rmdir()
    return "removed"


def leftover_looked_at(client: Path, server: Path) -> str:
    with open(client / "f", "w"):
        (client / "f").unlink()
        for hidden in client.iterdir():
            hidden.stat()
    client.rmdir()
    return "removed"


def close_unlink(client: Path, server: Path) -> str:
    (client / "f").write_text("data")
    (client / "f").unlink()
    return left_in(server)


def symlink_unlinked(client: Path, server: Path) -> str:
    (client / "s").symlink_to("nowhere")
    (client / "s").unlink()
    return left_in(server)


def open_fifo_unlinked(client: Path, server: Path) -> str:
    os.mkfifo(client / "p")
    with open(client / "p", "r+b", buffering=0) as fifo:
        (client / "p").unlink()
        os.fstat(fifo.fileno())
    client.rmdir()
    return "removed"


def rename_over_closed_file(client: Path, server: Path) -> str:
    (client / "g").write_text("new")
    (client / "f").write_text("old")
    (client / "g").rename(client / "f")
    return left_in(server)


def rmdir_under_open_file(client: Path, server: Path) -> str:
    with open(client / "f", "w"):
        (client / "f").unlink()
        client.rmdir()
    return "removed"


PROBES = {
    directory_recreated: "new",
    create_in_recreated_directory: "f",
    renamed_over_on_server: "new",
    open_unlink_close_rmdir: "removed",
    leftover_looked_at: "removed",
    close_unlink: "nothing",
    symlink_unlinked: "nothing",
    open_fifo_unlinked: "removed",
    rename_over_closed_file: "f",
    rmdir_under_open_file: "ENOTEMPTY",
}


def outcome(probe: Callable[[Path, Path], str], number: int) -> str:
    client, server = (Path(top, f"{probe.__name__}-{number}") for top in sys.argv[1:])
    client.mkdir()
    try:
        return probe(client, server)
    except OSError as error:
        return errno.errorcode[error.errno]


if __name__ == "__main__":
    print(json.dumps({
        probe.__name__: Counter(outcome(probe, number) for number in
                                range(1 if probe is rmdir_under_open_file else ROUNDS))
        for probe in PROBES}))
