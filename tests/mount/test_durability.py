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
CASES = 3 * len(CONDITIONS)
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
def test_every_acknowledged_byte_is_on_the_store(flowfs, sandbox, cache, condition):
    store = (stores.StoppedBindfs if condition == "stopped" else stores.FrozenExt4)(sandbox)
    behind = store.behind if condition == "stopped" else store.path
    outside = sandbox.mkdir("outside")
    soak.prepare(behind, outside)
    m = flowfs.mount(store.path, "--cache", cache, "--categories", "lock", *options_for(condition))
    processes = [sandbox.spawn(sys.executable, "-S", soak.__file__, m.path, behind, outside,
                               number, SEED, condition) for number in range(soak.PROCESSES)]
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
    trace = m.unmount()

    results = [process.communicate("\n", timeout=PATIENCE) for process in processes]
    if any(process.returncode for process in processes):
        fail(errors for _, errors in results)
    acknowledged = sum((Counter(json.loads(counts)) for counts, _ in results), Counter())
    print(f"{trace.footer['timeouts']} timeouts; acknowledged: {dict(acknowledged)}")
    assert acknowledged["store"] and acknowledged["pwrite"]
    assert (trace.footer["timeouts"] > 0) == (condition != "healthy")
