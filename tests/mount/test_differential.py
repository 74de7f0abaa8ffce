"""The same random operations give the same results on a mount as on a plain directory.

TEST_SEEDS and TEST_STEPS make the search longer.
"""
import collections
import os

import pytest

from harness.operations import Composer, Player, snapshot

SEEDS = range(int(os.getenv("TEST_SEEDS", 1)))
STEPS = int(os.getenv("TEST_STEPS", 2500))
VARIANTS = {
    "default": [],
    "few-fds": ["--fd-cache", 8],
    "shared-sync": ["--fd-cache", 8, "--allow-other", "--engine", "sync"],
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_random_operations_match_a_plain_directory(sandbox, flowfs, ext4, cache, variant, seed):
    plain, store = ext4 / "plain", ext4 / "backing"
    plain.mkdir()
    store.mkdir()
    mount = flowfs.mount(store, "--cache", cache, *VARIANTS[variant])
    model, subject = Player(plain), Player(mount.path)
    sandbox.defer(model.finish)
    sandbox.defer(subject.finish)
    composer = Composer(seed * len(VARIANTS) + list(VARIANTS).index(variant), model)
    history = collections.deque(maxlen=40)

    for number in range(STEPS):
        step = composer.step()
        expected = model.apply(step)
        history.append(f"{number}: {step} -> {expected}".replace("n" * 255, "n..."))
        assert subject.apply(step) == expected, "after\n" + "\n".join(history)

    model.finish()
    subject.finish()
    tree = snapshot(plain)
    assert tree
    assert snapshot(mount.path) == tree
    mount.unmount()
    assert snapshot(store) == tree
