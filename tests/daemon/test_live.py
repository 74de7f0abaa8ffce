"""`flowfs status`, and rehearsed faults."""
import errno
import json
import mmap
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import system


@pytest.fixture
def status(flowfs):
    return lambda *point: json.loads(flowfs("status", "--json", *point).stdout)


def outcomes(fd, count):
    results = []
    for _ in range(count):
        try:
            results.append(os.pwrite(fd, b"x", 0))
        except OSError as error:
            results.append(errno.errorcode[error.errno])
    return results


def writers(tool, directory):
    """Four ranks that write a file each, again and again."""
    if tool == "ior":
        return system.mpirun(4, "ior", "-F", "-w", "-k", "-t", "64k", "-b", "2m", "-o",
                             directory / "f")
    return system.mpirun(4, *system.python("""
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
fd = os.open(f"{sys.argv[1]}/f.{rank:08}", os.O_RDWR | os.O_CREAT)
for _ in range(32):
    os.write(fd, bytes(65536))""", directory))


TOOLS = [pytest.param("ior", marks=system.needs("ior")), "python"]


@pytest.mark.parametrize("tool", TOOLS)
def test_status_names_each_stuck_rank_before_any_deadline(flowfs, freezable, status, tool):
    # The rule holds every rank in its write phase until the store is frozen.
    run = flowfs.start(freezable.path, writers(tool, freezable.path), "--inject", "op=write,hang")
    system.wait_until(lambda: system.is_fuse_mount(freezable.path), "the mount")

    def stuck(**fields):
        requests = [r for r in status(freezable.path)["in_flight"] if r.items() >= fields.items()]
        return len(requests) == 4 and requests

    system.wait_until(lambda: flowfs("status", freezable.path, status=None).returncode == 0
                      and stuck(op="write"), "four writes")
    with freezable.hung():
        flowfs("inject", freezable.path, "--clear")
        requests = system.wait_until(lambda: stuck(wchan="percpu_rwsem_wait")
                                     or stuck(wchan="__sb_start_write"), "four frozen writes")
        text = flowfs("status", freezable.path).stdout

    assert sorted((r["rank"], r["path"]) for r in requests) == [(i, f"/f.{i:08}") for i in range(4)]
    assert [r["age_ns"] for r in requests] == sorted((r["age_ns"] for r in requests), reverse=True)
    assert all(f"write {r['path']}" in text and f"flow {r['flow']}" in text for r in requests)
    assert run.finish().trace.footer["timeouts"] == 0


def test_status_answers_while_the_path_and_every_worker_hang(flowfs, sandbox, stoppable, status):
    m = flowfs.mount(stoppable.path, "--max-workers", "4", "--timeout", "write=100ms",
                     at=stoppable.path)
    fds = [sandbox.open(m / f"f{i}") for i in range(4)]
    with stoppable.hung():
        assert [outcomes(fd, 1) for fd in fds] == [["ETIMEDOUT"]] * 4
        state = status(m.path)
        listed = status()["mounts"]
        os.kill(state["pid"], signal.SIGUSR1)
        system.wait_until(lambda: "Given up on, and not returned: 4" in m.log, "the status")

    assert [r["path"] for r in state["abandoned"]] == [f"/f{i}" for i in range(4)]
    assert state["in_flight"] == [] and state["totals"]["timeouts"] == 4
    assert state["settings"]["timeout"] == ["120s", "write=100ms"]
    assert [mount["pid"] for mount in listed] == [m.pid]
    assert str(m.path) in flowfs("status").stdout


def test_status_names_the_target_of_a_rename(flowfs, store, status):
    (store / "old").touch()
    m = flowfs.mount(store, "--inject", "op=rename,hang")
    with ThreadPoolExecutor() as pool:
        renamed = pool.submit(os.rename, m / "old", m / "new")
        try:
            system.wait_until(lambda: any(r["op"] == "rename" for r in status(m.path)["in_flight"]),
                              "the rename")
            text = flowfs("status", m.path).stdout
        finally:
            flowfs("inject", m.path, "--clear")
        renamed.result()
    assert "rename /old to /new, " in text


