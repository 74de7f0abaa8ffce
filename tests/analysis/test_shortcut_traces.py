"""The readers, on traces as the shortcut writes them."""
import csv
import json

import pytest

from harness import KIB
from harness.plans import EPOCH_US, kinds, planned

REASONS = ["no_library", "mapping", "io_uring", "raw_calls", "of_a_later_release"]


@pytest.fixture
def plan(sandbox):
    def plan(calls, others=(), **header):
        path = planned(sandbox.name("trace.jsonl"), [dict(via="shortcut") | c for c in calls])
        first, *ops, last = map(json.loads, path.read_text().splitlines())
        first |= dict(capture="shortcut", settings_shortcut=True, mount="/d") | header
        last["timeouts"] = sum(record["type"] == "timeout" for record in others)
        others = [dict(host="n01", ts_us=EPOCH_US, pid=100) | record for record in others]
        path.write_text("".join(
            json.dumps({key: value for key, value in record.items() if value is not None}) + "\n"
            for record in [first, *others, *ops, last]))
        return path

    return plan


@pytest.fixture
def export(flowfs):
    return lambda format, trace: flowfs("export", "--format", format, "--output", "-", trace).stdout


def flat(result):
    return " ".join(result.stdout.split())


def failed(op, error, errno, **fields):
    return dict(op=op, ret=-errno, error=error, **fields)


CUT_OFF = failed("write", "EINTR", 4, unfinished=True, size=5)


@pytest.mark.parametrize("reason", REASONS)
def test_what_was_unseen_comes_first(flowfs, plan, report, reason):
    record = dict(type="unseen", reason=reason, comm="tool\033", path="/db")
    traces = [plan([dict(size=1)], [record], pid=pid) for pid in (1, 2)]
    result = report("--rank", 0, *traces)
    assert [each["reason"] for each in result["unseen"]] == [reason] * 2
    assert result["unseen_count"] == 2
    text = flat(flowfs("report", *traces))
    assert text.startswith("Unseen: ") and "No timeouts" not in text and "\033" not in text
    assert "pid 100, on /db, and 1 more case. To see them, run without --shortcut." in text
    text = flat(flowfs("check", *traces))
    assert "Unseen: " in text and "Whole" not in text


def test_nothing_unseen_is_an_empty_list(flowfs, plan, report):
    trace = plan([dict(size=1)])
    assert report(trace)["unseen"] == [] and flat(flowfs("report", trace)).startswith("No timeouts")


def test_exports_mark_what_was_unseen_or_cut_off(plan, export):
    trace = plan([CUT_OFF], [dict(type="unseen", reason="mapping", comm="db", path="/db")])
    rows = csv.DictReader(export("csv", trace).splitlines())
    assert [(row["type"], row["reason"], row["unfinished"]) for row in rows] == [
        ("unseen", "mapping", "0"), ("op", "", "1")]
    assert '"reason":"mapping"' in export("dftracer", trace)
    assert '"unfinished":true' in export("dftracer", trace)
    names = [event["name"] for event in json.loads(export("perfetto", trace))["traceEvents"]]
    assert "unseen: mapping" in names and not any(name.startswith("backing") for name in names)


def test_a_quick_call_that_is_cut_off_is_no_hang(flowfs, plan, report):
    trace = plan([dict(size=5, dur_ns=1000)] * 9 + [CUT_OFF])
    result = report(trace)
    assert [record["flow"] for record in result["unfinished"]] == [10]
    assert (result["errors"], result["incidents"], result["ops"]["write"]["errors"]) == ([], [], 0)
    assert "Never finished: 1 - write /f.0" in flat(flowfs("report", trace))
    assert "cut off by its thread's death" in flat(flowfs("report", "--flow", 10, trace))


@pytest.mark.parametrize("returns", [False, True])
def test_a_timeout_gives_up_on_no_call(flowfs, plan, report, returns):
    timeout = dict(type="timeout", op="write", flow=1, via="shortcut", action="abort",
                   age_ns=2 * 10**9, path="/f.0")
    trace = plan([(dict(size=5) if returns else CUT_OFF) | dict(dur_ns=3 * 10**9)], [timeout])
    result = report(trace)
    assert len(result["unfinished"]) == (not returns)
    assert result["timeouts"][0].get("late_ret") == (5 if returns else None)
    incident, = result["incidents"]
    assert incident["came_back"] == returns and incident["end_us"] == EPOCH_US + 3 * 10**6
    flowfs("check", trace)


def test_a_missing_name_is_a_failed_lookup_and_no_error(plan, report):
    missing = [failed(op, "ENOENT", 2, path="/none") for op in
               ("open", "stat", "access", "create", "opendir", "unlink", "readlink")]
    result = report(plan([*missing, failed("stat", "ENOTDIR", 20, path="/f/x"),
                          failed("mkdir", "EEXIST", 17, path="/d"),
                          failed("readlink", "EINVAL", 22, path="/d"),
                          failed("open", "EACCES", 13, path="/f")]))
    assert result["failed_lookups"]["count"] == 8
    assert [error["error"] for error in result["errors"]] == ["EACCES"]
    assert {file["path"] for file in result["files"]} == {"/d", "/f"}


def test_names_that_cross_the_edge(flowfs, plan, report, export):
    trace = plan([failed("stat", "ENOENT", 2, path="/in"),
                  dict(op="rename", path=None, new_path="/in"), dict(op="rename", path="/out")])
    result = report(trace)
    assert {file["path"] for file in result["files"]} == {"/in", "/out"}
    assert (result["failed_lookups"]["count"], result["failed_lookups"]["before_create"]) == (0, 1)
    assert "new_path /in" in flat(flowfs("report", "--flow", 2, trace))
    assert export("dftracer", trace).count('"fhash"') == 3
    flowfs("report", "--html", "page.html", trace)


def test_the_last_close_ends_a_story(flowfs, plan):
    trace = plan([dict(op="open", open_flow=None), dict(size=1, open_flow=1),
                  dict(op="close", open_flow=1), dict(op="close", open_flow=1), dict(size=1)])
    story, = json.loads(flowfs("report", "--json", "--flow", 2, trace).stdout)["flows"]
    assert (story["open"]["flow"], story["close"]["flow"]) == (1, 4)
    inherited, = json.loads(flowfs("report", "--json", "--flow", 5, trace).stdout)["flows"]
    assert not inherited.keys() & {"open", "close"}


def test_transfers_without_an_offset_follow_one_another(plan, report, export):
    result = report(plan([dict(size=100)] * 2000))
    writes = result["access"]["write"]
    assert (writes["transfers"], writes["sequential"], writes["misaligned"]) == (2000, 2000, 0)
    assert kinds(result) == ["small_io"]
    log = export("fio", plan([dict(size=KIB)] * 2 + [dict(op="read", size=10)] * 2))
    assert [line.partition(" ")[2] for line in log.splitlines()[3:7]] == [
        "write 0 1024", "write 1024 1024", "read 0 10", "read 10 10"]


def test_whole_paths_get_no_second_slash(plan, export):
    assert '"name":"/f.0"' in export("dftracer", plan([dict(size=1)], mount="/"))


def test_each_call_has_one_cost_and_no_trip(flowfs, plan, report):
    trace = plan([dict(op=op) for op in ("open", "read", "stat", "close", "releasedir")])
    result = report(trace)
    assert result["overhead_ns"] == result["overhead"]["own_ns"] == 5 * 200
    assert "trip" not in flowfs("report", "--all", trace).stdout
