"""`flowfs runs`: a row for each run in a tree of traces."""
import csv
import gzip
import io
import json
import os
import re
import resource
from pathlib import Path

import pytest

from harness import system
from harness.browser import Browser
from harness.plans import EPOCH_US

HOSTILE = ["=cmd|' /C calc'!A0", "a;@SUM(1)", '"+1', "</script><img src=x onerror=window.hit=1>",
           "\x1b[2J\n-1", "漢字" * 100]


def job(path, at=0, host="n01", size=1000, ranks=(0,), world=1, status=0, hang=None, fault={},
        **header):
    """One host's trace of a minute from AT. HANG is when its last write began, and for how long."""
    def us(seconds):
        return EPOCH_US + int((at + seconds) * 1e6)

    records = [dict(type="header", format="flowfs", version=1, pid=9000 + int(at), ts_us=us(0),
                    command=["ior"], source="/scratch", fs_type="lustre") | header]
    for rank in ranks:
        who = dict(pid=50 + rank, rank=rank, path=f"/f.{rank}", ts_us=us(0))
        records += [dict(who, type="process", comm="ior", world_size=world),
                    dict(who, type="op", op="mkdir", flow=10 * rank + 1, dur_ns=10**6, ret=0),
                    dict(who, type="op", op="write", flow=10 * rank + 2, dur_ns=10**6, ret=size)]
    if hang:
        call = dict(who, op="write", flow=10**6, ts_us=us(hang[0]), **fault)
        records += [dict(call, type="timeout", age_ns=10**9, action="fail"),
                    dict(call, type="op", dur_ns=10**9, ret=-110, error="ETIMEDOUT"),
                    dict(call, type="late", dur_ns=hang[1] * 10**9, ret=0)]
    if status is not None:
        records.append(dict(type="footer", ts_us=us(60), status=status))
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(dict(record, host=host)) + "\n" for record in records))
    return path


@pytest.fixture
def runs(flowfs):
    return lambda *args, **more: json.loads(flowfs("runs", "--json", *args, **more).stdout)


def column(table, key):
    return [row[key] for row in table["runs"]]


@pytest.mark.parametrize("further", [False, True], ids=["sums", "mount"])
def test_real_runs_have_their_reports_figures(flowfs, store, report, runs, further):
    way = [] if further else ["--shortcut", "--min-duration", "1s"]
    for label, status in ("b", 0), ("a", 3):
        os.makedirs(f"t/{label}/deeper")
        flowfs("run", *way, "--label", label, "--trace",
               f"t/{label}/deeper/t.jsonl.zst", store, "--", "sh", "-c",
               f'dd if=/dev/zero of="$0"/f bs=64 count=2000; exit {status}', store, status=status)
    table = runs("t")
    assert column(table, "label") == ["b", "a"] and column(table, "status") == [0, 3]
    for row in table["runs"]:
        own = report(*row["files"])
        assert own["runs"][0].items() <= row.items() and row["bytes_written"] == 128000
        assert row["finding"] == "".join(finding["text"] for finding in own["findings"][:1])
        assert row["meta_requests"] == own["requests"] - 2000 > 0
        assert row["meta_per_s"] > 0 and row["doubt"] == ""


def test_hosts_are_joined_across_directories(report, runs):
    for at in 0, 100:
        job(f"t/a/{at}.jsonl", at, "a", 10 + at, (0, 1), 4)
        job(f"t/b/{at}.jsonl", at + 1, "b", 10 + at, (2, 3), 4, status=at)
    table = runs("t", "t/a", "t/b/0.jsonl")
    assert [(row["hosts"], row["ranks"], row["bytes_written"], row["status"], row["meta_per_s"])
            for row in table["runs"]] == [(2, 4, 40, 0, 2000), (2, 4, 440, 100, 2000)]
    assert sorted(table["runs"][1]["files"]) == ["t/a/100.jsonl", "t/b/100.jsonl"]
    for row, own in zip(table["runs"], report("t/a", "t/b")["runs"]):
        assert own.items() <= row.items()

    joined = "".join(path.read_text() for path in Path("t/a").iterdir())
    piped = runs("-", "t/b", input=joined)
    assert column(piped, "bytes_written") == [40, 440]
    assert piped["runs"][1]["files"] == ["standard input", "t/b/100.jsonl"]


def test_a_busy_machine_with_few_descriptors(runs):
    for number in range(300):
        job(f"t/{number}.jsonl", 1, f"n{number}", job=str(number), step="0")
    job("t/first.jsonl", 0, "a", ranks=(0,), world=2, job="wide", step="0")
    job("t/last.jsonl", 2, "b", ranks=(1,), world=2, job="wide", step="0")
    table = runs("t", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16)))
    assert column(table, "hosts") == [2] + [1] * 300


