"""Exports hold what the trace holds, in the form that their readers need."""
import csv
import gzip
import io
import json
import os
import random
import re
from pathlib import Path

import pytest

from harness import KIB, MIB, ROOT, system
from harness.timeline import Timeline, track

FORMATS = ["perfetto", "dftracer", "csv", "fio"]
STORED = ROOT / "tests/data/trace-v1.jsonl"
START = 1_800_000_000_000_000
SECOND = 1_000_000


def op(flow, name="write", at=None, **fields):
    return {"type": "op", "op": name, "flow": flow, "ts_us": START + (at or 100 * flow),
            "dur_ns": 50_000, "io_ns": 30_000, "pid": 7, "tid": 7, "rank": 3, "path": "/f",
            "offset": 0, "size": 4096, "ret": 4096, "via": "uring", **fields}


def running(type, flow, **fields):
    record = op(flow, type=type, age_ns=10**9, **fields)
    return {key: record[key] for key in record if key not in ("dur_ns", "io_ns", "ret")}


def mark(text):
    return {"type": "mark", "ts_us": START + 5, "text": text}


def write_trace(name, records, host="n01", **header):
    ops = sum(record["type"] == "op" for record in records)
    lines = [{"type": "header", "format": "flowfs", "version": 1, "pid": 900, "ts_us": START,
              "mount": "/scratch", **header},
             {"type": "process", "ts_us": START, "pid": 7, "comm": "ior", "rank": 3}, *records,
             {"type": "footer", "ts_us": START + 9 * SECOND, "requests": ops, "ops": ops}]
    Path(name).write_text("".join(json.dumps({**line, "host": host}) + "\n" for line in lines))
    return name


@pytest.fixture
def export(flowfs):
    def run(format, *arguments):
        flowfs("export", "--format", format, "--output", "out", *arguments)
        return Path("out").read_bytes()
    return run


def rows(data, **dialect):
    return list(csv.DictReader(io.StringIO(data.decode()), **dialect))


def names(events):
    return [event["name"] for event in events]


def test_perfetto_draws_each_request_of_asynchronous_fio(flowfs, store, export):
    run = flowfs.run(store, ["fio", "--name=job", f"--directory={store}", "--size=2m", "--bs=16k",
                             "--rw=randrw", "--ioengine=libaio", "--iodepth=16", "--direct=1"])
    records = run.trace.select("op")
    timeline = Timeline(export("perfetto", run.trace_path))

    assert [request["args"] for request in timeline.requests] == records
    assert [request["dur"] * 1000 for request in timeline.requests] == [
        record["dur_ns"] for record in records]
    assert len(timeline.arrows) == len(records)
    for request, *between, reply in timeline.arrows:
        assert track(reply) == track(request)
        assert [call["args"]["flow"] for call in between] == (
            [request["args"]["flow"]] if request["args"].get("io_ns") else [])
    assert [(a["args"]["flow"], b["args"]["flow"]) for a, b in timeline.links] == [
        (record["open_flow"], record["flow"]) for record in records if "open_flow" in record]


@pytest.mark.parametrize("seed", range(3))
def test_perfetto_gives_overlapping_requests_lanes(export, seed):
    rng = random.Random(seed)
    records = [op(flow, rng.choice(["open", "read"]), at=rng.randint(1, 300),
                  tid=rng.randint(7, 8), dur_ns=rng.choice([0, 31, 32, 1000, 20_000]),
                  io_ns=rng.choice([0, 1, 999, 10**6])) for flow in range(1, 400)]
    for record in records:
        if record["op"] == "read":
            record["open_flow"] = rng.randint(1, 500)
    timeline = Timeline(export("perfetto", write_trace("t", records)))
    assert len(timeline.requests) == len(records)
    assert 2 < len({track(request) for request in timeline.requests}) < 40


def test_perfetto_keeps_hosts_and_mounts_apart(export):
    records = [op(1, "open", ret=0), op(2, open_flow=1)]
    timeline = Timeline(export(
        "perfetto", write_trace("a", records), write_trace("b", records, host="n02"),
        write_trace("c", records, host="n02", pid=901, mount="/home")))
    assert {timeline.processes[request["pid"]] for request in timeline.requests} == {
        "n01 rank 3 (ior)", "n02 rank 3 (ior) on /scratch #2", "n02 rank 3 (ior) on /home #3"}
    assert [first["pid"] == then["pid"] for first, then in timeline.links] == [True] * 3


TROUBLE = [
    op(1, injected=True), mark("phase 2"),
    running("timeout", 2, action="fail"), op(2, dur_ns=10**9, ret=-110, error="ETIMEDOUT"),
    op(2, type="late", dur_ns=3 * 10**9),
    running("timeout", 3, action="fail"), op(3, dur_ns=10**9, ret=-110, error="ETIMEDOUT"),
    running("slow", 4), running("timeout", 4, action="warn"),
    op(5, dur_ns=2 * 10**9), running("slow", 5)]


