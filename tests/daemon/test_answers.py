"""The report's answers to who, where and when."""
import re

import pytest

from harness import KIB, MIB, system
from harness.plans import EPOCH_US, planned, transfers

JOB = """
mkdir -p store/out/deep
dd if=/dev/zero of=store/out/deep/big bs=1M count=4
cat store/out/deep/big store/out/deep/big >/dev/null
touch store/out/slow
for i in {1..30}; do test -e store/out/missing.h || true; done
"""


@pytest.fixture
def job(flowfs, store):
    return flowfs.run(store, ["bash", "-ec", JOB], "--inject", "op=create,path=slow,delay=900ms")


def test_processes_and_commands(flowfs, report, job):
    found = report(job.trace_path)
    commands = {command["comm"]: command for command in found["commands"]}
    assert (commands["dd"]["bytes_written"], commands["cat"]["bytes_read"]) == (4 * MIB, 8 * MIB)
    assert sum(command["bytes_read"] for command in commands.values()) == found["bytes_read"]
    times = [process["dur_ns"] for process in found["processes"]]
    assert times == sorted(times, reverse=True)
    slowest = found["processes"][0]
    assert slowest["comm"] == "touch" and 0.5 < slowest["io_share"] <= 1
    assert f"touch {slowest['pid']}" in flowfs("report", job.trace_path).stdout

    by_pid = report("--pid", slowest["pid"], job.trace_path)
    assert by_pid["requests"] == len(job.trace.select("op", pid=slowest["pid"]))
    by_name = report("--comm", "cat", "--comm", "d?", job.trace_path)
    assert {command["comm"] for command in by_name["commands"]} == {"cat", "dd"}
    assert "no process of that name" in flowfs(
        "report", "--comm", "make", job.trace_path, status=1).stderr


def test_files_directories_lookups_and_rereading(flowfs, report, job):
    found = report(job.trace_path)
    assert found["files"][0]["path"] == "/out/slow"
    assert report("--sort", "bytes", job.trace_path)["files"][0]["path"] == "/out/deep/big"
    assert "time, bytes or requests" in flowfs("report", "--sort", "size", "t", status=2).stderr

    directories = {directory["path"]: directory for directory in found["directories"]}
    assert (directories["/out"]["files"], directories["/out"]["bytes_written"]) == (2, 4 * MIB)
    assert directories["/"]["requests"] == len(
        [record for record in job.trace.select("op") if "path" in record])
    assert found["reread_bytes"] == 4 * MIB

    failed = found["failed_lookups"]
    assert [(each["name"], each["count"]) for each in failed["by_name"]] == [("missing.h", 30)]
    text = flowfs("report", "--all", job.trace_path).stdout
    assert re.search(r"missing\.h +30 +/out +30", text) and "/out/deep " in text


@pytest.mark.parametrize("measure, first", [("time", "/slow"), ("bytes", "/large"),
                                            ("requests", "/busy")])
def test_a_list_is_cut_by_the_measure_that_orders_it(flowfs, sandbox, report, measure, first):
    common = [dict(path=f"/{number}", offset=0, size=2 * KIB, dur_ns=10**5)
              for number in range(10_500) for _ in range(2)]
    trace = planned(sandbox.path / "t", [
        *common, dict(path="/slow", op="open", dur_ns=10**8),
        dict(path="/large", offset=0, size=MIB, dur_ns=10), *[dict(path="/busy", dur_ns=10)] * 3])
    found = report("--sort", measure, trace)
    assert (found["files"][0]["path"], found["file_count"]) == (first, 10_503)
    assert re.search(f"Files by {measure}: .*\n  {first} ",
                     flowfs("report", "--sort", measure, trace).stdout)


def test_a_copy_reads_as_well_as_writes(flowfs, store, report):
    (store / "f").write_bytes(b"x" * MIB)
    run = flowfs.run(store, system.python(
        "os.copy_file_range(os.open('store/f', os.O_RDONLY),"
        " os.open('store/g', os.O_WRONLY | os.O_CREAT), 1 << 20)"))
    found = report(run.trace_path)
    assert run.trace.ops("copy_file_range")
    assert (found["bytes_read"], found["bytes_written"]) == (MIB, MIB)
    assert {(file["path"], file["bytes_read"], file["bytes_written"]) for file in found["files"]
            } >= {("/f", MIB, 0), ("/g", 0, MIB)}


def test_phases_and_their_rates_after_a_long_idle_time(flowfs, sandbox, report):
    trace = planned(sandbox.path / "t", [
        dict(op="stat"), dict(op="stat", ts_us=EPOCH_US + 20 * 10**6),
        *transfers(range(0, 2000 * MIB, MIB), MIB, dur_ns=999_000),
        *transfers(range(0, 4000 * MIB, MIB), MIB, op="read", dur_ns=499_000),
        *[dict(op="unlink", dur_ns=199_000)] * 10_000,
        *[dict(op="getxattr", dur_ns=99_000)] * 5000])
    found = report(trace)
    write, read, unlink = found["phases"]
    assert [write["name"], read["name"], unlink["name"]] == ["write", "read", "unlink"]
    assert write["write_bytes_per_s"] == pytest.approx(1000 * MIB, rel=0.05)
    assert read["read_bytes_per_s"] == pytest.approx(2000 * MIB, rel=0.05)
    assert unlink["requests_per_s"] == pytest.approx(5000, rel=0.05)
    assert unlink["ops"]["unlink"] == dict(count=10_000, per_s=pytest.approx(5000, rel=0.05))
    assert sum(found["timeline"]["requests"]["meta"]) == 15_002

    rows = flowfs("report", "--all", trace).stdout.split("Over time")[1].splitlines()[1:]
    assert float(rows[0].split()[0]) > 19 and all("#" in row for row in rows)
