"""The ways to reach the backing directory: flowfs in several settings, and its peers."""
import contextlib
import json
import os
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator

from benchlib import darshan

RING_SWITCH = Path("/sys/module/fuse/parameters/enable_uring")
HP = ["passthrough_hp", "--foreground", "--nopassthrough"]
STRACE = ["strace", "-f", "--seccomp-bpf", "-ttt", "-T", "-y", "-e", "trace=%file,%desc"]

TRANSFERS = ("read", "write")

BASELINE = os.getenv("BENCH_BASELINE", "")  # another build, to compare a change with

FLOWFS = {
    "flowfs": ["--transport", "device"],
    "baseline": ["--transport", "device"],
    "flowfs-untraced": ["--transport", "device", "--no-trace"],
    "flowfs-sync": ["--transport", "device", "--engine", "sync"],
    "flowfs-paths": ["--transport", "device", "--cache", "paths"],
    "flowfs-writeback": ["--transport", "device", "--cache", "writeback"],
    "flowfs-ring": ["--transport", "ring"],
    "flowfs-ring-sync": ["--transport", "ring", "--engine", "sync"],
}

SCHED_VM = ["--categories", "default,sched,vm"]

# Options of `flowfs run`, which starts the whole job.
RUNS = {
    "run": ["--transport", "device"],
    "run-sched-vm": ["--transport", "device", *SCHED_VM],
    "shortcut-sched-vm": ["--shortcut", *SCHED_VM],
    "shortcut": ["--shortcut"],
    "shortcut-sums": ["--shortcut", "--min-duration", "1s"],
    "shortcut-5ms": ["--shortcut", "--inject", "op=write,delay=5ms"],
}

# Each is followed by the backing directory and the mount point.
SERVERS = {
    "hp": [*HP, "--direct-io"],
    "hp-nosplice": [*HP, "--direct-io", "--nosplice"],
    "hp-ring": [*HP, "--direct-io", "-o", "io_uring"],
    "hp-nocache": [*HP, "--nocache"],
    "hp-cached": HP,
    "bindfs": ["bindfs", "-f"],
}

faults: list[str] = []  # what was missing from traces; any of it fails the run at its end


@dataclass
class Place:
    """Where a workload runs, what each of its processes starts with, and who serves it."""

    directory: Path
    prefix: list[str] = field(default_factory=list)
    daemon: int = 0
    costs: dict[str, float] = field(default_factory=dict)
    launcher: list[str] = field(default_factory=list)  # what the job as a whole starts with
    without_mpi: list[str] = field(default_factory=list)  # or that, for a job without MPI
    calls: dict[str, int] = field(default_factory=dict)  # by operation, that the workload made
    spans: int = 0  # of libraries' calls, at least

    @property
    def transfers(self) -> int:
        return sum(self.calls.get(op, 0) for op in TRANSFERS)


def why_not(name: str) -> str | None:
    if name == "darshan":
        return None if darshan.library() else "darshan-parser is not on PATH, beside its library"
    program = SERVERS[name][0] if name in SERVERS else name
    if name not in (*FLOWFS, *RUNS, "none") and not shutil.which(program):
        return f"{program} is not on PATH"
    if name == "baseline" and not BASELINE:
        return "BENCH_BASELINE names no other build of flowfs"
    if "ring" in name and not (RING_SWITCH.exists() and RING_SWITCH.read_text().startswith("Y")):
        return "the fuse module's enable_uring is off"
    return None


def is_mounted(point: Path) -> bool:
    return any(line.split()[4] == str(point) and " - fuse" in line
               for line in Path("/proc/self/mountinfo").read_text().splitlines())


def cpu_seconds(pid: int) -> float:
    """Of all its threads, ended ones and io_uring's helpers included."""
    return time.clock_gettime((~pid << 3) | 2)