def test_status_of_what_is_no_mount(flowfs, store):
    assert "not a flowfs mount" in flowfs("status", store, status=1).stderr
    assert "no flowfs mounts" in flowfs("status").stdout


@pytest.mark.parametrize("tool", TOOLS)
def test_a_delayed_rank_is_the_only_straggler(flowfs, tmpfs, tool):
    run = flowfs.run(tmpfs, writers(tool, tmpfs), "--inject", "op=write,rank=1,delay=20ms")
    report = json.loads(flowfs("report", "--json", run.trace_path).stdout)
    assert [f["rank"] for f in report["findings"] if f["kind"] == "straggler"] == [1]
    assert {r["rank"] for r in run.trace.select("op", injected=True)} == {1}
    assert report["injected"] == 32 and "Rehearsal" in run.stderr


def test_a_rule_chooses_by_path_and_count(flowfs, mount, sandbox, store):
    m = mount()
    chosen, other = sandbox.open(m / "a.dat"), sandbox.open(m / "a.txt")
    flowfs("inject", m.path, "op=write,path=*.dat,after=2,count=2,error=ENOSPC")
    assert outcomes(other, 3) == [1, 1, 1]
    assert outcomes(chosen, 5) == [1, 1, "ENOSPC", "ENOSPC", 1]
    assert "via" not in m.wait_for("op", error="ENOSPC", injected=True)


def test_a_seed_repeats_its_faults(flowfs, mount, sandbox):
    m = mount()
    fd, runs = sandbox.open(m / "f"), []
    for seed in 1, 1, 2:
        flowfs("inject", m.path, f"op=data,error=EIO,probability=0.25,seed={seed}")
        runs.append(outcomes(fd, 400))
        flowfs("inject", m.path, "--clear")
    assert runs[0] == runs[1] != runs[2] and 60 < runs[0].count("EIO") < 140
    assert outcomes(fd, 20) == [1] * 20


def test_a_rehearsed_hang_meets_its_deadline(flowfs, mount, sandbox, store):
    m = mount("--timeout", "write=200ms", "--inject", "op=write,count=1,hang")
    assert outcomes(sandbox.open(m / "f"), 2) == ["ETIMEDOUT"] * 2
    m.wait_for("timeout", injected=True)
    flowfs("inject", m.path, "--clear")
    m.wait_for("late", injected=True, ret=1)
    assert (store / "f").read_text() == "x" and "(injected)" in m.log


def test_clearing_ends_a_delay(flowfs, mount, status):
    m = mount("--inject", "op=mkdir,delay=1h")
    with ThreadPoolExecutor(1) as pool:
        made = pool.submit(os.mkdir, m / "d")
        system.wait_until(lambda: status(m.path)["rules"][0]["hit"], "the request")
        time.sleep(0.1)
        assert not made.done()
        flowfs("inject", m.path, "--clear")
    assert made.result() is None


def test_writeback_is_never_failed_by_a_rule(mount, sandbox, store):
    m = mount("--inject", "op=write,error=EIO")
    fd = sandbox.open(m / "f")
    os.ftruncate(fd, 4)
    system.run(*system.python(f"""
pages = mmap.mmap({fd}, 4, {mmap.MAP_SHARED})
pages[:] = b"kept"
pages.flush()"""), pass_fds=[fd])
    assert (store / "f").read_text() == "kept"


@pytest.mark.parametrize("rule, hint", [
    ("op=wirte,delay=1s", "fsyncdir"), ("op=write", "delay=T, hang or error"),
    ("error=EWHAT", "ENOSPC"), ("rank=x,hang", "0-7"), ("probability=2,hang", "0 to 1"),
    ("dealy=1s", "probability"), ("delay=1s,delay=2s", "twice"), ("op=,hang", "write"),
])
def test_a_wrong_rule_is_refused_with_the_choices(flowfs, store, rule, hint):
    for command in ("inject", store, rule), ("mount", "--inject", rule, store):
        message = flowfs(*command, status=2).stderr
        assert hint in message and message.count("\n") == 1