def test_perfetto_shows_trouble(export):
    timeline = Timeline(export("perfetto", write_trace("t", TROUBLE)))
    assert [names(arrow)[:2] for arrow in timeline.arrows] == [
        ["write (injected)", "backing write"], ["write", "backing write (late)"],
        ["write", "backing write (unfinished)"], ["write", "backing write"]]
    assert timeline.select("X", "backing write (late)")[0]["args"]["ret"] == 4096
    for name, flow in ("backing write (unfinished)", 3), ("write (unfinished)", 4):
        [event] = timeline.select("X", name)
        assert (event["args"]["flow"], event["ts"] + event["dur"]) == (flow, 9 * SECOND)
    assert [e["ts"] - SECOND for e in timeline.select("i", "timeout: write")] == [200, 300, 400]
    assert [e["ts"] for e in timeline.select("i", "mark: phase 2")] == [5]


def test_perfetto_does_not_call_an_unrecorded_request_unfinished(export):
    trace = write_trace("t", [running("slow", 1)], categories=["meta"])
    [event] = Timeline(export("perfetto", trace)).slices
    assert (event["name"], event["dur"]) == ("write (end unknown)", SECOND)


def test_perfetto_counters_add_up_to_the_bytes(export):
    records = [op(flow, at=flow * 70_000, dur_ns=10**8, ret=MIB) for flow in range(1, 100)]
    points = Timeline(export("perfetto", write_trace("t", records))).select("C", "write")
    area = sum((b["ts"] - a["ts"]) * a["args"]["MiB/s"] for a, b in zip(points, points[1:]))
    assert float(area) / SECOND == pytest.approx(len(records), rel=1e-4)


def test_perfetto_takes_any_name(export):
    text = 'a"\\ud800\n\N{GRINNING FACE}'
    timeline = Timeline(export("perfetto", write_trace("t", [op(1, path=text), mark(text)])))
    assert timeline.requests[0]["args"]["path"] == text
    assert names(timeline.select("i")) == [f"mark: {text}"]


def test_dftracer_declares_hosts_and_files_and_uses_posix_names(export):
    records = [op(1, "lookup", ret=-2, error="ENOENT"), op(2, "create", ret=0), op(3, offset=512),
               op(4, "close", ret=0), op(5, "release", ret=0)]
    first, *lines, last = export("dftracer", write_trace("a", records),
                                 write_trace("b", TROUBLE, host="n02", mount="/m")).splitlines()
    assert (first, last) == (b"[", b"]")
    events = [json.loads(line) for line in lines]
    declared = [e["args"] for e in events if (e["ph"], e["cat"]) == ("M", "dftracer")]
    assert [args["name"] for args in declared] == ["n01", "/scratch/f", "n02", "/m/f"]
    known = {args["value"]: args["name"] for args in declared}
    calls = [e for e in events if e["cat"] == "POSIX" and known[e["args"]["hhash"]] == "n01"]
    assert names(calls) == ["stat", "open", "write", "close"]
    write = calls[2]
    assert (write["ts"], write["dur"], write["pid"]) == (START + 300, 50, 7)
    assert [write["args"][key] for key in ("ret", "count", "offset")] == [4096, 4096, 512]
    assert known[write["args"]["fhash"]] == "/scratch/f"
    assert {e["name"] for e in events if e["ph"] == "i"} == {"mark", "slow", "timeout", "late"}
    assert sum("injected" in e["args"] for e in events) == 1


def test_dftracer_gives_no_two_hosts_one_pid(export):
    traces = [write_trace(host, [op(1), op(2, pid=8), op(3)], host=host) for host in "abc"]
    calls = [event for event in map(json.loads, export("dftracer", *traces).splitlines()[1:-1])
             if event["cat"] == "POSIX"]
    pids = [call["pid"] for call in calls]
    assert pids[:3] == [7, 8, 7] and len(set(pids)) == 6 and pids[0::3] == pids[2::3]
    assert [call["args"].get("real_pid", call["pid"]) for call in calls] == [7, 8, 7] * 3


def test_csv_agrees_with_the_trace(export):
    records = [record for record in map(json.loads, STORED.read_text().splitlines())
               if "flow" in record]
    table = rows(export("csv", STORED))
    assert len(table) == len(records)
    for row, record in zip(table, records):
        for key in row.keys() & record.keys() - {"path" if "path_hex" in record else ""}:
            assert row[key] == str(1 if record[key] is True else record[key]), key
    assert sum(int(row["bytes"] or 0) for row in table) == sum(
        max(r["ret"], 0) for r in records if r["type"] == "op" and r["op"] in ("read", "write"))


