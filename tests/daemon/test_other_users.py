"""With --allow-other, each caller has its own permissions and no others."""
import os
import struct
import subprocess
from os import O_CREAT, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY

import pytest

from harness import system
from harness.system import NOBODY
from harness.twin import as_user, attempt, compare, describe, elsewhere, make, read, try_open

GROUP = 1234


def append(name):
    with open(name, "ab") as file:
        file.write(b"x")


def permissions(backing):
    def everything():
        return ([try_open("f", flags) for flags in (O_RDONLY, O_WRONLY, O_RDWR, O_TRUNC)],
                [os.access("f", mode) for mode in (os.R_OK, os.W_OK, os.X_OK)],
                attempt(append, "f"), attempt(os.truncate, "f", 0), attempt(os.utime, "f"),
                attempt(os.utime, "f", (1, 2)), attempt(os.setxattr, "f", "user.k", b""),
                attempt(os.getxattr, "f", "user.k"), attempt(os.setxattr, "f", "trusted.k", b""),
                attempt(os.chown, "f", -1, GROUP), attempt(os.chown, "f", 1, -1),
                attempt(os.chmod, "f", 0o2755), describe("f"))

    for owner in (0, NOBODY):
        for mode in (0, 0o200, 0o640, 0o620, 0o604, 0o066, 0o711):
            for groups in ([], [*range(2000, 2100), GROUP]):
                make("f", b"data", mode, owner, GROUP)
                yield owner, oct(mode), as_user(everything, groups=groups)


def directories(backing):
    for mode in (0o700, 0o711, 0o744, 0o733, 0o1777):
        name = f"{mode:o}"
        os.mkdir(name)
        make(f"{name}/f")
        os.chmod(name, mode)
        yield [as_user(os.listdir, name), as_user(read, f"{name}/f"),
               as_user(os.mkdir, f"{name}/d"), as_user(os.rename, f"{name}/f", f"{name}/g"),
               as_user(os.unlink, f"{name}/f"), as_user(os.chdir, name)]


def ownership(backing):
    def create(parent):
        os.umask(0o027)
        try_open(f"{parent}/file", O_CREAT, 0o2777)
        os.mkdir(f"{parent}/dir")
        os.mkfifo(f"{parent}/fifo")
        os.symlink("file", f"{parent}/link")
        return describe(os.open(parent, os.O_TMPFILE | O_RDWR))

    for mode in (0o777, 0o2777):
        parent = f"{mode:o}"
        os.mkdir(parent)
        os.chown(parent, 0, GROUP)
        os.chmod(parent, mode)
        yield as_user(create, parent)
        yield [describe(backing / parent / name) for name in sorted(os.listdir(parent))]


def privilege_bits(backing):
    changes = (append, lambda name: os.truncate(name, 1), lambda name: try_open(name, O_TRUNC),
               lambda name: os.posix_fallocate(os.open(name, O_RDWR), 0, 99),
               lambda name: os.ftruncate(os.open(name, O_RDWR), 1),
               lambda name: os.chown(name, -1, -1))
    for mode in (0o4777, 0o2777, 0o2766):
        for index, change in enumerate(changes):
            for uid in (0, NOBODY):
                name = f"{mode:o}-{index}-{uid}"
                make(name, b"data", mode)
                yield name, as_user(change, name, uid=uid), describe(backing / name), describe(name)


def access_lists(backing):
    make("f", b"data", 0o600)
    for granted in (4, 0, 6):
        entries = ((1, 6, -1), (2, granted, NOBODY), (4, 0, -1), (16, 7, -1), (32, 4, -1))
        os.setxattr("f", "system.posix_acl_access",
                    b"\2\0\0\0" + b"".join(struct.pack("<HHi", *entry) for entry in entries))
        yield as_user(read, "f"), as_user(append, "f"), as_user(read, "f", uid=77)


def what_never_reaches_the_store(backing):
    os.mkfifo("fifo", 0o600)
    yield as_user(try_open, "fifo", O_RDWR)
    for mode in (0o744, 0o711):
        make(backing / f"{mode:o}", read("/bin/true"), mode)
        yield as_user(subprocess.call, f"./{mode:o}"), as_user(try_open, f"{mode:o}", O_RDONLY)