def test_a_killed_run_does_not_take_in_a_later_one(runs):
    job("t/killed.jsonl", 0, "a", ranks=(), status=None)
    job("t/later.jsonl", 86400, "b", ranks=())
    table = runs("t")
    assert column(table, "status") == [None, 0] and "no footer" in table["runs"][0]["doubt"]


def test_the_latest_sums_of_a_running_job_count_once(runs):
    header = json.loads(job("t/a.jsonl", status=None, sums=True).read_text().split("\n")[0])
    sum_ = dict(type="sum", op="write", ts_us=EPOCH_US + 10**6, length_ns=10**9, host="n01", pid=50,
                rank=0, path="/f.0", count=5, errors=0, bytes=500, dur_ns=10**6)
    Path("t/a.jsonl.latest").write_text(
        f"{json.dumps(dict(header, continues='a.jsonl'))}\n{json.dumps(sum_)}\n")
    for names in ["t"], ["t/a.jsonl", "t/a.jsonl.latest"]:
        [row] = runs(*names)["runs"]
        assert (row["bytes_written"], row["files"]) == (1500, ["t/a.jsonl"])


def test_a_bad_file_costs_only_its_own_row(flowfs, sandbox, runs):
    whole = job("t/good.jsonl", label="good").read_text()
    torn = job("t/torn.jsonl", 100, label="torn")
    torn.write_text(torn.read_text()[:-20])
    job("t/newer", 200, version=2)
    bad = {"empty.jsonl": b"", "foreign.jsonl": b'{"a": 1}\n',
           "cut.jsonl.gz": gzip.compress(whole.encode())[:30],
           "long.jsonl": job("t/long.jsonl", 300).read_bytes() + b"x" * (2 << 20)}
    for name, content in {**bad, "slurm-1.out": b"hello\n", "nothing": b""}.items():
        Path("t", name).write_bytes(content)
    job("t/.snapshot/old.jsonl", 400)
    job("t/closed/a.jsonl", 500).parent.chmod(0)
    job("outside/a.jsonl", 600)
    os.mkfifo("t/fifo.jsonl")
    for name, target in dict(loop=".", knot="knot", same="good.jsonl", away="../outside").items():
        os.symlink(target, f"t/{name}")
    os.symlink("nowhere", "t/dangling.jsonl")

    system.require("setpriv")
    result = flowfs.through(*system.AS_NOBODY)("runs", "--json", "t")
    table = json.loads(result.stdout)
    assert column(table, "label") == ["good", "torn"] and column(table, "requests") == [2, 2]
    assert [bool(doubt) for doubt in column(table, "doubt")] == [False, True]
    reasons = {item["file"][2:]: item["reason"] for item in table["skipped"]}
    expected = {"empty.jsonl": "is empty", "foreign.jsonl": "not a flowfs trace", "newer": "newer",
                "cut.jsonl.gz": "cut off", "long.jsonl": "longer than", "closed": "denied",
                "away": "a link to a directory", "dangling.jsonl": "No such file"}
    assert reasons.keys() == expected.keys()
    assert all(expected[name] in why and why in result.stderr for name, why in reasons.items())


def test_what_is_refused(flowfs, sandbox):
    trace = job("t/deep/a.jsonl")
    before = trace.read_text()
    assert "no flowfs trace" in flowfs("runs", sandbox.mkdir("none"), status=1).stderr
    result = flowfs("runs", "t", "typo", status=1)
    assert "ior" in result.stdout and "cannot open typo" in result.stderr
    assert "meta_per_s" in flowfs("runs", "--sort", "speed", "t", status=2).stderr
    assert "not both" in flowfs("runs", "--json", "--csv", "t", status=2).stderr
    assert "one of the inputs" in flowfs("runs", "--html", trace, "t", status=1).stderr
    assert trace.read_text() == before


def test_sorting(runs):
    for at, label, size in (0, "t10", 2), (100, "", 3), (200, "t9", 1):
        job(f"t/{size}.jsonl", at, size=size, label=label, status=None if size == 2 else size)
    for key, sizes in dict(started=[2, 3, 1], end_us=[2, 3, 1], label=[1, 2, 3], bytes=[3, 2, 1],
                           write_bytes_per_s=[3, 2, 1], status=[3, 1, 2]).items():
        assert column(runs("--sort", key, "t"), "bytes_written") == sizes, key


