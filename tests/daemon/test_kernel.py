"""The categories sched, vm and store."""
import collections
import json
import mmap
import os
import signal
from pathlib import Path

import pytest

from harness import stores, system
from harness.trace import Trace

BOTH = ("--categories", "default,sched,vm")
STEP = 1 << 20

# Each phase measures itself, so that the figures hold on a busy machine.
MEASURING = """
import json, time
def totals():
    with open("/proc/thread-self/schedstat") as file:
        return time.time(), time.thread_time(), int(file.read().split()[1]) / 1e9
def measure(work, *arguments):
    before = totals()
    work(*arguments)
    wall, running, runnable = (b - a for a, b in zip(before, totals()))
    return dict(pid=os.getpid(), start=before[0], end=before[0] + wall, running=running,
                runnable=runnable, waiting=wall - running - runnable)
def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
def tell(value):
    os.write(1, json.dumps(value).encode() + b"\\n")
"""


def program(code, *arguments):
    return system.python(MEASURING + code, *arguments)


def told(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture
def perf(user_flowfs):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("kernel.perf_event_paranoid forbids perf events to ordinary users")
    return user_flowfs


@pytest.fixture(params=["perf", "proc"])
def method(request):
    return request.param


@pytest.fixture
def user(request, method, user_flowfs):
    """flowfs as an ordinary user who is left with that method."""
    if method == "perf":
        return request.getfixturevalue("perf")
    return user_flowfs.through(*system.REFUSING, "perf")


def span_of(record):
    return record["ts_us"] / 1e6, record["ts_us"] / 1e6 + record["dur_ns"] / 1e9


def seconds(trace, phase):
    """The time of the phase's thread in each state, while the phase lasted."""
    found = collections.Counter()
    for record in trace.select("thread", tid=phase.get("tid", phase["pid"])):
        start, end = span_of(record)
        found[record["state"]] += max(min(end, phase["end"]) - max(start, phase["start"]), 0)
    return found


def assert_sound(trace):
    ends = {}
    for record in sorted(trace.select("thread"), key=lambda r: (r["ts_us"], r["dur_ns"])):
        assert record["ts_us"] >= ends.get(record["tid"], 0), record
        ends[record["tid"]] = record["ts_us"] + record["dur_ns"] // 1000
    names = {record["pid"]: record["comm"] for record in trace.select("process")}
    for pid in {record["pid"] for record in trace.select("thread") + trace.select("fault")}:
        assert names[pid] not in ("flowfs", "signal-witness")


def await_record(run, type, **fields):
    return system.wait_until(
        lambda: run.trace_path.exists() and Trace(run.trace_path, live=True).select(type, **fields),
        f"a {type} record with {fields}")[0]


def sparse(path, size=16 * STEP):
    path.touch()
    os.truncate(path, size)
    return path


def test_known_times_come_back(user, method, user_store):
    run = user.run(user_store, program(f"""
file = open(sys.argv[1], "rb")
pages = mmap.mmap(file.fileno(), 8 * {STEP}, mmap.MAP_PRIVATE, mmap.PROT_READ, offset={STEP})
pages.madvise(mmap.MADV_RANDOM)
time.sleep(0.2)
tell([measure(spin, 0.5), measure(time.sleep, 0.5),
      measure(lambda: [pages[i * {STEP} + 5] for i in range(8)])])
time.sleep(0.2)
""", sparse(user_store / "f")), *BOTH, "--inject", "op=read,delay=60ms")
    trace, (spun, slept, mapped) = run.trace, *told(run.stdout)
    assert (trace.header["sched_method"], trace.header["vm_method"]) == (method, method)
    assert ("perf events are" in trace.header.get("method_reason", "")) == (method == "proc")
    assert_sound(trace)
    assert seconds(trace, spun)["running"] == pytest.approx(0.5, rel=0.2)
    assert seconds(trace, slept)["waiting"] == pytest.approx(0.5, rel=0.2)
    assert mapped["waiting"] > 0.4
    assert seconds(trace, mapped)["waiting"] == pytest.approx(mapped["waiting"], rel=0.2)

    majors = [r for r in trace.select("fault", tid=mapped["pid"])
              if r["major"] and span_of(r)[1] > mapped["start"] and span_of(r)[0] < mapped["end"]]
    assert sum(record["major"] for record in majors) == 8
    assert all(record.get("sampled", False) == (method == "proc") for record in majors)
    if method == "proc":
        assert all(record["sampled"] for record in trace.select("thread"))
        return
    assert [(r["path"], r["offset"]) for r in majors] == [("/f", i * STEP + 5) for i in range(1, 9)]
    assert sum(r["dur_ns"] for r in majors) / 1e9 == pytest.approx(
        mapped["end"] - mapped["start"], rel=0.2)
    for fault in majors:
        start, end = span_of(fault)
        [read] = [r for r in trace.ops("read", tid=fault["tid"], path=fault["path"])
                  if start <= r["ts_us"] / 1e6 <= end]
        assert read["offset"] <= fault["offset"] < read["offset"] + read["size"]


def test_waiting_for_a_cpu_is_not_waiting_for_the_store(user, user_store):
    """One rank is preempted. The other sleeps often, and queues each time that it is woken."""
    run = user.run(user_store, program("""
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
def nap():
    until = time.time() + 0.6
    while time.time() < until:
        time.sleep(0.0002)
for work in (lambda: spin(0.25), lambda: spin(0.25), nap):
    if os.fork() == 0:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        time.sleep(0.1)
        tell(measure(work))
        time.sleep(0.2)
        os._exit(0)
for _ in range(3):
    os.wait()
"""), "--categories", "sched")
    trace = run.trace
    assert_sound(trace)
    assert not trace.select("fault") and "vm_method" not in trace.header
    assert len(told(run.stdout)) == 3
    for phase in told(run.stdout):
        assert phase["runnable"] > 0.1
        assert seconds(trace, phase)["runnable"] == pytest.approx(phase["runnable"], rel=0.2)


def test_short_stretches_are_merged_and_keep_their_totals(perf, user_store):
    run = perf.run(user_store, program("""
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
time.sleep(0.05)
tell(measure(lambda: [(spin(0.00005), os.pwrite(fd, b"x", 0)) for _ in range(4000)]))
""", user_store / "f"), "--categories", "sched")
    trace, [phase] = run.trace, told(run.stdout)
    assert_sound(trace)
    found = seconds(trace, phase)
    assert sum(found.values()) == pytest.approx(phase["end"] - phase["start"], rel=0.01)
    assert found["running"] == pytest.approx(phase["running"], rel=0.2)
    assert trace.select("thread", merged=True)
    assert len(trace.select("thread")) < 4000


def test_short_lived_processes_that_make_no_request(perf, user_store):
    run = perf.through("env", "PMI_RANK=3").start(user_store, [
        "sh", "-c", "read go; for i in $(seq 50); do /bin/true & echo $!; wait; done"], *BOTH)
    await_record(run, "process", comm="sh", rank=3)
    trace = run.finish(input="\n").trace
    assert_sound(trace)
    assert len(run.stdout.split()) == 50
    for pid in map(int, run.stdout.split()):
        assert trace.select("process", pid=pid, rank=3)
        assert trace.select("thread", pid=pid, state="running", rank=3)
        assert trace.select("fault", pid=pid)


def test_ranks_and_late_threads_in_a_private_namespace(user, user_store):
    run = user.run(user_store, ["sh", "-c", 'PMI_RANK=5 "$@"; :', "-", *program("""
import threading
def work():
    tell(measure(spin, 0.3) | dict(tid=threading.get_native_id()))
    time.sleep(0.2)
time.sleep(0.1)
threading.Thread(target=work).start()
""")], *BOTH, "--namespace", "private")
    trace, [phase] = run.trace, told(run.stdout)
    assert_sound(trace)
    assert seconds(trace, phase)["running"] == pytest.approx(0.3, rel=0.2)
    assert {record["rank"] for record in trace.select("thread", tid=phase["tid"])} == {5}
    assert trace.select("process", pid=phase["pid"], rank=5)


def perf_descriptors(pid):
    return sum("perf_event" in os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())


def test_windows_on_a_mount(user, method, user_store, sandbox):
    sparse(user_store / "f")
    mount = user.mount(user_store, "--no-trace")
    daemon = json.loads(user("status", "--json", mount.path).stdout)["pid"]
    caller = sandbox.spawn(*system.AS_NOBODY, *program(f"""
file = open(sys.argv[1], "rb")
pages = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
pages.madvise(mmap.MADV_RANDOM)
tell("mapped")
for line in sys.stdin:
    pages[int(line) * {STEP}]
    tell(measure(spin, 0.2))
""", mount / "f"))
    caller.stdout.readline()
    for window in (1, 2):
        assert not perf_descriptors(daemon)
        path = sandbox.name("window.jsonl")
        user("trace", "start", mount.path, "--trace", path, "--categories", "all")
        assert bool(perf_descriptors(daemon)) == (method == "perf")
        print(window, file=caller.stdin, flush=True)
        phase = json.loads(caller.stdout.readline())
        user("trace", "stop", mount.path)

        trace = Trace(path)
        assert_sound(trace)
        assert trace.header["sched_method"] == method
        assert seconds(trace, phase)["running"] == pytest.approx(0.2, rel=0.2)
        assert min(r["ts_us"] for r in trace.select("thread")) >= trace.header["ts_us"]
        assert {record["pid"] for record in trace.select("thread")} == {caller.pid}
        assert trace.select("fault", major=1, **(
            {"path": "/f", "offset": window * STEP} if method == "perf" else {"sampled": True}))
        system.wait_until(lambda: {"flowfs-sampler\n", "flowfs-store\n"}.isdisjoint(
            system.thread_files(daemon, "comm").values()), "the threads to end")
    caller.communicate()


def test_threads_beyond_the_limits_are_sampled(perf, flowfs, sandbox):
    # All processes of a user share one allowance of locked memory, so this test has its own user.
    as_other = ["setpriv", "--reuid=1", "--regid=1", "--clear-groups"]
    mount = flowfs.through("prlimit", "--nofile=256", "--memlock=65536", *as_other).mount(
        sandbox.mkdir("store", owner=1), *BOTH)
    result = system.run(*as_other, *program("""
import threading
go = threading.Event()
threads = [threading.Thread(target=go.wait) for _ in range(256)]
for thread in threads:
    thread.start()
os.listdir(sys.argv[1])
while "is sampled from /proc" not in open(sys.argv[2]).read():
    time.sleep(0.01)
files = [open(f"{sys.argv[1]}/{i}", "w") for i in range(50)]
tell([thread.native_id for thread in threads])
go.set()
""", mount.path, mount.log_path))
    trace = mount.unmount()
    assert_sound(trace)
    exact = {record["tid"] for record in trace.select("thread", sampled=None)}
    assert 0 < len(exact) < 30
    assert {record["tid"] for record in trace.select("thread")} >= set(*told(result.stdout))


def test_lost_events_are_counted_and_bridged(perf, user_store):
    run = perf.start(user_store, program("""
tell("ready")
sys.stdin.readline()
def fault():
    for _ in range(40):
        with mmap.mmap(-1, 1000 * mmap.PAGESIZE) as pages:
            pages[::mmap.PAGESIZE] = bytes(1000)
    spin(0.3)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
tell(measure(fault))
sys.stdin.readline()
"""), *BOTH)
    run.process.stdout.readline()
    await_record(run, "thread")
    daemon = await_record(run, "header")["pid"]
    os.kill(daemon, signal.SIGSTOP)
    try:
        print(file=run.process.stdin, flush=True)
        phase = json.loads(run.process.stdout.readline())
    finally:
        os.kill(daemon, signal.SIGCONT)
    await_record(run, "thread", sampled=True, state="running")
    assert "events come faster" in run.finish().stderr and "buffer" not in run.stderr
    trace = Trace(run.trace_path, drops=True)
    assert_sound(trace)
    assert trace.footer["dropped"] == 0
    assert trace.footer["dropped_other"] + sum(r["count"] for r in trace.select("fault")) >= 40000
    assert sum(r["dur_ns"] for r in trace.select("thread", state="running")) / 1e9 > (
        0.8 * phase["running"])


def test_a_fault_that_hangs_holds_up_no_window(flowfs, mount, store, sandbox):
    """The second thread wants the address space, which shuts out whoever would read its maps."""
    sparse(store / "f")
    m = mount("--no-trace", "--inject", "op=read,hang")
    caller = sandbox.spawn(*system.python("""
import ctypes, threading
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
fd = os.open(sys.argv[1], os.O_RDONLY)
address = libc.mmap(None, 4096, mmap.PROT_READ, mmap.MAP_PRIVATE, fd, 0)
threading.Thread(target=libc.write, args=(os.pipe()[1], ctypes.c_void_p(address), 1)).start()
sys.stdin.readline()
libc.munmap(ctypes.c_void_p(address), 4096)
""", m / "f"))
    system.wait_until(lambda: json.loads(flowfs("status", "--json", m.path).stdout)["in_flight"]
                      and "D" in system.thread_states(caller.pid), "the fault")
    print(file=caller.stdin, flush=True)
    flowfs("trace", "start", m.path, "--trace", "t", *BOTH)
    flowfs("trace", "stop", m.path)
    flowfs("inject", "--clear", m.path)
    caller.communicate()
    assert Trace(Path("t")).select("thread", pid=caller.pid, state="waiting")


def test_each_directory_has_its_own_devices(flowfs, sandbox, tmpfs):
    busy, quiet = stores.ext4(sandbox, "32M"), stores.ext4(sandbox, "32M")
    size = 8 << 20
    result = flowfs("run", "--trace", "t", "--categories", "all", busy, quiet, tmpfs, "--",
                    *system.python(f"""
import time
with open(sys.argv[1], "wb") as file:
    file.write(bytes({size}))
    os.fsync(file.fileno())
    pages = mmap.mmap(os.open(sys.argv[1], os.O_RDONLY), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
    os.unlink(sys.argv[1])
    pages[{mmap.PAGESIZE}]
time.sleep(1.1)
""", busy / "f"))
    trace = Trace(Path("t"))

    def written(directory):
        device = os.stat(directory).st_dev
        name = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve().name
        records = trace.select("counter", name=f"{name}.write_bytes", device=name, unit="B/s",
                               path=str(directory))
        assert records and min(record["dur_ns"] for record in records[:1]) >= 1e9
        return sum(record["value"] * record["dur_ns"] / 1e9 for record in records)

    assert written(busy) >= 0.99 * size > written(quiet)
    assert not trace.select("counter", path=str(tmpfs))
    assert result.stderr.count("has no counters") == 1 and f"{tmpfs} (tmpfs)" in result.stderr
    if system.run("cat", "/proc/pressure/io", status=None).stdout:
        assert trace.select("counter", name="io_pressure_some", unit="%", path=None)
    if trace.header["vm_method"] == "perf":
        assert trace.select("fault", path=str(busy / "f"), offset=mmap.PAGESIZE)


def test_nothing_is_recorded_unless_asked(flowfs, store):
    trace = flowfs.run(store, ["true"]).trace
    assert not {"thread", "fault", "counter"} & {record["type"] for record in trace.records}
    assert "sched_method" not in trace.header
