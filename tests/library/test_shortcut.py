"""What --shortcut promises: the same records and controls as through the mount."""
import errno
import os
import signal
from pathlib import Path

import pytest

from harness import MIB, system
from harness.faults import proceed, read_until, wait_for_exit
from harness.library import Library, around
from harness.shortcut import compiled, run_in, status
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


def test_a_record_has_the_whole_size_and_its_caller(flowfs, store):
    code = OPEN + f"os.pwrite(fd, bytes({5 * MIB}), 7); os.read(fd, {9 * MIB}); os.close(fd)"
    code += "; print(os.getpid())"
    run = flowfs.through("env", "OMPI_COMM_WORLD_RANK=3").run(
        store, system.python(code, store / "f"), "--shortcut")
    trace, pid = run.trace, int(run.stdout)
    common = dict(via="shortcut", path="/f", cat="data", pid=pid, tid=pid, rank=3,
                  open_flow=trace.op("create")["flow"])
    written = trace.op("write", offset=7, size=5 * MIB, ret=5 * MIB, **common)
    read = trace.op("read", offset=0, size=9 * MIB, ret=5 * MIB + 7, **common)
    assert trace.op("create")["ts_us"] <= written["ts_us"] < read["ts_us"]
    assert read["ts_us"] <= trace.op("close", open_flow=common["open_flow"])["ts_us"]
    assert written["io_ns"] > 0
    flowfs("check", run.trace_path)


def test_a_full_store_is_reported_to_the_caller_and_the_trace(flowfs, tmpfs):
    system.run("mount", "-o", "remount,size=1m", tmpfs)
    run = flowfs.run(tmpfs, ["dd", "if=/dev/zero", f"of={tmpfs}/f", "bs=700k"], "--shortcut",
                     status=1)
    assert "No space left" in run.stderr and run.trace.bytes_moved("write") == MIB
    assert run.trace.ops("write", error="ENOSPC")


def test_defaults(flowfs, store):
    header = flowfs.run(store, ["true"], "--shortcut").trace.header
    assert (header["capture"], header["settings_on_timeout"]) == ("shortcut", "abort")
    header = flowfs.run(store, ["true"], "--cache", "none", "--shortcut", "--on-timeout",
                        "warn").trace.header
    assert (header["capture"], header["settings_on_timeout"]) == ("shortcut", "warn")


def test_a_hung_call_cannot_be_made_to_fail(flowfs, store):
    run = flowfs.run(store, ["touch", store / "f"], "--shortcut", "--on-timeout", "fail",
                     status=125)
    assert "--shortcut" in run.stderr and "--on-timeout" in run.stderr and not os.listdir(store)


def test_status_and_windows_see_transfers(flowfs, store):
    run = start_writer(flowfs, store)
    write(run, 9)
    flowfs("mark", store, "ten")
    system.wait_until(lambda: status(flowfs, store)["totals"]["bytes_written"] == 80, "the totals")
    flowfs("trace", "stop", store)
    write(run, 5)
    window = Path(flowfs("trace", "start", store, "--trace", "window").stdout.strip())
    write(run, 3)
    flowfs("trace", "stop", store)
    write(run, 2)
    run.finish()
    assert len(run.trace.ops("write", via="shortcut")) == 10 and run.trace.one("mark", text="ten")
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


@pytest.mark.parametrize("op, script", [
    ("create", "echo >g"), ("stat", "stat f"), ("unlink", "rm f"), ("rename", "mv f g"),
    ("mkdir", "mkdir g"), ("fsync", "sync f"), ("readdir", "ls"), ("read", "sed p f"),
    ("write", "sed -n '$w /dev/stdout' f >>f")])
def test_an_injected_error_stops_any_call_from_being_made(flowfs, store, op, script):
    (store / "f").write_text("data")
    run = run_in(flowfs, store, ["sh", "-c", f"! {script}"], "--inject", f"op={op},error=EDQUOT")
    assert "quota exceeded" in run.stderr and run.trace.ops(op, injected=True, error="EDQUOT")
    assert os.listdir(store) == ["f"] and (store / "f").read_text() == "data"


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