def test_text_stays_text_in_a_terminal_and_a_spreadsheet(flowfs, runs):
    for at, text in enumerate(HOSTILE):
        job(f"t/{at}.jsonl", at, label=text, command=[text], job=f"={at}", size=1 << 50,
            hang=(10, 20), source="/" + text)
    job("t/again.jsonl", 9, hang=(10, 20), source="/" + HOSTILE[4])
    text = flowfs("runs", "t", env=os.environ | {"TZ": "CET-1"}).stdout
    assert all(len(line) + len(re.findall("[漢字]", line)) <= 80 and line.isprintable()
               for line in text.split("\n"))
    assert text.split("\n")[1].split()[:6] == ["2026-12-25", "09:00:00", "0", "1", "1", "PiB"]
    assert "held 2 runs" in " ".join(text.split())

    sheet = flowfs("runs", "--csv", "t").stdout
    for mark in ",;":
        assert not [cell for line in csv.reader(io.StringIO(sheet), delimiter=mark) for cell in line
                    if re.match(r'[ "]*[-=+@]', cell)]
    rows = list(csv.DictReader(io.StringIO(sheet)))
    assert rows[0]["label"] == "'" + HOSTILE[0]
    for row, own in zip(rows, runs("t")["runs"], strict=True):
        assert all(float(cell) == own[key] for key, cell in row.items()
                   if not isinstance(own[key], str))


SCRATCH = dict(fs_points=["/scratch"], fs_point_types=["lustre"])
MEETINGS = {  # how the second job differs, what both have, and whether they met one event
    "another-host": (dict(), dict(), True),
    "inner-directory": (dict(source="/scratch/ann"), dict(), True),
    "one-filesystem": (dict(source="/scratch/bob"), dict(source="/scratch/ann", **SCRATCH), True),
    "one-local-disk": (dict(host="a"), dict(fs_type="xfs"), True),
    "two-local-disks": (dict(), dict(fs_type="xfs"), False),
    "another-store": (dict(source="/scratch2"), dict(), False),
    "another-type": (dict(source="/scratch/home", fs_type="nfs4"), dict(), False),
    "another-time": (dict(hang=(35, 20)), dict(), False),
    "rehearsed": (dict(fault=dict(injected=True)), dict(), False),
}


@pytest.mark.parametrize("name", MEETINGS)
def test_a_hang_that_jobs_share_is_one_event(runs, name):
    second, both, is_one = MEETINGS[name]
    job("t/0.jsonl", 0, size=3, job="6", **both)
    job("t/1.jsonl", 1, "a", size=1, job="7", hang=(10, 20), **both)
    job("t/2.jsonl", 2, **dict(host="b", size=2, job="8", hang=(15, 20)) | both | second)
    table = runs("--sort", "bytes", "t")
    assert column(table, "incident_count") == [0, 1, 1]
    assert [(event["store"], event["jobs"], event["runs"], event["start_us"] - EPOCH_US,
             event["end_us"] - EPOCH_US, event["came_back"]) for event in table["events"]] == [
        ("/scratch", ["7", "8"], [2, 1], 11_000_000, 37_000_000, True)] * is_one


def test_two_jobs_on_a_frozen_store(flowfs, freezable, runs):
    with freezable.hung():
        jobs = [flowfs.through("env", f"SLURM_JOB_ID={name}").start(
            freezable.path, ["mkdir", freezable.path / name], "--timeout", "1s", "--namespace",
            "private") for name in "78"]
        traces = [one.finish(124).trace_path for one in jobs]
    table = runs(*traces)
    [event] = table["events"]
    assert column(table, "finding_kind") == ["stall"] * 2 and sorted(event["jobs"]) == ["7", "8"]
    assert (event["store"], event["came_back"]) == (str(freezable.path.parent), False)


def test_the_page(flowfs, sandbox, tmp_path):
    system.require("chromium")
    for at, text in enumerate(HOSTILE):
        job(f"t/{at}.jsonl", at, label=text, job=str(at), size=1024 << at, status=int(at == 5),
            hang=(10, 20) if at < 2 else None, source=HOSTILE[3])
    Path("t/<b>.jsonl").touch()
    assert flowfs("runs", "--html", "t/runs.html", "t").stdout == ""
    browser = Browser(tmp_path)
    sandbox.defer(browser.close)
    browser.open(Path("t/runs.html"))
    assert browser.requests == [Path("t/runs.html").resolve().as_uri()]
    assert browser.texts("#runs tbody td:first-child")[:4] == HOSTILE[:4]
    assert browser.texts("#charts h2") == ["Write bandwidth", "Metadata rate", "Bytes moved",
                                           "Length"]
    assert "t/<b>.jsonl is empty" in browser.texts(".skipped li")[0]
    assert not re.search("NaN|undefined", browser.evaluate("document.body.children[1].innerHTML"))
    browser.hover("#bytes svg")
    assert {HOSTILE[2], "Bytes moved: 4 KiB"} <= set(browser.texts("#tip div"))
    browser.click("#summary button")
    assert browser.texts("#state") == ["2 of 6 runs"]
    assert browser.texts("#runs tbody td:first-child") == HOSTILE[:2]
    assert browser.problems == [] and not browser.evaluate("window.hit")
