"""Stands in for IOR in the guest. Usage, under mpirun: shared_file.py FILE ITERATIONS

Each rank writes its blocks of one file, and then checks those of the next rank.
"""
import os
import sys
import time
from pathlib import Path

BLOCK, BLOCKS = 64 * 1024, 16
RANK, RANKS = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))


def barrier(name: str) -> None:
    meeting = Path(f"/tmp/barrier-{os.getppid()}-{name}")
    meeting.mkdir(exist_ok=True)
    (meeting / str(RANK)).touch()
    while len(os.listdir(meeting)) < RANKS:
        time.sleep(0.02)


def content(iteration: int, block: int) -> bytes:
    return b"%7d %7d\n" % (iteration, block) * (BLOCK // 16)


def main() -> None:
    for iteration in range(int(sys.argv[2])):
        fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT, 0o644)
        for block in range(RANK, RANKS * BLOCKS, RANKS):
            os.pwrite(fd, content(iteration, block), block * BLOCK)
        os.fsync(fd)
        barrier(f"written-{iteration}")
        for block in range((RANK + 1) % RANKS, RANKS * BLOCKS, RANKS):
            if os.pread(fd, BLOCK, block * BLOCK) != content(iteration, block):
                sys.exit(f"incorrect data in block {block}")
        os.close(fd)
        barrier(f"read-{iteration}")


if __name__ == "__main__":
    main()
