"""The hangs are real and the leak check notices, with no flowfs involved."""
import subprocess

import pytest

from harness import PATIENCE, sandbox as sandbox_module, stores, system


def assert_hangs_until_thaw(sandbox, store, *command):
    with store.hung():
        process = sandbox.spawn(*command)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.2)
    assert process.wait(PATIENCE) == 0


def test_frozen_ext4_hangs_a_change(sandbox, freezable):
    assert_hangs_until_thaw(sandbox, freezable, "mkdir", freezable.path / "d")


def test_stopped_bindfs_hangs_a_stat(sandbox, stoppable):
    assert_hangs_until_thaw(sandbox, stoppable, "stat", stoppable.path)


def test_stalled_disk_hangs_an_fsync(sandbox, stallable):
    (stallable.path / "f").write_text("dirty")
    assert_hangs_until_thaw(sandbox, stallable, "sync", stallable.path / "f")


def test_lease_hangs_an_open(sandbox, leasable):
    assert_hangs_until_thaw(sandbox, leasable, "cat", leasable.file)


def test_a_hang_ends_by_itself(freezable, monkeypatch):
    monkeypatch.setattr(stores, "LONGEST_HANG", 0.5)
    freezable.hang()
    (freezable.path / "d").mkdir()
    system.wait_until(lambda: not freezable.is_hung, "the guard to exit")


@pytest.mark.parametrize("script, complaint", [
    ("mkdir m && mount -t tmpfs tmpfs m", "mounts were left"),
    ("setsid sleep 30 >/dev/null 2>&1 &", "processes were left"),
    ("echo overflow >sanitizer/report.1", "a sanitizer reported"),
])
def test_what_a_test_leaves_behind_fails_it(sandbox, monkeypatch, script, complaint):
    inner = sandbox_module.Sandbox(sandbox.path, limit=0)
    system.run("sh", "-c", script, cwd=inner.path)
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match=complaint):
        patch.setattr(sandbox_module, "PATIENCE", 0.1)
        inner.close()
