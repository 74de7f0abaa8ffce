"""Under --shortcut, the trace has just the calls that IOR's and mdtest's parameters ask for."""
from collections import Counter

import pytest

from harness import system
from harness.system import mpirun, needs

RANKS, TRANSFER, SEGMENTS, FILES = 2, 47008, 25, 60


@needs("ior")
@pytest.mark.parametrize("api", ["POSIX", "MPIIO", "AIO"])
def test_ior(flowfs, store, api):
    if api not in system.run("ior", "-h", status=None).stdout:
        pytest.skip(f"this ior has no {api}")
    run = flowfs.run(store, mpirun(RANKS, "ior", "-a", api, "-w", "-r", "-R", "-G", 27, "-t",
                                   TRANSFER, "-b", TRANSFER, "-s", SEGMENTS, "-o", store / "f"),
                     "--shortcut")
    trace = run.trace
    assert "incorrect data" not in (run.stdout + run.stderr).lower()
    for op in "write", "read":
        assert sorted((r["offset"], r["ret"], r["rank"]) for r in trace.ops(op, path="/f")) == [
            (i * TRANSFER, TRANSFER, i % RANKS) for i in range(RANKS * SEGMENTS)]
    assert trace.op("unlink", path="/f", ret=0) and not trace.select("unseen")


@needs("mdtest")
@pytest.mark.parametrize("layout", [["-u"], []], ids=["own", "shared"])
def test_mdtest(flowfs, store, layout):
    trace = flowfs.run(store, mpirun(RANKS, "mdtest", "-d", store / "md", "-n", FILES, *layout,
                                     "-w", 3901, "-e", 3901, "-X"), "--shortcut").trace
    for rank in range(RANKS):
        def calls(kind):
            return Counter(r["op"] for r in trace.select("op", rank=rank, error=None)
                           if f"/{kind}.mdtest." in r["path"])

        assert calls("dir") == dict.fromkeys(["mkdir", "stat", "rename", "rmdir"], FILES)
        assert calls("file") == {"close": 2 * FILES, **dict.fromkeys(
            ["create", "write", "stat", "open", "read", "unlink"], FILES)}
    assert trace.bytes_moved("write") == trace.bytes_moved("read") == RANKS * FILES * 3901
    assert not trace.select("unseen")
