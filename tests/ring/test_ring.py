"""What only a kernel that offers the ring can show. tests/ring/run runs this in a guest."""
import os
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
