"""`flowfs report --html`, as a browser shows it."""
import json
import os
import re

import pytest

from harness import ROOT, system
from harness.browser import Browser

START_US = 1_800_000_000_000_000
MIB = 1 << 20
HOSTILE = ["/</script><script>window.hit=1</script>", "/<img src=x onerror=window.hit=1>",
           "/<!--<script>", "/\"'><svg onload=window.hit=1>&amp;"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    system.require("chromium")
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, build_binary, tmp_path):
    """Opens the page of a trace with these records. It must load alone, and without an error."""
    def show(records, *options):
        trace, page = tmp_path / "trace.jsonl", tmp_path / "page.html"
        ops = sum(record["type"] == "op" for record in records)
        header = {"type": "header", "format": "flowfs", "version": 1, "host": "n01", "pid": 9,
                  "ts_us": START_US}
        footer = {"type": "footer", "ts_us": START_US, "requests": ops, "ops": ops, "dropped": 0}
        trace.write_text("".join(json.dumps(line) + "\n" for line in [header, *records, footer]))
        system.run(build_binary, "report", "--html", page, *options, trace)
        assert page.stat().st_size < 5_000_000
        browser.open(page)
        assert browser.problems == []
        assert browser.requests == [page.resolve().as_uri()]
        assert not re.search("NaN|undefined|Infinity",
                             browser.evaluate("document.querySelector('main').innerHTML"))
        return browser

    return show


@pytest.fixture(scope="module")
def build_binary():
    """No mount is needed here, so these tests run without root too."""
    return ROOT / os.getenv("TEST_BUILD_DIR", "build") / "flowfs"


def op(flow, ms, name="write", **fields):
    return {"type": "op", "op": name, "cat": "data", "flow": flow, "ts_us": START_US + ms * 1000,
            "dur_ns": 900_000, "io_ns": 895_000, "host": "n01", "pid": 100, "path": "/f",
            "offset": 0, "size": MIB, "ret": MIB, **fields}


def timeout(flow, ms, **fields):
    return op(flow, ms, type="timeout", age_ns=20_000_000, action="fail", **fields)


def mark(ms, text):
    return {"type": "mark", "ts_us": START_US + ms * 1000, "host": "n01", "text": text}


