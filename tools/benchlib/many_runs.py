"""Times `flowfs runs` over a tree of short jobs' traces, and over a tenth of it."""
import json
import os
import re
import subprocess
import time
from pathlib import Path

from benchlib.commands import output_of

TENTHS = 10
HOSTS = 500
APART_US = 20_000_000
DESCRIPTORS = 32
MIB = 1 << 20


def record_job(flowfs: str, directory: Path) -> str:
    """The trace of a real job that writes and reads 1 MiB, as a site would keep it."""
    store, trace = directory / "store", directory / "job.jsonl"
    store.mkdir()
    output_of("env", "SLURM_JOB_ID=1", "SLURM_STEP_ID=0", flowfs, "run", "--shortcut",
              "--min-duration", "1s", "--trace", trace, store, "--", "sh", "-c",
              'dd if=/dev/zero of="$0"/f bs=4k count=256 && dd if="$0"/f of=/dev/null bs=4k', store)
    return trace.read_text()


def write_jobs(trace: str, tree: Path, count: int) -> None:
    """Copies of TRACE, each of a job and a time of its own, in a directory for each tenth."""
    for number in range(count):
        text = re.sub(r'(?<=_us":)\d{16}', lambda at: str(int(at[0]) + number * APART_US), trace)
        text = re.sub(r'"host":"[^"]*"', f'"host":"n{number % HOSTS:03}"', text)
        part = tree / str(number % TENTHS)
        part.mkdir(parents=True, exist_ok=True)
        (part / f"{number}.jsonl").write_text(text.replace('"job":"1"', f'"job":"{number + 1}"'))


def time_runs(flowfs: str, tree: Path, count: int, output: Path) -> float:
    command = ["sh", "-c", f'ulimit -n {DESCRIPTORS} && exec "$@"', "sh",
               flowfs, "runs", "--json", str(tree)]
    start = time.monotonic()
    with open(output, "w") as out, subprocess.Popen(command, stdout=out) as process:
        usage = os.wait4(process.pid, 0)[2]
    seconds = time.monotonic() - start
    with open(output) as lines:
        rows = (json.loads(line.rstrip(",\n")) for line in lines if '"bytes_written"' in line)
        if sum(row["bytes_written"] == row["bytes_read"] == MIB for row in rows) != count:
            raise SystemExit(f"runs: {output} lacks rows, or their bytes are wrong")
    label = f"runs, {count} traces"
    print(f"{label:32} {seconds:7.2f} s {usage.ru_maxrss / 1024:7.1f} MiB "
          f"{usage.ru_utime:7.2f} s in user mode {1000 * seconds / count:6.2f} ms a trace",
          flush=True)
    return seconds


def measure(flowfs: str, directory: Path, count: int) -> None:
    """Prints the figures for a tenth of COUNT traces and for all, which it makes in DIRECTORY."""
    own = directory / f"runs-{count}"
    own.mkdir()
    tree, output = own / "traces", own / "runs.json"
    write_jobs(record_job(flowfs, own), tree, count)
    tenth = time_runs(flowfs, tree / "0", len(range(0, count, TENTHS)), output)
    whole = time_runs(flowfs, tree, count, output)
    print(f"ten times the runs take {whole / tenth:.1f} times as long")
