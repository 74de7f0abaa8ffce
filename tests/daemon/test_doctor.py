"""flowfs doctor, on this machine and on ones that are made worse."""
import os
import re
import shutil
import time
from pathlib import Path

from harness import PATIENCE, system
from test_namespaces import FORBIDDEN


def examine(flowfs, *arguments, status=0):
    """Each topic's grade and text. Whatever is not ok must have a cost and a remedy."""
    output = flowfs("doctor", *arguments, status=status).stdout
    rows = re.findall(r"^(ok|note|warn|FAIL) +(.+?): (.*)\n( +cost: .+\n +mend: .+)?", output, re.M)
    assert all((grade == "ok") != bool(advice) for grade, _, _, advice in rows), output
    return {topic: f"{grade} {text}" for grade, topic, text, _ in rows}


def test_a_sound_machine_passes_and_nothing_is_left(flowfs, ext4):
    before = os.listdir(ext4)
    found = examine(flowfs.through("env", "FLOWFS_CACHE=bad", "FLOWFS_LOG=log"), ext4)
    for topic in ("/dev/fuse", "trial mount", "directory", "owner", "mounting over"):
        assert found[topic].startswith("ok")
    assert found["directory"].endswith("ext4")
    assert {"shared mmap", "ring transport", "open files", "sched and vm"} <= set(found)
    assert os.listdir(ext4) == before and not os.listdir("tmp") and not Path("log").exists()


def test_an_ordinary_user_is_told_what_is_not_theirs(user_flowfs, user_store, store):
    own, other = examine(user_flowfs, user_store), examine(user_flowfs, store)
    for topic in ("owner", "mounting over"):
        assert own[topic].startswith("ok") and other[topic].startswith("warn")


def test_a_lack_of_io_uring_is_no_failure(flowfs):
    found = examine(flowfs.through(*system.WITHOUT_URING))
    assert found["io_uring"].startswith("warn") and found["trial mount"].startswith("ok")


def test_a_lack_of_perf_events_is_a_note(flowfs):
    assert examine(flowfs.through(*system.REFUSING, "perf"))["sched and vm"].startswith(
        "note sample /proc: perf events are")


def test_a_refused_mount_fails(flowfs):
    found = examine(flowfs.through(*FORBIDDEN), status=1)
    assert found["namespaces"].startswith("warn user namespaces are not allowed")
    assert found["trial mount"].startswith("FAIL cannot mount")


def test_a_missing_fusermount_is_no_failure_with_user_namespaces(user_flowfs, user_store, sandbox):
    program = Path(shutil.which("fusermount3"))
    system.run("mount", "--bind", "/dev/null", program)
    sandbox.defer(system.detach, program)
    found = examine(user_flowfs, user_store)
    assert found["namespaces"] == "ok user namespaces are allowed"
    assert found["fusermount3"].startswith("note is missing")
    assert found["private mount"].startswith("ok") and "shared mmap" in found
    assert "private namespace only" in found["mounting over"]
    user_flowfs.run(user_store, ["ls", user_store])


def test_a_directory_that_run_refuses_fails(flowfs, user_flowfs, sandbox, store):
    assert examine(flowfs, "/", status=1)["mounting over"].startswith("FAIL cannot mount over /")

    # A process in a chroot may make no user namespace, and fusermount3 still works for it.
    root = sandbox.mkdir("root")
    system.run("mount", "--rbind", "/", root)
    sandbox.defer(system.detach, root)
    confined = user_flowfs.through("chroot", root)
    for directory in (store, sandbox.mkdir("sticky", 0o1777)):
        confined("run", "--no-trace", directory, "--", "true", status=125)
        found = examine(confined, directory, status=1)
        assert found["trial mount"].startswith("ok")
        assert found["mounting over"].startswith("FAIL fusermount3 would refuse")


def test_too_few_open_files_fail(flowfs):
    found = examine(flowfs.through("prlimit", "--nofile=100"), status=1)
    assert found["open files"] == "FAIL at most 100"


def test_a_missing_directory_fails(flowfs):
    assert "No such file" in examine(flowfs, "missing", status=1)["directory"]


def test_a_hung_directory_is_a_finding(flowfs, stoppable):
    with stoppable.hung():
        began = time.monotonic()
        assert examine(flowfs, stoppable.path, status=1)["directory"].startswith("FAIL no answer")
        assert time.monotonic() - began < PATIENCE