@pytest.mark.parametrize("options", [[], ["--shortcut"]])
def test_csv_totals_are_whole_with_sums_and_the_others_say_what_they_lack(flowfs, store, export,
                                                                          report, options):
    job = ["sh", "-c", 'cd "$0"; flowfs span quick -- dd if=/dev/zero of=f bs=100 count=50; '
           "cat none; echo x >slow", store]
    trace = flowfs.run(store, job, *options, "--min-duration", "300ms", "--inject",
                       "op=write,path=slow,delay=350ms").trace_path
    table, whole = rows(export("csv", trace)), report(trace)
    assert {"op", "sum"} <= {row["type"] for row in table}
    assert whole["ops"]["write"]["count"] == 51 and whole["bytes_written"] == 5002
    for name, totals in whole["ops"].items():
        assert [sum(int(row[key]) for row in table if row["op"] == name)
                for key in ("requests", "errors", "bytes", "dur_ns")] == [
            totals[key] for key in ("count", "errors", "bytes", "dur_ns")], name
    assert sum(int(row["requests"] or 0) for row in table) == whole["requests"]
    assert sum(int(row["errors"] or 0) for row in table) > 0

    summed = sum(int(row["requests"] or 0) for row in table if row["type"] == "sum")
    for format in "fio", "dftracer", "perfetto":
        said = flowfs("export", "--format", format, "--output", "out", trace).stderr
        assert f"only sums count (requests: {summed}, spans: " in said
    assert names(Timeline(Path("out").read_bytes()).requests) == ["write (injected)"]
    assert "--min-duration" in flowfs("export", "--format=fio", "--output=out", "--path=f", trace,
                                      status=1).stderr


def test_a_slow_request_that_may_be_in_a_sum_is_not_drawn_as_unfinished(export):
    for least, name in ("2s", "write (end unknown)"), ("500ms", "write (unfinished)"):
        trace = write_trace("t", [running("slow", 1)], settings_min_duration=least)
        assert name in names(Timeline(export("perfetto", trace)).slices)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+A1", "@A1", " =1", "\t=1", "\r=1", '",=1',
                                  "/a;=1", "/a\n=1", "/\x1b[2J"])
def test_csv_cells_are_never_formulas(export, text):
    data = export("csv", write_trace("t", [op(1, path=text), mark(text)], host=text))
    assert b"\x1b" not in data
    for delimiter in ",;":
        for row in csv.reader(io.StringIO(data.decode()), delimiter=delimiter):
            assert not any(re.match(r"\s*[-=+@]", cell) for cell in row), row
    row = rows(data)[0]
    assert (bytes.fromhex(row["path_hex"]).decode() or row["path"]) == text


def transfers(trace):
    return [(r["op"], r.get("offset"), r.get("size"))
            for r in sorted(trace.select("op"), key=lambda r: r["flow"])
            if r["op"] in ("read", "write", "fsync")]


REPLAY = ["fio", "--name=replay", "--ioengine=psync", "--iomem_align=4096"]


def test_fio_replays_the_same_offsets_and_sizes(flowfs, sandbox, store, export):
    first = flowfs.run(store, ["fio", "--name=a job", f"--directory={store}", "--size=8m",
                               "--nrfiles=2", "--rw=randrw", "--bssplit=4k/40:52k/40:1m/20",
                               "--fsync=5", "--iomem_align=4096"])
    export("fio", first.trace_path)
    empty = sandbox.mkdir("empty")
    second = flowfs.run(empty, ["env", "-C", empty, *REPLAY, f"--read_iolog={sandbox.path}/out"])
    assert {step[0] for step in transfers(first.trace)} == {"read", "write", "fsync"}
    assert transfers(second.trace) == transfers(first.trace)
    assert len(os.listdir(empty)) == 2


@pytest.mark.parametrize("capture", ["--no-shortcut", "--shortcut"])
@pytest.mark.parametrize("flag, advice", [("direct", ["--direct=1"]), ("sync", ["--sync=1"]),
                                          ("dsync", ["--sync=dsync"]), ("noatime", [])])
def test_fio_warns_of_flags_that_a_log_cannot_say(flowfs, store, flag, advice, capture):
    run = flowfs.run(store, ["dd", "if=/dev/zero", f"of={store}/f", "bs=4k", "count=3",
                             f"oflag={flag}"], capture)
    for only in [], ["--op", "write"]:
        warning = flowfs("export", "--format=fio", "--output=run.log", *only, run.trace_path).stderr
        assert re.findall(r"3 of the 3 transfers .*? give fio (--[\w=]+)", warning) == advice


