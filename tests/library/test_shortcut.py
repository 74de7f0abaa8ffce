"""What --shortcut promises: the same records, controls and deadlines as through the mount."""
import errno
import json
import os
import signal
from pathlib import Path

import pytest

from harness import MIB, system
from harness.faults import ENDING, WRITER, proceed, read_until, wait_for_exit, within
from harness.trace import Trace

OPEN = "fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)\n"

# For each line, writes that many times, and says how many writes there have been.
ON_REQUEST = OPEN + """
done = 0
for line in sys.stdin:
    for _ in range(int(line)):
        done += os.write(fd, b"%07d\\n" % done) // 8
    print("done", done, flush=True)
"""


def start_writer(flowfs, store, *options):
    run = flowfs.start(store, system.python(ON_REQUEST, store / "f"), "--shortcut", *options)
    write(run, 1)
    return run


def write(run, count):
    print(count, file=run.process.stdin, flush=True)
    read_until(run.process.stdout, "\n")


def numbered(count):
    return b"".join(b"%07d\n" % number for number in range(count))


def status(flowfs, store):
    return json.loads(flowfs("status", "--json", store).stdout)


def test_a_record_has_the_whole_size_and_its_caller(flowfs, store):
    code = OPEN + f"os.pwrite(fd, bytes({5 * MIB}), 7); os.read(fd, {9 * MIB}); print(os.getpid())"
    run = flowfs.through("env", "OMPI_COMM_WORLD_RANK=3").run(
        store, system.python(code, store / "f"), "--shortcut")
    trace, pid = run.trace, int(run.stdout)
    common = dict(via="shortcut", path="/f", cat="data", pid=pid, tid=pid, rank=3,
                  open_flow=trace.op("create")["flow"])
    written = trace.op("write", offset=7, size=5 * MIB, ret=5 * MIB, **common)
    read = trace.op("read", offset=0, size=9 * MIB, ret=5 * MIB + 7, **common)
    assert trace.op("create")["ts_us"] <= written["ts_us"] < read["ts_us"]
    assert read["ts_us"] <= trace.op("release")["ts_us"] and written["io_ns"] > 0
    flowfs("check", run.trace_path)


def test_a_full_store_is_reported_to_the_caller_and_the_trace(flowfs, tmpfs):
    system.run("mount", "-o", "remount,size=1m", tmpfs)
    run = flowfs.run(tmpfs, ["dd", "if=/dev/zero", f"of={tmpfs}/f", "bs=700k"], "--shortcut",
                     status=1)
    assert "No space left" in run.stderr and run.trace.bytes_moved("write") == MIB
    assert run.trace.ops("write", error="ENOSPC")


def test_defaults(flowfs, store):
    header = flowfs.run(store, ["true"], "--shortcut").trace.header
    assert (header["cache"], header["settings_on_timeout"]) == ("paths", "abort")
    header = flowfs.run(store, ["true"], "--cache", "none", "--shortcut", "--on-timeout",
                        "warn").trace.header
    assert (header["cache"], header["settings_on_timeout"]) == ("none", "warn")


@pytest.mark.parametrize("option, value", [
    ("--cache", "kernel"), ("--cache", "writeback"), ("--on-timeout", "fail")])
def test_refusals(flowfs, store, option, value):
    run = flowfs.run(store, ["touch", store / "f"], "--shortcut", option, value, status=125)
    assert "--shortcut" in run.stderr and option in run.stderr and not os.listdir(store)


def test_status_and_windows_see_transfers(flowfs, store):
    run = start_writer(flowfs, store)
    write(run, 9)
    system.wait_until(lambda: status(flowfs, store)["totals"]["bytes_written"] == 80, "the totals")
    flowfs("trace", "stop", store)
    write(run, 5)
    window = Path(flowfs("trace", "start", store, "--trace", "window").stdout.strip())
    write(run, 3)
    flowfs("trace", "stop", store)
    write(run, 2)
    run.finish()
    assert len(run.trace.ops("write", via="shortcut")) == 10
    assert [r["offset"] for r in Trace(window).ops("write", via="shortcut")] == [120, 128, 136]


@pytest.mark.parametrize("options, paths", [
    (["--path", "*.dat"], ["/a.dat"]), (["--min-duration", "10s"], []),
    (["--categories", "meta"], []), ([], ["/a.dat", "/b.log"])])
def test_filters(flowfs, store, options, paths):
    command = ["sh", "-c", f"cd {store}; echo a >a.dat; echo b >b.log"]
    writes = flowfs.run(store, command, "--shortcut", *options).trace.ops("write")
    assert sorted((r["path"], r["via"]) for r in writes) == [(path, "shortcut") for path in paths]


def test_injected_faults(flowfs, store):
    code = OPEN + """
for letter in b"abcde":
    try:
        os.write(fd, bytes([letter]))
    except OSError as error:
        print(chr(letter), error.errno)
os.pread(fd, 9, 0)
"""
    run = flowfs.run(store, system.python(code, store / "f"), "--shortcut",
                     "--inject", "op=write,after=2,count=1,error=EDQUOT",
                     "--inject", "op=read,delay=50ms")
    assert run.stdout == f"c {errno.EDQUOT}\n" and (store / "f").read_text() == "abde"
    assert run.trace.op("write", injected=True)["error"] == "EDQUOT"
    assert run.trace.op("read", injected=True, ret=4)["dur_ns"] >= 50e6


def test_a_rule_added_later_reaches_an_open_file(flowfs, store):
    run = start_writer(flowfs, store)
    flowfs("inject", store, "op=write,delay=10ms")
    write(run, 2)
    flowfs("inject", store, "--clear")
    write(run, 1)
    writes = sorted(run.finish().trace.ops("write"), key=lambda r: r["offset"])
    assert ["injected" in r for r in writes] == [False, True, True, False]
    assert writes[0]["via"] == writes[-1]["via"] == "shortcut"


