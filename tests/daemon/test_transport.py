"""Which transport is used, and where workers run. The other tests cover how each behaves."""
import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, system


@pytest.fixture
def ring_off(sandbox):
    """Hides the switch behind one that is off, in this namespace only."""
    if system.RING_SWITCH.exists():
        (sandbox.path / "off").write_text("N\n")
        system.run("mount", "--bind", sandbox.path / "off", system.RING_SWITCH)
        sandbox.defer(system.detach, system.RING_SWITCH)


def test_auto_needs_no_ring_and_ring_says_how_to_turn_it_on(ring_off, flowfs, mount, store):
    assert mount("--transport", "auto").unmount().header["transport"] == "device"
    refusal = flowfs("mount", "--transport", "ring", store, status=1).stderr
    assert (str(system.RING_SWITCH) if system.RING_SWITCH.exists() else "Linux 6.14") in refusal


def test_late_writes_carry_their_own_bytes(flowfs, sandbox, freezable, engine):
    """On the ring, each entry serves other requests while the write that it brought still waits."""
    (freezable.path / "other").write_bytes(b"\xff" * MIB)
    m = flowfs.mount(freezable.path, "--engine", engine, "--timeout", "write=200ms")
    fds = [sandbox.open(m / f"f{i}") for i in range(8)]

    def write(i):
        with pytest.raises(TimeoutError):
            os.pwrite(fds[i], bytes([i + 1]) * (MIB // 2), 0)
        assert (m / "other").read_bytes() == b"\xff" * MIB

    with ThreadPoolExecutor(len(fds)) as pool, freezable.hung():
        list(pool.map(write, range(len(fds))))
    for i in range(len(fds)):
        m.wait_for("late", path=f"/f{i}")
        assert (freezable.path / f"f{i}").read_bytes() == bytes([i + 1]) * (MIB // 2)


def test_workers_stay_in_the_cpu_set_of_the_daemon(flowfs, store):
    cpus = sorted(os.sched_getaffinity(0))
    m = flowfs.through("taskset", "-c", cpus[0]).mount(store)
    system.run("taskset", "-c", cpus[-1], "dd", "if=/dev/zero", f"of={m / 'f'}", "count=200")
    seen = set()
    for tid in os.listdir(f"/proc/{m.pid}/task"):
        with contextlib.suppress(ProcessLookupError):
            seen |= os.sched_getaffinity(int(tid))
    assert seen == {cpus[0]}
