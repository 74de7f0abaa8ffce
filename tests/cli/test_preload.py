"""Where `run --shortcut` puts its library, and how that reaches a container."""
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import ROOT, system
from harness.trace import Trace


@pytest.fixture
def isolated(flowfs, sandbox):
    """flowfs as an ordinary user, with a /dev/shm of its own and a /tmp that it cannot use."""
    script = 'mount -t tmpfs tmpfs /dev/shm; mount --bind -o ro /usr /tmp; exec "$@"'
    if sandbox.path.is_relative_to("/tmp"):
        pytest.skip("the tests' own files are in /tmp")
    return lambda tmp: flowfs.through("unshare", "-m", "sh", "-ec", script, "sh",
                                      *system.AS_NOBODY, "env", f"TMPDIR={tmp}")


def library_of(flowfs, store):
    return Path(flowfs.run(store, ["printenv", "LD_PRELOAD"], "--shortcut").stdout.strip())


@pytest.mark.parametrize("mode, owner, safe", [
    (0o755, 0, True), (0o1777, 0, True), (0o755, system.NOBODY, True),
    (0o775, 0, False), (0o757, system.NOBODY, False), (0o755, 1600, False), (0o1777, 1600, False)])
def test_no_other_user_can_replace_the_library(isolated, sandbox, store, mode, owner, safe):
    sandbox.mkdir("above", mode, owner)
    tmp = sandbox.mkdir("above/tmp", 0o755, system.NOBODY)
    os.symlink(tmp, "link")
    library = library_of(isolated(sandbox.path / "link"), store)
    assert library.parent == (tmp if safe else Path("/dev/shm")) / f"flowfs-{system.NOBODY}"
    assert library.name.startswith("shortcut-")


def test_a_directory_that_another_made_is_not_used(isolated, sandbox, store):
    sandbox.mkdir(f"tmp/flowfs-{system.NOBODY}", 0o777, 1600)
    assert library_of(isolated(sandbox.path / "tmp"), store).is_relative_to("/dev/shm")


def test_it_avoids_a_traced_directory(isolated, user_store):
    os.symlink(user_store, "link")
    for tmp in user_store, Path("link").absolute():
        assert library_of(isolated(tmp), user_store).is_relative_to("/dev/shm")


def test_a_hung_tmpdir_is_not_touched(isolated, store, stoppable):
    with stoppable.hung():
        assert library_of(isolated(stoppable.path), store).is_relative_to("/dev/shm")


def test_the_root_may_be_traced(flowfs, sandbox):
    assert library_of(flowfs, Path("/")).is_relative_to(sandbox.path / "tmp")


def test_nested_runs_leave_one_library(flowfs, store, tmpfs):
    inner = ["env", f"TMPDIR={store}", "flowfs", "run", "--shortcut", "--trace", "inner.jsonl",
             tmpfs, "--", "sh", "-c", 'echo "$LD_PRELOAD"; echo "$ASAN_OPTIONS"; : >"$0/f"', tmpfs]
    run = flowfs.run(store, ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD libm.so.6" exec "$@"', "sh",
                             *inner], "--shortcut")
    preload, options = run.stdout.splitlines()
    assert re.fullmatch(rf"libm\.so\.6:{store}/flowfs-0/shortcut-\w+\.so", preload)
    assert options.count("verify_asan_link_order") == 1
    assert "inside another" in run.stderr and Trace(Path("inner.jsonl")).op("create", path="/f")


@pytest.mark.parametrize("example", [0, 1], ids=["inside", "outside"])
def test_the_manuals_containers(sandbox, flowfs, user_store, binary, example):
    system.require("bwrap")
    section = (ROOT / "docs/shortcut.md").read_text().partition("## In a container")[2]
    script = re.findall(r"```sh\n(.*?)```", section, re.S)[example]
    shutil.copy(binary, "flowfs")
    system.run(*system.AS_NOBODY, "env", f"DIR={user_store}", "sh", "-ec", script)
    trace = Trace(user_store / "t.jsonl")
    assert trace.bytes_moved("write", path="/f") == 1 << 20 and not trace.select("unseen")