def changing_credentials(backing):
    def drop_a_group():
        for groups in ([GROUP], [], [GROUP]):
            os.seteuid(0)
            os.setgroups(groups)
            os.seteuid(NOBODY)
            yield attempt(read, "f")

    make("f", b"data", 0o060, 1, GROUP)
    yield elsewhere(lambda: list(drop_a_group()))
    fd = os.open("f", O_RDWR)
    yield as_user(os.write, fd, b"x"), as_user(os.ftruncate, fd, 2), as_user(os.fchmod, fd, 0o666)
    yield as_user(os.close, fd), read(backing / "f")
    yield subprocess.call(["setpriv", "--bounding-set=-all", "--inh-caps=-all", "test", "-r", "f"])


@pytest.mark.parametrize("scenarios", [
    (permissions, directories, access_lists),
    (ownership, privilege_bits, what_never_reaches_the_store, changing_credentials),
], ids=["checks", "effects"])
def test_same_as_a_plain_directory(mount, cache, engine, scenarios):
    compare(mount("--allow-other", "--cache", cache, "--engine", engine), *scenarios)


@pytest.mark.parametrize("options", [[], ["--fd-cache=8"]], ids=["held", "evicted"])
def test_a_swapped_in_symlink_is_not_followed(mount, sandbox, store, cache, options):
    outside = sandbox.mkdir("outside")
    make(outside / "f", b"outside")
    top = mount("--allow-other", "--cache", cache, *options)
    (top / "d").mkdir()
    make(top / "d/f", b"inside")
    make(top / "g", b"inside")
    directory = sandbox.open(top / "d", os.O_PATH)
    files = [f"/proc/self/fd/{sandbox.open(top / name, os.O_PATH)}" for name in ("d/f", "g")]
    for index in range(30):
        (top / str(index)).mkdir()
    for name, target in (("d", outside), ("g", outside / "f")):
        os.rename(store / name, store / f"{name}.old")
        os.symlink(target, store / name)

    before = os.stat(outside / "f"), os.stat(outside)
    for file in files:
        assert attempt(read, file) in (b"inside", "ESTALE")
        attempt(os.chmod, file, 0o600)
        attempt(os.truncate, file, 0)
    attempt(os.mkdir, "new", dir_fd=directory)
    attempt(os.unlink, "f", dir_fd=directory)
    assert (os.stat(outside / "f"), os.stat(outside)) == before
    assert os.listdir(outside) == ["f"]


@pytest.mark.parametrize("below", ["", "below"], ids=["store", "below-the-store"])
def test_a_store_without_access_lists(mount, sandbox, store, cache, below):
    def observe(directory):
        file, acl = directory / "open", "system.posix_acl_access"
        entries = ((1, 6, -1), (2, 4, NOBODY), (4, 0, -1), (16, 7, -1), (32, 4, -1))
        value = b"\2\0\0\0" + b"".join(struct.pack("<HHi", *entry) for entry in entries)
        return (as_user(read, file), as_user(append, file), as_user(read, directory / "shut"),
                as_user(lambda: sorted(os.listdir(directory))), attempt(os.listxattr, file),
                attempt(os.setxattr, file, acl, value), attempt(os.getxattr, file, "user.k"),
                attempt(os.getxattr, directory, "system.posix_acl_default"),
                system.run("ls", "-ln", directory).stderr, describe(file))

    bare = store / below
    bare.mkdir(exist_ok=True)
    system.run("mount", "-t", "ramfs", "-o", "mode=755", "ramfs", bare)
    sandbox.defer(system.detach, bare)
    make(bare / "open", b"data", 0o644)
    make(bare / "shut", b"data", 0o640)
    seen = observe(mount("--allow-other", "--cache", cache) / below)
    assert seen[:3] == (b"data", "EACCES", "EACCES")
    assert seen == observe(bare)


def test_the_trace_is_private(mount):
    top = mount("--allow-other")
    assert top.trace_path.stat().st_mode & 0o077 == 0
    assert as_user(read, top.trace_path) == "EACCES"


def test_other_users_are_shut_out_by_default(mount):
    assert as_user(os.listdir, mount().path) == "EACCES"
