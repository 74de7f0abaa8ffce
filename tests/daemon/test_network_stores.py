"""What NFS does, as far as bindfs does it too. tests/guest has the real thing."""
import errno
import os
import subprocess

import pytest

from harness import PATIENCE, system

ROUNDS = 100


@pytest.fixture
def hiding(sandbox):
    """Like NFS, bindfs hides a file that is removed while open. The store, and what is behind."""
    system.require("bindfs")
    behind, root = sandbox.mkdir("behind"), sandbox.mkdir("bindfs")
    server = sandbox.spawn("bindfs", "-f", "-o", "attr_timeout=60,entry_timeout=60", behind, root)
    system.wait_until(lambda: system.is_fuse_mount(root), "bindfs to mount")
    sandbox.defer(server.wait, PATIENCE)
    sandbox.defer(system.detach, root)
    return root, behind


@pytest.mark.parametrize("by_rename", [False, True], ids=["rmdir", "rename"])
def test_a_directory_goes_once_its_unlinked_file_is_closed(flowfs, hiding, engine, by_rename):
    mount = flowfs.mount(hiding[0], "--engine", engine)
    for _ in range(ROUNDS):
        (mount / "d").mkdir()
        (mount / "e").mkdir()
        with open(mount / "d/f", "w"):
            (mount / "d/f").unlink()
        if by_rename:
            (mount / "e").rename(mount / "d")
        (mount / "d").rmdir()
        if not by_rename:
            (mount / "e").rmdir()
    assert os.listdir(hiding[1]) == []


def test_a_directory_stays_while_its_unlinked_file_is_open(flowfs, hiding):
    mount = flowfs.mount(hiding[0])
    (mount / "d").mkdir()
    with open(mount / "d/f", "w"):
        (mount / "d/f").unlink()
        with pytest.raises(OSError) as raised:
            (mount / "d").rmdir()
    assert raised.value.errno == errno.ENOTEMPTY


def test_a_removal_waits_for_a_release_that_is_late(flowfs, hiding):
    mount = flowfs.mount(hiding[0], "--inject", "op=release,delay=30ms")
    (mount / "d").mkdir()
    with open(mount / "d/f", "w"):
        (mount / "d/f").unlink()
    (mount / "d").rmdir()


def test_the_target_of_a_rename_is_not_held(flowfs, hiding):
    mount = flowfs.mount(hiding[0])
    for name in "fg":
        (mount / name).write_text(name)
    # This keeps the kernel from forgetting the file, which would end the holding.
    target = os.open(mount / "f", os.O_PATH)
    try:
        (mount / "g").rename(mount / "f")
        held = system.run("ls", "-l", f"/proc/{mount.pid}/fd", status=None).stdout
        assert "(deleted)" not in "".join(line for line in held.splitlines() if "bindfs" in line)
    finally:
        os.close(target)


def test_a_file_that_is_replaced_again_and_again_can_always_be_opened(sandbox, flowfs, hiding):
    mount = flowfs.mount(hiding[0], "--no-trace")
    (mount / "f").touch()
    writer = sandbox.spawn(*system.python("""
os.chdir(sys.argv[1])
for _ in range(300):
    open("g", "w").close()
    os.rename("g", "f")
""", mount.path))
    while writer.poll() is None:
        try:
            os.close(os.open(mount / "f", os.O_RDONLY))
        except FileNotFoundError:  # bindfs itself, between hiding a file and renaming another
            pass
    assert writer.returncode == 0


def test_a_user_can_unmount_while_files_of_a_hung_store_are_open(sandbox, user_flowfs, stoppable):
    stoppable.behind.chmod(0o777)
    point = sandbox.mkdir("point", owner=system.NOBODY)
    script = f"exec 3>{point}/f; echo open; read; echo data >&3"
    with_trace = ["--trace", sandbox.mkdir("traces", owner=system.NOBODY) / "trace"]
    run = sandbox.spawn(*user_flowfs.command, "run", *with_trace,
                        "--timeout", "1s", "--on-timeout", "abort", "--mountpoint", point,
                        stoppable.path, "--", "bash", "-c", script, stdin=subprocess.PIPE)
    assert run.stdout.readline() == "open\n" and system.is_fuse_mount(point)
    with stoppable.hung():
        messages = run.communicate("\n", timeout=PATIENCE)[1]
        assert run.returncode == 124 and "the path to" not in messages
        assert not system.is_fuse_mount(point)