def test_a_program_outlives_a_killed_daemon(flowfs, store):
    code = OPEN + """
import threading
os.write(fd, b"0000000\\n")
print("ready", flush=True)
input()
for number in range(1, 50_000):
    os.write(fd, b"%07d\\n" % number)
threading.Thread(target=os.mkdir, args=[sys.argv[1] + "-thread"]).start()
os.system(f"echo child >{sys.argv[1]}-child")
"""
    run = flowfs.start(store, system.python(code, store / "f"), "--shortcut")
    read_until(run.process.stdout, "ready\n")
    daemon = status(flowfs, store)["pid"]
    os.kill(daemon, signal.SIGKILL)
    wait_for_exit(daemon)
    run.finish(None, input="\n")
    assert run.process.returncode != 0 and (store / "f").read_bytes() == numbered(50_000)
    assert sorted(os.listdir(store)) == ["f", "f-child", "f-thread"]


def test_new_processes_go_on_while_the_daemon_is_stopped(flowfs, store):
    script = "echo ready; read line; for i in $(seq 30); do touch $0/$i; done; echo done; read line"
    run = flowfs.start(store, ["sh", "-c", script, store], "--shortcut")
    read_until(run.process.stdout, "ready\n")
    daemon = status(flowfs, store)["pid"]
    os.kill(daemon, signal.SIGSTOP)
    try:
        proceed(run.process)
        read_until(run.process.stdout, "done\n")
    finally:
        os.kill(daemon, signal.SIGCONT)
    trace = Trace(run.finish(None, input="\n").trace_path, drops=True)
    assert len(os.listdir(store)) == 30
    assert len(trace.ops("create")) == 30 or trace.footer["dropped"]


def channels(pid):
    """The pieces of memory that a process shares with another."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if line.split()[1] == "rw-s"}


@pytest.mark.parametrize("language", ["c", "python"])
def test_spans_and_calls_share_one_channel(flowfs, sandbox, store, language):
    library = Library(flowfs)
    if language == "c":
        command = [compiled(sandbox.name("job"), *library.flags, source="""
            #include <flowfs/span.h>
            #include <unistd.h>
            int main(int count, char **words) {
                FLOWFS_SPAN("io", "save");
                write(creat(words[1], 0644), "data", 4);
                dprintf(1, "%d\\n", getpid());
                return read(0, words[0], 1);
            }""")]
    else:
        command = ["env", f"PYTHONPATH={library.module}", *system.python("""import flowfs
with flowfs.span("save"):
    os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT), b"data")
    print(os.getpid(), flush=True)
    sys.stdin.read()""")]
    run = flowfs.start(store, [*command, store / "f"], "--shortcut")
    assert len(channels(int(read_until(run.process.stdout, "\n")))) == 1
    trace = run.finish().trace
    assert around(trace, trace.op("create")) == around(trace, trace.op("write")) == ["save"]


@pytest.mark.parametrize("namespace", ["host", "private"])
def test_an_ordinary_user(user_flowfs, user_store, namespace):
    if system.run(*system.AS_NOBODY, "unshare", "-Urm", "true", status=None).returncode:
        system.unavailable("user namespaces are forbidden here")
    run = user_flowfs.run(user_store, ["sh", "-c", f"cd {user_store}; echo hi >f; head f"],
                          "--shortcut", "--namespace", namespace)
    assert run.stdout == (user_store / "f").read_text() == "hi\n"
    assert run.trace.op("write", via="shortcut") and run.trace.ops("read", via="shortcut")


@pytest.mark.parametrize("inside", [[], ["unshare", "-U", f"--map-user={system.NOBODY}"]],
                         ids=["host", "user namespace"])
def test_a_process_that_ends_before_the_daemon_looks(flowfs, user_store, inside):
    """A user namespace shows strangers as nobody, so nobody's own processes need care."""
    (user_store / "f").write_text("hi")
    script = ("echo ready; read daemon; kill -STOP $daemon; "
              f"(sleep 0.3; kill -CONT $daemon) & head {user_store}/f; wait")
    run = flowfs.through(*system.AS_NOBODY, *inside).start(user_store, ["sh", "-c", script],
                                                           "--shortcut")
    read_until(run.process.stdout, "ready")
    header, = system.wait_until(lambda: Trace(run.trace_path, live=True).select("header"),
                                "the header")
    run.finish(input=f"{header['pid']}\n")
    assert [r["ret"] for r in run.trace.ops("read")] == [2, 0]


def test_a_process_that_changes_its_user_is_not_missed_in_silence(flowfs, store):
    (store / "f").write_text("hi")
    program = "os.setuid(1234); os.stat(sys.argv[1])"
    run = flowfs.run(store, system.python(program, store / "f"), "--shortcut")
    assert [r["reason"] for r in run.trace.select("unseen")] == ["no_library"]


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