def test_sigkill_loses_no_finished_record(flowfs, store):
    code = OPEN + "for _ in range(777): os.write(fd, b'x')\nos.kill(os.getpid(), 9)"
    run = flowfs.run(store, system.python(code, store / "f"), "--shortcut", status=None)
    assert sorted(r["offset"] for r in run.trace.ops("write", via="shortcut")) == list(range(777))


def test_a_caller_killed_in_mid_call_misses_no_deadline(flowfs, store):
    script = f"timeout -s KILL 0.2 dd if=/dev/zero of={store}/f bs=1M count=9999 oflag=dsync; "
    run = flowfs.run(store, ["sh", "-c", script + "sleep 1.3"], "--shortcut", "--timeout",
                     "write=1s")
    assert not run.trace.select("timeout")


def test_a_hung_transfer_is_named_and_ends_the_run(flowfs, freezable):
    store = freezable.path
    run = flowfs.through("env", "OMPI_COMM_WORLD_RANK=5").start(
        store, system.python(WRITER, store / "f"), "--shortcut", "--timeout", "write=500ms")
    read_until(run.process.stdout, "ready\n")
    with freezable.hung(), within(0.5 + ENDING):
        proceed(run.process)
        # The stuck caller holds the pipes until the thaw.
        assert run.process.wait(4 * ENDING) == 124
        record = Trace(run.trace_path, live=True).one("timeout", op="write")
    line, = [line for line in run.finish(124).stderr.splitlines() if "'write' timed out" in line]
    assert "/f" in line and "rank 5" in line and str(record["flow"]) in line
    assert [record[key] for key in ("via", "path", "rank", "size", "action")] == [
        "shortcut", "/f", 5, 4, "abort"]


def test_a_hung_transfer_is_in_status_and_may_finish(flowfs, freezable):
    store = freezable.path
    run = start_writer(flowfs, store, "--timeout", "write=300ms", "--on-timeout", "warn")
    with freezable.hung():
        print(1, file=run.process.stdin, flush=True)
        system.wait_until(lambda: status(flowfs, store)["totals"]["timeouts"], "the deadline")
        hung, = status(flowfs, store)["in_flight"]
    assert (hung["op"], hung["path"], hung["via"]) == ("write", "/f", "shortcut")
    trace = run.finish(None).trace
    assert trace.one("timeout", action="warn")["flow"] == hung["flow"]
    assert trace.op("write", flow=hung["flow"], ret=8)["dur_ns"] >= 300e6


def test_a_stopped_daemon_holds_up_no_transfer(flowfs, sandbox, store):
    run = start_writer(flowfs, store)
    daemon = status(flowfs, store)["pid"]
    os.kill(daemon, signal.SIGSTOP)
    try:
        write(run, 49_999)
    finally:
        os.kill(daemon, signal.SIGCONT)
    trace = Trace(run.finish(None).trace_path, drops=True)
    assert (store / "f").read_bytes() == numbered(50_000)
    assert len(trace.ops("write")) + trace.footer["dropped"] == 50_000


def test_a_killed_daemon_loses_no_data(flowfs, store):
    code = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)\n" + OPEN + """
os.write(fd, b"0000000\\n")
print("ready", flush=True)
input()
done = 1
try:
    while done < 50_000:
        done += os.write(fd, b"%07d\\n" % done) // 8
finally:
    print("done", done, flush=True)
"""
    run = flowfs.start(store, system.python(code, store / "f"), "--shortcut")
    read_until(run.process.stdout, "ready\n")
    daemon = status(flowfs, store)["pid"]
    os.kill(daemon, signal.SIGKILL)
    wait_for_exit(daemon)
    done = int(run.finish(None, input="\n").stdout.split()[1])
    assert run.process.returncode != 0 and (store / "f").read_bytes() == numbered(done)


@pytest.mark.parametrize("namespace", ["host", "private"])
def test_an_ordinary_user(user_flowfs, user_store, namespace):
    if system.run(*system.AS_NOBODY, "unshare", "-Urm", "true", status=None).returncode:
        system.unavailable("user namespaces are forbidden here")
    run = user_flowfs.run(user_store, ["sh", "-c", f"cd {user_store}; echo hi >f; head f"],
                          "--shortcut", "--namespace", namespace)
    assert run.stdout == (user_store / "f").read_text() == "hi\n"
    assert run.trace.op("write", via="shortcut") and run.trace.ops("read", via="shortcut")


def test_several_directories(flowfs, sandbox, store, tmpfs):
    script = f"echo one >{store}/f; echo three >{tmpfs}/f; echo no >{sandbox.path}/outside"
    trace = flowfs.run(store, ["sh", "-c", script], "--shortcut", tmpfs).trace
    assert {(r["path"], r["ret"], r["via"]) for r in trace.ops("write")} == {
        (f"{store}/f", 4, "shortcut"), (f"{tmpfs}/f", 6, "shortcut")}
    assert (store / "f").read_text() + (tmpfs / "f").read_text() == "one\nthree\n"


def test_one_run_for_each_rank(flowfs, sandbox, store):
    system.run(*system.mpirun(4, "flowfs", "run", "--shortcut", "--trace", "traces/", store, "--",
                              "sh", "-c", 'echo data >"$0/f$OMPI_COMM_WORLD_RANK"', store))
    path, = (sandbox.path / "traces").iterdir()
    assert sorted((r["rank"], r["path"], r["via"]) for r in Trace(path).ops("write")) == [
        (rank, f"/f{rank}", "shortcut") for rank in range(4)]