def test_fio_replays_reads_once_the_files_are_filled_as_the_manual_says(flowfs):
    records = [op(2, "read", offset=8192, ret=100, path="/../a b"), op(3, "read", ret=0),
               op(4, ret=-28), op(1, "read", path="/../a b")]
    result = flowfs("export", "--format=fio", "--output=run.log", write_trace("t", records))
    assert "replay.0.a_b" in result.stderr
    assert re.findall(r"read (.*)", Path("run.log").read_text()) == ["0 4096", "8192 100"]
    system.run("sh", "-c", re.findall(r"```sh\n(awk.*?)```",
                                      (ROOT / "docs/exports.md").read_text(), re.S)[0])
    assert "total=2,0,0,0" in system.run(*REPLAY, "--read_iolog=run.log").stdout


@pytest.mark.parametrize("format", FORMATS)
def test_every_way_out_gives_the_same_bytes(flowfs, export, format):
    plain = export(format, STORED)
    flowfs("export", "--format", format, "--output", "out.gz", STORED)
    assert gzip.decompress(Path("out.gz").read_bytes()) == plain
    piped = system.run("sh", "-c", 'cat "$0" | flowfs export --format "$1" --output - -',
                       STORED, format)
    assert piped.stdout == plain.decode()


def test_filters_apply(flowfs, export):
    trace = write_trace("t", [op(1, "open", ret=0), op(2, open_flow=1), op(3, rank=4)])
    assert [row["flow"] for row in rows(export("csv", "--rank=4", trace))] == ["3"]
    assert names(Timeline(export("perfetto", "--flow=3", trace)).requests) == ["write"]
    assert not Timeline(export("perfetto", "--op=write", trace)).links
    assert not Timeline(export("perfetto", "--rank=9", trace)).slices
    result = flowfs("export", "--format=fio", "--output=log", "--rank=9", trace, status=1)
    assert "nothing to replay" in result.stderr and not Path("log").exists()


@pytest.mark.parametrize("arguments", ["d/t d/t", "soft d/t", "hard d",
                                       "d/t - <d/t", "- d/t >>d/t"])
def test_an_input_is_never_overwritten(flowfs, arguments):
    os.mkdir("d")
    Path("d/t").write_bytes(STORED.read_bytes())
    os.symlink("d/t", "soft")
    os.link("d/t", "hard")
    result = system.run("sh", "-c", f"flowfs export --format csv --output {arguments}", status=1)
    assert "one of the inputs" in result.stderr
    assert Path("d/t").read_bytes() == STORED.read_bytes()


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_among_the_traces_can_be_made_again(flowfs, export, format):
    os.mkdir("d")
    expected = export(format, write_trace("d/t", TROUBLE))
    for _ in range(2):
        flowfs("export", "--format", format, "--output=d/out", "d")
        assert Path("d/out").read_bytes() == expected


@pytest.mark.parametrize("name", ["out", "out.gz"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_full_disk_is_reported_and_leaves_the_old_file(flowfs, sandbox, format, name):
    disk = sandbox.mkdir("disk")
    system.run("mount", "-t", "tmpfs", "-o", f"size={8 * KIB}", "tmpfs", disk)
    sandbox.defer(lambda: system.detach(disk))
    (disk / name).write_text("old")
    trace = write_trace("t", [op(flow, offset=flow**5) for flow in range(1, 3000)])
    result = flowfs("export", "--format", format, "--output", disk / name, trace, status=1)
    assert f"{disk / name}: No space left on device" in result.stderr
    assert os.listdir(disk) == [name] and (disk / name).read_text() == "old"


def test_an_export_onto_a_mount_leaves_only_its_file(flowfs, mount, store, export):
    """FUSE stands for the filesystems that may have no unnamed files."""
    flowfs("export", "--format=csv", "--output", mount() / "out", STORED)
    assert os.listdir(store) == ["out"] and (store / "out").read_bytes() == export("csv", STORED)


@pytest.mark.parametrize("arguments, status, message", [
    (["--output=out", STORED], 2, "needs --format"),
    (["--format=xml", "--output=out", STORED], 2, "csv, fio, anonymous or aliases"),
    (["--format=csv", STORED], 2, "needs --output"),
    (["--format=csv", "--output=no/out", STORED], 1, "no/out: No such file"),
    (["--format=csv", "--output=.", STORED], 1, "Is a directory"),
    (["--format=csv", "--output=out.zst", STORED], 1, ".gz"),
    (["--format=csv", "--output=out", STORED, ROOT / "meson.build"], 1, "meson.build")])
def test_refusals_name_the_cause_and_leave_nothing(flowfs, arguments, status, message):
    before = os.listdir()
    assert message in flowfs("export", *arguments, status=status).stderr
    assert os.listdir() == before
