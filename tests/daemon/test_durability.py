"""Several processes change the same files in every way, and no acknowledged byte may be lost.

harness/soak.py has the rules. TEST_SOAK_SECONDS is the time for all cases together, and TEST_SEED
chooses each process's steps; how those interleave is up to the machine.
"""
import json
import os
import random
import sys
import time
from collections import Counter

import pytest

from harness import PATIENCE, soak, stores
from harness.faults import proceed

CONDITIONS = ["healthy", "frozen", "stopped", "delayed"]
# Cache modes, and the store's clients: one mount, or two and a process that is not traced.
SETUPS = [("none", 1), ("kernel", 1), ("writeback", 1), ("none", 3), ("kernel", 3)]
CASES = len(SETUPS) * len(CONDITIONS)
SECONDS = float(os.getenv("TEST_SOAK_SECONDS", 2 * CASES)) / CASES
SEED = int(os.getenv("TEST_SEED", "1"))
DELAYED = {"write": .01, "fsync": .005, "truncate": .3, "open": .3, "fallocate": .03,
           "copy_file_range": .03, "setlk": .03, "flock": .03}


def options_for(condition):
    if condition == "healthy":
        return []
    options = ["--timeout", soak.DEADLINE]
    if condition == "delayed":
        for n, (op, chance) in enumerate(DELAYED.items()):
            options += ["--inject",
                        f"op={op},delay={soak.HANG},probability={chance},seed={SEED + n}"]
    return options


def hear(processes, word):
    """Every process must say WORD. If one has ended instead, shows what all have found."""
    if any(process.poll() is not None for process in processes) or any(
            process.stdout.readline() != f"{word}\n" for process in processes):
        for process in processes:
            process.kill()
        fail(process.communicate(timeout=PATIENCE)[1] for process in processes)


def fail(findings):
    pytest.fail(f"TEST_SEED={SEED}\n{''.join(findings)}", pytrace=False)


@pytest.mark.timeout(60 + 2 * SECONDS)
@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("mode, clients", SETUPS)
def test_every_acknowledged_byte_is_on_the_store(flowfs, sandbox, mode, clients, condition):
    store = (stores.StoppedBindfs if condition == "stopped" else stores.FrozenExt4)(sandbox)
    behind = store.behind if condition == "stopped" else store.path
    outside = sandbox.mkdir("outside")
    soak.prepare(behind, outside)
    options = "--cache", mode, "--categories", "lock", *options_for(condition)
    mounts = [flowfs.mount(store.path, *options) for _ in range(min(clients, 2))]
    places = [*(m.path for m in mounts), store.path][:clients]
    processes = [sandbox.spawn(sys.executable, "-S", soak.__file__, places[number % clients],
                               behind, outside, number, SEED, condition, clients)
                 for number in range(soak.PROCESSES)]
    hear(processes, "ready")
    for process in processes:
        proceed(process)

    pauses, until = random.Random(SEED), time.monotonic() + SECONDS
    while time.monotonic() < until and all(process.poll() is None for process in processes):
        time.sleep(pauses.uniform(.05, .3))
        if condition in ("frozen", "stopped"):
            with store.hung():
                time.sleep(soak.HANG)
    for process in processes:
        if process.poll() is None:
            proceed(process)
    hear(processes, "closed")
    timeouts = sum(m.unmount().footer["timeouts"] for m in mounts)

    results = [process.communicate("\n", timeout=PATIENCE) for process in processes]
    if any(process.returncode for process in processes):
        fail(errors for _, errors in results)
    acknowledged = sum((Counter(json.loads(counts)) for counts, _ in results), Counter())
    print(f"{timeouts} timeouts; acknowledged: {dict(acknowledged)}")
    assert acknowledged["store"] and acknowledged["pwrite"]
    assert bool(acknowledged["look"]) == (clients > 1 and condition == "healthy")
    assert (timeouts > 0) == (condition != "healthy")