def job():
    """Four ranks write 80 MiB each, one a millisecond, then read it back."""
    return [op(1 + 4 * ms + rank, ms, "write" if ms < 80 else "read", rank=rank, pid=100 + rank,
               path=f"/f.{rank}", offset=ms % 80 * MIB, open_flow=1000 + 2 * rank + ms // 80)
            for ms in range(160) for rank in range(4)]


def test_every_chart_is_drawn_and_answers_the_mouse(show):
    page = show(job())
    assert page.texts("#summary h2") == ["Nothing stands out"]
    assert page.texts(".tile.write b") == ["320 MiB"]
    assert re.search(r"Added by flowfs.*\d ms.*of the job's time, assuming 15",
                     page.texts(".tile.overhead")[0], re.S)
    for selector, expected in [("#bandwidth .area.write", r"(write|read) 3\.9\d GiB/s"),
                               ("#heatmap .cell.read", r"rank 0,.* read"),
                               ("#latency .fill", r": 320 \(100%\)"),
                               ("#sizes .fill.read", r"up to 1 MiB.*read: 320"),
                               ("#offsets .fill.write", r"writes between (39|40) MiB")]:
        page.hover(selector)
        assert re.search(expected, page.texts("#tip:not([hidden])")[0]), selector
    page.hover("h1")
    assert page.texts("#tip:not([hidden])") == []
    assert page.problems == []


def test_the_charts_follow_the_filter(show):
    page = show(job(), "--rank", "1,3", "--op", "read")
    assert [text for text in page.texts("#heatmap text") if "rank" in text] == ["rank 1", "rank 3"]
    assert sorted(page.texts("#offsets h3")) == ["/f.1", "/f.3"]
    assert page.texts("#heatmap .cell.write") == []


def test_a_timeout_leads_and_stands_on_every_time_axis(show):
    page = show([*job(), mark(40, "halfway"), timeout(999, 100, rank=2, path="/f.2")])
    assert page.texts("main > section:first-of-type h2")[0] == "1 request timed out"
    for name, charts in [("bandwidth", 1), ("heatmap", 1), ("offsets", 4)]:
        assert page.texts(f"#{name} .event.bad") == ["timeout"] * charts
        assert page.texts(f"#{name} .event.mark") == ["halfway"] * charts
        page.hover(f"#{name} .event.bad path")
        assert re.search("timeout: write /f.2.*flow 999", page.texts("#tip")[0])


def test_tables_sort_by_value_not_by_text(show):
    sizes = {"/a": 900, "/b": 2 * MIB, "/c": 30 << 10}
    page = show([op(flow, flow, path=path, size=size, ret=size)
                 for flow, (path, size) in enumerate(sizes.items(), 1)])
    for column, order in [(3, "bca"), (3, "acb"), (1, "abc")]:
        page.click(f"#files th:nth-child({column})")
        assert page.texts("#files td.path") == [f"/{name}" for name in order]


def test_names_stay_text(show):
    records = [op(1, 0, path="/\ufffd", path_hex="2fff")]
    for i, name in enumerate(HOSTILE, 1):
        records += [op(10 + i, i, path=name, host=name), timeout(20 + i, i, path=name),
                    mark(i, name)]
    page = show(records)
    page.hover("#heatmap .event.bad path")
    assert set(HOSTILE) < set(page.texts("#files td.path"))
    assert len(page.texts("#offsets h3")) == len(HOSTILE) + 1
    assert page.evaluate("window.hit") is None
    assert page.texts("img, [onload]") == [] and len(page.texts("script")) == 2


@pytest.mark.parametrize("by", ["rank", "pid"])
def test_thousands_of_callers_and_long_names_fit(show, by):
    records = []
    for i in range(3000):
        fields = {"path": f"/{'<' * 1500}{i}", by: i + 1}
        records += [op(2 * i + 1, i, **fields), timeout(2 * i + 2, i, **fields),
                    mark(i, "<" * 900)]
    page = show(records)
    rows = page.evaluate("data.heatmap.rows")
    assert 64 <= len(rows) <= 128
    assert sum(row["members"] for row in rows) == 3000
    assert sum(sum(row["written"]) for row in rows) == pytest.approx(3000 * MIB, rel=1e-5)
    assert page.texts("#summary h2")[0] == "3,000 requests timed out"
    assert len(page.texts("#heatmap .event.bad")) > 150


def test_a_late_window_keeps_the_times_of_the_trace(show):
    page = show([*job(), mark(5, "early"), mark(120, "late")], "--from", "100ms")
    assert page.texts("#heatmap .event") == ["late"]
    ticks = [float(text[:-2]) for text in page.texts("#heatmap text") if text.endswith(" s")]
    assert 0.1 <= min(ticks) < max(ticks) <= 0.16


def test_an_empty_trace_says_so(show):
    page = show([])
    assert page.texts("#summary h2") == ["No requests"]
    assert page.texts("svg, table") == []


def test_a_stored_trace_in_light_and_dark(show):
    lines = (ROOT / "tests/data/trace-v1.jsonl").read_text().splitlines()
    page = show([json.loads(line) for line in lines])
    assert "timed out" in page.texts("#summary h2")[0]
    for scheme, is_dark in [("dark", True), ("light", False)]:
        page.prefer(scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (max(map(int, re.findall(r"\d+", colour))) < 128) == is_dark


def test_a_blocked_thread_stands_out(show):
    blocked = {"type": "blocked", "ts_us": START_US + 5000, "age_ns": 20_000_000, "host": "n01",
               "pid": 100, "tid": 100, "syscall": "openat", "path": HOSTILE[0], "action": "fail"}
    text = show([*job(), blocked]).evaluate("document.getElementById('summary').textContent")
    assert "1 thread blocked in the kernel" in text and f"openat {HOSTILE[0]}" in text
    assert "No timeouts" not in text


def span(flow, ms, name, length_ms, **fields):
    return {"type": "span", "name": name, "comp": "io", "flow": flow, "ts_us": START_US + ms * 1000,
            "dur_ns": length_ms * 10**6, "host": "n01", "pid": 100, "tid": 100, **fields}


def test_spans_stand_on_the_time_axes(show):
    page = show([op(1, 10, span=51), op(2, 190, span=52),
                 span(51, 0, "epoch", 50, int_n=0), span(52, 50, "epoch", 150, int_n=1),
                 *(span(100 + i, i // 2, "f", 1, comp="function") for i in range(300)),
                 *(span(60 + i, 0, name, 1, text_file=name, open=True)
                   for i, name in enumerate(HOSTILE)),
                 timeout(52, 50, op="span", path=None) | {"name": "epoch"}])
    assert len(page.texts("#span-chart .bar.span")) == len(page.texts("#bandwidth .strip")) == 2
    assert page.texts("#span-chart .cell.function")
    page.hover("#bandwidth svg")
    assert "epoch n=1: 150 ms, pid 100" in page.texts("#tip div")
    assert page.texts("#slowest-spans td.path") == ["epoch n=1", "epoch n=0"]
    assert "epoch n=1" in page.texts("#slowest td.path")
    assert page.texts(".alert h2") == [
        "1 span timed out", "4 spans still open when the process or the trace ended",
        "Span timeout"]
    assert set(HOSTILE) < set(page.texts("#spans td.path")) and not page.evaluate("window.hit")


def test_spans_without_requests(show):
    page = show([span(1, 500, "connect", 100, int_port=80)])
    assert page.texts("#span-chart .inside") == ["port=80"]