def memory_mib(pid: int, key: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def run_command(binary: str, options: list[str], store: Path, trace: Path) -> list[str]:
    return [binary, "run", "--force", "--trace", str(trace), *options, str(store), "--"]


def check_footer(trace: Path, requests: int = 1) -> Any:
    footer = json.loads(subprocess.check_output(["tail", "-n1", trace]))
    if footer["type"] != "footer":
        raise SystemExit(f"bench: the trace has no footer, and ends with {footer}")
    if footer["dropped"] or footer["ops"] + footer.get("summed", 0) < requests:
        faults.append(f"flowfs lost records: {footer}")
    return footer


def check_shortcut(trace: Path, calls: dict[str, int], spans: int = 0) -> None:
    """Transfers must come out exactly. Programs make a few more of the other calls."""
    footer = check_footer(trace)
    with subprocess.Popen(["cut", '-d"', "-f4,8", trace], stdout=subprocess.PIPE) as cut:
        kinds = Counter(cut.stdout or [])
    for record in map(json.loads, trace.read_bytes().splitlines() if "summed" in footer else []):
        if record["type"] == "sum":
            kinds[f'op"{record["op"]}\n'.encode()] += record["count"]
    if any(kind.startswith(b"unseen") for kind in kinds):
        faults.append("the shortcut says that it has not seen everything")
    if (found := sum(n for kind, n in kinds.items() if kind.startswith(b'span"'))) < spans:
        faults.append(f"the shortcut has {found} spans, for {spans} calls of a library")
    for op, made in calls.items():
        found = kinds[f'op"{op}\n'.encode()]
        if found < made or (found > made and op in TRANSFERS):
            faults.append(f"the shortcut has {found} records of {op}, for {made} calls")


@contextlib.contextmanager
def serve_darshan(store: Path, needs: darshan.Needs) -> Iterator[Place]:
    logs = store.parent / "darshan"
    logs.mkdir()
    settings = darshan.settings(logs, needs)
    place = Place(store, settings, without_mpi=[*settings, "DARSHAN_ENABLE_NONMPI=1"])
    yield place
    if fault := darshan.fault_in(logs, store, place.transfers):
        faults.append(fault)
    shutil.rmtree(logs)


@contextlib.contextmanager
def serve_run(binary: str, options: list[str], store: Path) -> Iterator[Place]:
    trace = store.parent / "trace.jsonl"
    place = Place(store, launcher=run_command(binary, options, store, trace))
    yield place
    if "--shortcut" in options:
        check_shortcut(trace, place.calls, place.spans)
    else:
        check_footer(trace, place.transfers)
    trace.unlink()


@contextlib.contextmanager
def serve_flowfs(binary: str, options: list[str], store: Path, point: Path) -> Iterator[Place]:
    trace = store.parent / "trace.jsonl"
    tracing = [] if "--no-trace" in options else ["--force", "--trace", str(trace)]
    subprocess.run([binary, "mount", *tracing, *options, store, point], check=True)

    def status() -> Any:
        return json.loads(subprocess.check_output([binary, "status", "--json", point]))

    try:
        place = Place(point, daemon=status()["pid"])
        yield place
        requests = status()["totals"]["requests"]
        place.costs["CPU us/request"] = 1e6 * cpu_seconds(place.daemon) / requests
        place.costs["peak MiB"] = memory_mib(place.daemon, "VmHWM")
    finally:
        subprocess.run([binary, "unmount", point], check=True)
    if tracing:
        footer = check_footer(trace, requests)
        place.costs["trace B/request"] = trace.stat().st_size / footer["ops"]
        trace.unlink()


@contextlib.contextmanager
def serve_peer(command: list[str], point: Path) -> Iterator[Place]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 10
            while not is_mounted(point):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"bench: {command[0]} did not mount")
                time.sleep(0.005)
            os.statvfs(point)
            yield Place(point, daemon=server.pid)
            if not is_mounted(point) or server.poll() is not None:
                raise SystemExit(f"bench: {command[0]} went away")
        finally:
            subprocess.run(["fusermount3", "-uz", point], check=False)
            server.kill()


def serve(name: str, binary: str, work: Path,
          needs: darshan.Needs = darshan.Needs()) -> contextlib.AbstractContextManager[Place]:
    store, point = work / "store", work / "mount"
    if name == "darshan":
        return serve_darshan(store, needs)
    if name in FLOWFS:
        return serve_flowfs(BASELINE if name == "baseline" else binary,
                            FLOWFS[name], store, point)
    if name in RUNS:
        return serve_run(binary, RUNS[name], store)
    if name in SERVERS:
        return serve_peer([*SERVERS[name], str(store), str(point)], point)
    if name == "loggedfs":
        return serve_peer(["loggedfs", "-f", "-l", str(work / "log"), str(store)], store)
    prefix = [*STRACE, "-ff", "-o", str(work / "log")] if name == "strace" else []
    return contextlib.nullcontext(Place(store, prefix))
