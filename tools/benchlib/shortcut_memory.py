"""The memory that --shortcut takes, in the job and the daemon together."""
import json
import subprocess
import sys
import time
from pathlib import Path

from benchlib import subjects

THREADS = 16
THREAD_READS = 20_000  # enough to touch all of a thread's shared memory
PARTS = 5

# Takes orders such as "reads 100", and answers each with its pid.
JOB = f"""
import os, sys, threading
fd = os.open(sys.argv[1], os.O_RDONLY)

def reads(count):
    for _ in range(count):
        os.pread(fd, 512, 0)

def stay(done):
    reads({THREAD_READS})
    done.set()
    threading.Event().wait()

def threads(count):
    for _ in range(count):
        done = threading.Event()
        threading.Thread(target=stay, args=(done,), daemon=True).start()
        done.wait()

def processes(count):
    for _ in range(count):
        if os.fork() == 0:
            reads(1)
            os._exit(0)
        os.wait()

for line in sys.stdin:
    order, count = line.split()
    globals()[order](int(count))
    print(os.getpid(), flush=True)
"""


def share_mib(pid: int) -> float:
    """A page that two processes map counts half for each."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def measure(binary: str, store: Path, transfers: int, processes: int) -> None:
    trace = store.parent / "trace.jsonl"
    (store / "file").write_bytes(bytes(512))
    command = [*subjects.run_command(binary, subjects.RUNS["shortcut"], store, trace),
               sys.executable, "-S", "-c", JOB, str(store / "file")]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL, text=True) as run:
        def mib_after(order: str, count: int) -> float:
            print(order, count, file=run.stdin, flush=True)
            if not run.stdout or not (job := run.stdout.readline()):
                raise SystemExit("bench: the job under --shortcut ended early")
            time.sleep(0.3)
            status = json.loads(subprocess.check_output([binary, "status", "--json", store]))
            return share_mib(int(job)) + share_mib(status["pid"])

        print("\nMemory under --shortcut, of the job and the daemon together")
        for order, count in ("reads", transfers), ("processes", processes):
            sizes = [mib_after(order, count // PARTS) for _ in range(PARTS)]
            print(f"  after each {count // PARTS} {order}:",
                  ", ".join(f"{size:.1f}" for size in sizes), "MiB")
        print(f"  for each of {THREADS} threads that read, with its stack: "
              f"{(mib_after('threads', THREADS) - sizes[-1]) / THREADS:.2f} MiB "
              "(target: under 1.5)")

    reads = (transfers // PARTS + processes // PARTS) * PARTS + THREADS * THREAD_READS
    subjects.check_shortcut(trace, {"read": reads})
    (store / "file").unlink()
    trace.unlink()
