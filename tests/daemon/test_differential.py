"""The same random operations give the same results on a mount as on a plain directory.

TEST_SEEDS and TEST_STEPS make the search longer.
"""
import collections
import os
import sys

import pytest

from harness import ROOT, system
from harness.operations import Composer, Player, snapshot

SEEDS = range(int(os.getenv("TEST_SEEDS", 1)))
STEPS = int(os.getenv("TEST_STEPS", 1500))
VARIANTS = {
    "default": [],
    "few-fds": ["--fd-cache", 8],
    "shared-sync": ["--fd-cache", 8, "--allow-other", "--engine", "sync"],
}


def play(plain, traced, seed):
    """Returns the tree that both directories end with."""
    model, subject = Player(plain), Player(traced)
    composer = Composer(seed, model)
    history = collections.deque(maxlen=40)
    try:
        for number in range(STEPS):
            step = composer.step()
            expected = model.apply(step)
            history.append(f"{number}: {step} -> {expected}".replace("n" * 255, "n..."))
            got = subject.apply(step)
            assert got == expected, f"{got} after\n" + "\n".join(history)
    finally:
        model.finish()
        subject.finish()
    tree = snapshot(plain)
    assert tree
    assert snapshot(traced) == tree
    return tree


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_random_operations_match_a_plain_directory(flowfs, ext4, cache, variant, seed):
    plain, store = ext4 / "plain", ext4 / "backing"
    plain.mkdir()
    store.mkdir()
    mount = flowfs.mount(store, "--cache", cache, *VARIANTS[variant])
    tree = play(plain, mount.path, seed * len(VARIANTS) + list(VARIANTS).index(variant))
    mount.unmount()
    assert snapshot(store) == tree


@pytest.mark.parametrize("seed", SEEDS)
def test_random_operations_match_by_the_shortcut(flowfs, ext4, seed):
    plain, store = ext4 / "plain", ext4 / "backing"
    plain.mkdir()
    store.mkdir()
    code = ("from pathlib import Path; from daemon.test_differential import play; "
            f"play(Path('{plain}'), Path('{store}'), {seed})")
    run = flowfs.run(store, [sys.executable, "-Bc", code], "--shortcut", cwd=ROOT / "tests")
    assert snapshot(store) == snapshot(plain)
    assert run.trace.ops("write", via="shortcut") and run.trace.ops("read", via="shortcut")


@pytest.mark.parametrize("how", ["unlink", "replace"])
def test_a_path_descriptor_outlasts_the_name_and_the_last_close(sandbox, mount, cache, how):
    mounted = mount("--cache", cache, "--fd-cache", 8)
    with open(mounted / "file", "wb", buffering=0) as file:
        file.write(b"kept")
        path_only = sandbox.open(mounted / "file", os.O_PATH)
        for number in range(20):
            (mounted / f"other{number}").mkdir()
        if how == "unlink":
            os.unlink(mounted / "file")
        else:
            os.mknod(mounted / "new")
            os.replace(mounted / "new", mounted / "file")
    mounted.wait_for("op", op="release")
    with open(f"/proc/self/fd/{path_only}", "rb") as again:
        assert again.read() == b"kept"


def test_a_dirty_page_is_no_hole(mount, cache):
    system.run(*system.python("""
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
os.ftruncate(fd, 1 << 20)
mapping = mmap.mmap(fd, 0)
mapping[1 << 19] = 1
assert os.lseek(fd, 0, os.SEEK_DATA) == 1 << 19
assert os.lseek(fd, 1 << 19, os.SEEK_HOLE) < 1 << 20
""", mount("--cache", cache) / "file"))
