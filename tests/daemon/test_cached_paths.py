"""--cache paths spares the walk through directories, and nothing else."""
import os
import time

import pytest

CALLS = 50
LIFETIME_S = 1.1


@pytest.fixture
def m(mount, store):
    (store / "a/b").mkdir(parents=True)
    (store / "a/b/f").write_bytes(b"old")
    return mount("--cache", "paths")


def test_only_the_walk_is_spared(m):
    start = time.monotonic()
    for _ in range(CALLS):
        os.stat(m / "a/b")
        os.stat(m / "a/b/f")
        fd = os.open(m / "a/b/f", os.O_RDWR)
        os.pwrite(fd, b"new", 0)
        assert os.pread(fd, 3, 0) == b"new"
        os.close(fd)
    seconds = time.monotonic() - start
    trace = m.unmount()

    assert trace.header["cache"] == "paths"
    for directory in "/a", "/a/b":
        assert 1 <= len(trace.ops("lookup", path=directory)) <= seconds + 2
    assert len(trace.ops("stat", path="/a/b")) == CALLS
    assert len(trace.ops("stat", path="/a/b/f")) >= CALLS
    for op in "open", "close":
        assert len(trace.ops(op, path="/a/b/f")) == CALLS
    for op in "read", "write":
        assert len(trace.ops(op, path="/a/b/f", size=3)) == CALLS


def test_files_changed_behind_the_mount_show_at_once(m, store):
    assert (m / "a/b/f").read_bytes() == b"old" and not (m / "a/b/g").exists()
    (store / "a/b/g").write_bytes(b"longer")
    assert (m / "a/b/g").read_bytes() == b"longer"
    (store / "a/b/g").rename(store / "a/b/f")
    assert (m / "a/b/f").read_bytes() == b"longer" and not (m / "a/b/g").exists()
    (store / "a/b").chmod(0o711)
    assert (m / "a/b").stat().st_mode & 0o777 == 0o711


def test_directories_changed_through_the_mount_show_at_once(m):
    (m / "a/b").rename(m / "c")
    assert not (m / "a/b").exists() and (m / "c/f").read_bytes() == b"old"
    (m / "c/f").unlink()
    (m / "c").rmdir()
    assert not (m / "c").exists()
    (m / "c").write_bytes(b"file")
    assert (m / "c").read_bytes() == b"file"
    assert m.unmount().op("unlink")["path"] == "/c/f"


def test_a_directory_renamed_behind_the_mount(m, store):
    assert (m / "a/b/f").exists()
    (store / "a/b").rename(store / "c")
    assert (m / "c/f").read_bytes() == b"old"
    assert not (m / "a/b").exists()
    assert m.unmount().op("open")["path"] == "/c/f"


def test_a_directory_removed_behind_the_mount_goes_within_a_second(m, store):
    assert (m / "a/b/f").exists()
    (store / "a/b/f").unlink()
    (store / "a/b").rmdir()
    assert not (m / "a/b/f").exists()
    time.sleep(LIFETIME_S)
    assert not (m / "a/b").exists()


def test_a_directory_replaced_behind_the_mount_shows_within_a_second(m, store):
    assert (m / "a/b/f").exists()
    (store / "a/b").rename(store / "c")
    (store / "a/b").mkdir()
    time.sleep(LIFETIME_S)
    (m / "a/b/g").touch()
    assert os.listdir(store / "a/b") == ["g"]


@pytest.mark.parametrize("chosen, metadata_via", [("auto", "syscall"), ("uring", "uring")])
def test_metadata_goes_by_system_calls_unless_the_engine_is_named(mount, uring, chosen,
                                                                  metadata_via):
    m = mount("--cache", "paths", "--engine", chosen)
    (m / "f").write_bytes(b"x")
    os.stat(m / "f")
    trace = m.unmount()
    assert trace.op("write")["via"] == "uring"
    for op in "lookup", "create", "stat", "close":
        assert {record["via"] for record in trace.ops(op)} == {metadata_via}
