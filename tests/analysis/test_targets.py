"""Lustre's OSTs in the report, from traces made to a plan and from an imitated store."""
import json
import os
import random
import struct
from collections import Counter
from pathlib import Path

import pytest

from harness import MIB, ROOT, system
from harness.plans import EPOCH_US, kinds, planned, transfers


def ost(number):
    return f"fs-OST{number:04x}"


def with_layouts(path, requests, layouts, **header):
    first, *ops, footer = planned(path, requests).read_text().splitlines()
    records = [dict(type="layout", ts_us=EPOCH_US, host="n01", stripe_size=MIB) | layout
               | dict(targets=[ost(n) for n in layout["targets"]],
                      servers=[f"10.0.0.{n}@tcp" for n in layout["targets"]])
               for layout in layouts]
    first = json.dumps(json.loads(first) | header)
    path.write_text("\n".join([first, *ops, *map(json.dumps, records), footer, ""]))
    return path


def test_bytes_are_split_as_the_stripes_lie(sandbox, report):
    chance = random.Random(23)
    parts = [dict(path="/f", size=64, stripe_size=16, targets=[5]),
             dict(path="/f", offset=64, stripe_size=32, targets=[2, 0, 2, 1])]
    requests = [dict(path="/f", offset=chance.randrange(500), size=chance.randrange(1, 300))
                for _ in range(200)]
    expected = Counter(ost(5 if at < 64 else parts[1]["targets"][at // 32 % 4])
                       for r in requests for at in range(r["offset"], r["offset"] + r["size"]))
    found = report(with_layouts(sandbox.path / "t", [*requests, dict(offset=0, size=7)], parts))
    assert {t["name"]: t["bytes_written"] for t in found["targets"]} == expected
    assert sum(t["dur_ns"] for t in found["targets"]) == pytest.approx(200 * 500_000, abs=10)
    assert found["unplaced_bytes"] == 7


def test_a_file_that_is_made_anew_moves(sandbox, report):
    requests = [dict(offset=0, size=size, ts_us=EPOCH_US + size) for size in (10, 2000)]
    layouts = [dict(path="/f.0", targets=[2], ts_us=EPOCH_US + 2000),
               dict(path="/f.0", targets=[1])]
    found = report(with_layouts(sandbox.path / "t", requests, layouts))
    assert {t["name"]: t["bytes_written"] for t in found["targets"]} == {ost(1): 10, ost(2): 2000}


def striped_writes(slow, size=MIB, shift=0):
    def dur_ns(offset):
        stripes = range(offset // MIB, (offset + size - 1) // MIB + 1)
        return 50_000_000 if slow in {stripe % 4 for stripe in stripes} else 1_000_000
    return [dict(path="/f", offset=at, size=size, dur_ns=dur_ns(at))
            for at in range(shift, 200 * size, size)]


@pytest.mark.parametrize("requests, named", [
    (striped_writes(2), [2]), (striped_writes(2, shift=4096), [2]),
    (striped_writes(2, size=2 * MIB), [2, 3]), (striped_writes(None), [])],
    ids=["aligned", "unaligned", "two at a time", "healthy"])
def test_a_slow_ost_of_a_striped_file(sandbox, report, requests, named):
    found = report(with_layouts(sandbox.path / "t", requests,
                                [dict(path="/f", targets=[0, 1, 2, 3])]))
    blamed = [f for f in found["findings"] if f["kind"] == "slow_target"]
    assert [t["name"] for f in blamed for t in f["targets"]] == [ost(n) for n in named]
    assert all(f"{ost(2)} on 10.0.0.2@tcp" in f["text"] for f in blamed)


@pytest.mark.parametrize("hosts, kind", [(1, "slow_target"), (4, "slow_host")])
def test_a_slow_ost_is_told_from_a_slow_host(sandbox, report, hosts, kind):
    requests = [r for rank in range(8) for r in transfers(
        range(0, 50 * MIB, MIB), MIB, rank=rank, host=f"n0{rank % hosts}",
        dur_ns=50_000_000 if rank % 4 == 1 else 1_000_000)]
    layouts = [dict(path=f"/f.{rank}", targets=[rank % 4], host=f"n0{rank % hosts}")
               for rank in range(8)]
    assert kinds(report(with_layouts(sandbox.path / "t", requests, layouts))) == [kind]


@pytest.mark.parametrize("targets, ranks, found", [([3], 4, True), ([3, 4], 4, False),
                                                   ([3], 1, False)])
def test_a_large_shared_file_on_one_stripe(sandbox, flowfs, report, targets, ranks, found):
    requests = [dict(path="/it's/f", offset=i * MIB, size=MIB, rank=i % ranks) for i in range(256)]
    trace = with_layouts(sandbox.path / "t", requests, [dict(path="/it's/f", targets=targets)],
                         source="/scratch")
    assert [f["advice"].partition("run: ")[2] for f in report(trace)["findings"]
            if f["kind"] == "striping"] == ["lfs setstripe -c 4 '/scratch/it'\\''s'"] * found
    assert f"{ost(3)} 10.0.0.3@tcp" in flowfs("report", trace).stdout


def plain(size, *targets):
    return struct.pack("=II16xIHH", 0x0BD10BD0, 1, size, len(targets), 0) + b"".join(
        struct.pack("=20xI", target) for target in targets)


def composite(*parts):
    """Each part is its flags, start, end and layout."""
    at, entries = 32 + 48 * len(parts), b""
    for flags, start, end, layout in parts:
        entries += struct.pack("=4xIQqII16x", flags, start, end, at, len(layout))
        at += len(layout)
    return (struct.pack("=II6xH16x", 0x0BD60BD0, at, len(parts)) + entries
            + b"".join(part[-1] for part in parts))


@pytest.fixture
def on_lustre(flowfs, sandbox, store):
    """flowfs, to which `store` is a Lustre whose fourth OST never answers."""
    library, table = sandbox.path / "imitation.so", sandbox.path / "table"
    system.run("gcc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library,
               ROOT / "tests/harness/imitation.c")
    table.write_text(Path("/proc/self/mountinfo").read_text()
                     + f"9999 1 0:999 / {store} rw - lustre 10.0.0.9@tcp:/fs/sub rw\n")
    script = """mount -t tmpfs none /sys/fs
        for n in 0 1 2 3; do
            osc=/sys/fs/lustre/osc/fs-OST000$n-osc-ffff; mkdir -p $osc
            echo 10.0.0.$n@tcp >$osc/ost_conn_uuid
            if [ $n = 3 ]; then mkfifo $osc/ping; else : >$osc/ping; fi
        done
        exec "$@" """
    return flowfs.through("unshare", "-m", "sh", "-ec", script, "sh", "env",
                          f"LD_PRELOAD={library}", f"IMITATED_TABLE={table}")


def test_layouts_are_recorded_and_a_silent_ost_is_named(on_lustre, store, report):
    good = composite((0x10, 0, MIB, plain(MIB, 2)), (0x10, MIB, -1, plain(MIB, 0, 1, 3)))
    chance = random.Random(1)
    layouts = {
        "plain": plain(65536, 1, 0), "progressive": good, "unread": plain(MIB, 2),
        "mirrored": composite((0x10, 0, -1, plain(MIB, 1)), (0x10, 0, -1, plain(MIB, 2))),
        **{f"cut{n}": good[:chance.randrange(len(good))] for n in range(20)}}
    for name, layout in layouts.items():
        (store / name).write_bytes(b"data")
        os.setxattr(store / name, "user.lov", layout)
    files = [store / name for name in layouts if name != "unread"]
    trace = on_lustre.run(store, ["md5sum", *files, *files], "--shortcut").trace
    assert [(r["path"], r.get("offset"), r["targets"], r["servers"][0])
            for r in trace.select("layout")] == [
        ("/plain", None, [ost(1), ost(0)], "10.0.0.1@tcp"),
        ("/progressive", None, [ost(2)], "10.0.0.2@tcp"),
        ("/progressive", MIB, [ost(0), ost(1), ost(3)], "10.0.0.0@tcp")]

    run = on_lustre.run(store, ["stat", store / "progressive"], "--shortcut", "--timeout", "200ms",
                        "--inject", "op=stat,hang", status=124)
    assert [r["suspects"] for r in run.trace.select("layout")] == [[], [ost(3)]]
    incident, = report(run.trace_path)["incidents"]
    assert incident["rehearsed"] and incident["targets"] == []

    real = run.trace_path.with_name("real")
    real.write_text(run.trace_path.read_text().replace(',"injected":true', ""))
    incident, = report(real)["incidents"]
    assert dict(label="OST", text=f"{ost(3)} on 10.0.0.3@tcp") in incident["lines"]
