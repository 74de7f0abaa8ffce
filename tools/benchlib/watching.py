"""What it costs to look for blocked threads, in the processor time of the thread that looks."""
import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

# What each process does. One that has not run since the last look is much cheaper to look at.
JOBS = {"idle": "time.sleep(3600)", "waking 10 times a second": "time.sleep(0.1)"}
OPTIONS: list[list[str]] = [[], ["--slow", "200ms"]]
JOB = """
import os, signal, sys, time
os.setpgid(0, 0)
for _ in range({processes} - 1):
    if os.fork() == 0:
        while True:
            {step}
print("ready", flush=True)
sys.stdin.read()
os.kill(0, signal.SIGKILL)
"""


def watch_seconds(daemon: int) -> float:
    for task in Path(f"/proc/{daemon}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # workers come and go
            if (task / "comm").read_text() == "flowfs-watch\n":
                return int((task / "schedstat").read_text().split()[0]) / 1e9
    raise SystemExit("bench: the daemon has no thread that watches")


def share_of_core(command: list[str], binary: str, store: Path, seconds: float) -> float:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL) as run:
        if not run.stdout or not run.stdout.readline():
            raise SystemExit("bench: the job to be watched did not start")
        daemon = json.loads(subprocess.check_output([binary, "status", "--json", store]))["pid"]
        time.sleep(seconds / 4)
        before, start = watch_seconds(daemon), time.monotonic()
        time.sleep(seconds)
        return (watch_seconds(daemon) - before) / (time.monotonic() - start)


def measure(binary: str, store: Path, processes: int = 256, seconds: float = 12) -> None:
    print(f"\nLooking for blocked threads among {processes} processes, as a share of one core")
    for name, step in JOBS.items():
        job = [sys.executable, "-c", JOB.format(processes=processes, step=step)]
        for options in OPTIONS:
            command = [binary, "run", "--no-trace", *options, str(store), "--", *job]
            print(f"  {name}, {' '.join(options) or 'default options'}: "
                  f"{share_of_core(command, binary, store, seconds):.2%}")
