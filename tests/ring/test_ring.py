"""What only a kernel that offers the ring can show. tests/ring/run runs this in a guest."""
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import system


@pytest.fixture(autouse=True)
def ring():
    assert system.ring_is_on(), "use tests/ring/run"


def test_auto_takes_the_device_although_the_ring_is_offered(mount):
    assert mount("--transport", "auto").unmount().header["transport"] == "device"


def test_the_ring_is_taken_on_request(mount):
    m = mount("--transport", "ring")
    (m / "f").write_text("x")
    system.wait_until(lambda: system.threads_named("flowfs-spares", m.pid),
                      "the thread of the spare entries")
    assert m.unmount().header["transport"] == "ring"


def test_the_other_tests_are_on_the_ring(flowfs, mount, store):
    assert mount().unmount().header["transport"] == "ring"
    assert flowfs.run(store, ["touch", store / "f"]).trace.header["transport"] == "ring"


def test_a_slow_store_keeps_its_ring_workers_and_a_crowd_does_not(mount, store):
    (store / "f").write_text("x")
    m = mount("--transport", "ring", "--inject", "op=read,delay=30ms")

    def read(_):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        return os.pread(file.fileno(), 1, 0)

    def workers_after(callers):
        with ThreadPoolExecutor(callers) as pool:
            assert set(pool.map(read, range(callers))) == {b"x"}
        return system.threads_named("flowfs-worker", m.pid)

    with open(m / "f") as file:
        first, second = workers_after(6), workers_after(6)
        workers_after(60)
        system.wait_until(lambda: len(system.threads_named("flowfs-worker", m.pid)) < 30,
                          "the crowd to leave")
    reads = sorted(m.unmount().select("op", op="read"), key=lambda record: record["flow"])
    if any(record["dur_ns"] > 200e6 for record in reads[:12]):
        pytest.skip("the machine stalled, and after a stall workers do leave")
    assert first and first <= second


def test_after_a_crowd_a_slow_read_does_not_cost_a_thread(mount, store):
    (store / "f").write_text("x")
    m = mount("--transport", "ring", "--inject", "op=read,delay=100ms")

    def read_together(callers, times):
        together = threading.Barrier(callers)

        def read(_):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            together.wait()
            return b"".join(os.pread(file.fileno(), 1, 0) for _ in range(times))

        with ThreadPoolExecutor(callers) as pool:
            assert set(pool.map(read, range(callers))) == {b"x" * times}

    def sleeps_of_the_spares():
        """That thread is woken for each worker that starts or leaves, and for nothing else."""
        tid, = system.threads_named("flowfs-spares", m.pid)
        status = system.thread_files(m.pid, "status")[tid]
        return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.M)[1])

    with open(m / "f") as file:
        read_together(30, 1)
        before = sleeps_of_the_spares()
        read_together(1, 20)
        sleeps = sleeps_of_the_spares() - before
    if any(record["dur_ns"] > 250e6 for record in m.unmount().select("op", op="read")[30:]):
        pytest.skip("the machine stalled, and after a stall workers do leave")
    assert sleeps < 20
