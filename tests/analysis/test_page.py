"""`flowfs report --html`, as a browser shows it."""
import json
import os
import re
import shutil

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
    def show(records, *options, status=None, **settings):
        trace, page = tmp_path / "trace.jsonl", tmp_path / "page.html"
        ops = sum(record["type"] == "op" for record in records)
        header = {"type": "header", "format": "flowfs", "version": 1, "host": "n01", "pid": 9,
                  "ts_us": START_US, **settings}
        footer = {"type": "footer", "ts_us": START_US, "requests": ops, "ops": ops, "dropped": 0}
        footer.update({} if status is None else {"status": status})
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
    for selector, expected in [("#bandwidth .area.write", r"write 3\.9\d GiB/s"),
                               ("#requests .area.data", r"data 4,0\d\d/s"),
                               ("#heatmap .cell.read", r"rank 0,.* read"),
                               ("#latency .fill", r": 320 \(100%\)"),
                               ("#sizes .fill.read", r"up to 1 MiB.*read: 320"),
                               ("#offsets .fill.write", r"writes between (39|40) MiB")]:
        page.hover(selector)
        assert re.search(expected, page.texts("#tip:not([hidden])")[0]), selector
    page.hover("h1")
    assert page.texts("#tip:not([hidden])") == []
    assert page.problems == []


def test_what_the_shortcut_missed_leaves_no_all_clear(show):
    unseen = {"type": "unseen", "ts_us": START_US, "host": "n01", "pid": 100, "comm": "db",
              "reason": "mapping", "path": HOSTILE[1]}
    cut_off = op(999, 170, via="shortcut", ret=-4, error="EINTR", unfinished=True)
    page = show([*job(), unseen, cut_off], capture="shortcut")
    assert page.texts("#summary h2") == ["The trace lacks some of the job's I/O",
                                         "1 request never finished, short of a deadline"]
    first, second = page.texts("#summary li")
    assert HOSTILE[1] in first and "run without --shortcut" in first and "cut off" in second


def test_the_charts_follow_the_filter(show):
    page = show(job(), "--rank", "1,3", "--op", "read")
    assert [text for text in page.texts("#heatmap text") if "rank" in text] == ["rank 1", "rank 3"]
    assert sorted(page.texts("#offsets h3")) == ["/f.1", "/f.3"]
    assert page.texts("#heatmap .cell.write") == []


def view_ms(page):
    return page.evaluate("[view.from / 1000, view.to / 1000]")


def axis_ends(page):
    """The first and last label, in seconds, of each chart over time."""
    return page.evaluate("""[...document.querySelectorAll("#time svg")].map(chart =>
        [0, -1].map(i => parseFloat([...chart.querySelectorAll(".tick")].at(i).textContent)))""")


def test_dragging_over_one_chart_zooms_them_all(show):
    """Two bursts, 40 ms apart in a run of 100 s, are one step of the whole run's charts."""
    times = [*range(0, 100_001, 5000), *range(52_000, 52_020), *range(52_060, 52_080)]
    page = show([*(op(i + 1, ms, offset=i * MIB, span=900) for i, ms in enumerate(sorted(times))),
                 span(900, 0, "run", 100_001), mark(0, "first"), mark(50_000, "second")])

    def humps():
        return page.evaluate("document.querySelector('#bandwidth .area').getAttribute('d')"
                             ".split('M').length - 1")

    whole = view_ms(page)
    assert len(axis_ends(page)) == 5 and humps() == 22
    page.click("#bandwidth svg")
    assert view_ms(page) == whole

    left, width = page.evaluate("""{const {plot} = document.querySelector("#requests svg");
        [plot.left, plot.width].map(x => x / plot.root.getBoundingClientRect().width)}""")
    page.drag("#requests svg", left + 0.53 * width, left + 0.51 * width)
    zoomed = view_ms(page)
    assert zoomed == pytest.approx([51_000, 53_000], abs=150)
    assert all(50.8 <= first < last <= 53.2 for first, last in axis_ends(page))
    assert humps() == 2 and page.texts("#heatmap .phase") == ["second"]
    assert re.match(r"Showing 5[01]\.\d+ s to", page.texts("#zoom-state")[0])

    page.drag("#offsets svg", 0.5, 0.6)
    assert view_ms(page)[1] - view_ms(page)[0] < 400
    page.click("#zoom-back")
    page.settle("viewLength() > 400e3")
    assert view_ms(page) == pytest.approx(zoomed)
    for key, change in [("ArrowRight", [500, 500]), ("ArrowLeft", [0, 0]), ("+", [500, -500]),
                        ("-", [0, 0])]:
        page.press(key)
        assert [a - b for a, b in zip(view_ms(page), zoomed)] == pytest.approx(change, abs=50), key
    page.press("Escape")
    assert view_ms(page) == whole
    page.click("#phases tbody tr:last-child button")
    assert view_ms(page) == pytest.approx([50_000, 100_001], abs=1)
    page.click("#zoom-all")
    assert view_ms(page) == whole and page.problems == []


def test_metadata_after_an_idle_start(show):
    def call(flow, ms, name, pid, path, ret=0):
        return op(flow, ms, name, cat="meta", pid=pid, path=path, ret=ret)

    page = show([mark(0, "start"), call(1, 30_000, "stat", 7, "/"),
                 *({"type": "process", "ts_us": START_US + 60_000_000, "host": "n01", "pid": pid,
                    "comm": comm} for pid, comm in [(100, "cc1"), (101, "ld")]),
                 *(call(2 + i, 60_000 + i, "lookup", 100, f"/inc{i % 2}/a.h", -2)
                   for i in range(200)),
                 *(call(300 + i, 60_200 + i, "stat", 101, f"/obj/{i}") for i in range(100))])
    assert page.evaluate("[...document.querySelectorAll('#time section')].map(e => e.id)") == [
        "requests", "heatmap"]
    assert 59_900 < view_ms(page)[0] <= 60_000
    assert {"cc1 100", "ld 101"} < set(page.texts("#heatmap text"))
    assert page.texts("#commands td.text")[:2] == ["cc1", "ld"]
    assert "90%" in page.texts("#processes tbody tr:first-child td")
    assert page.texts("#failed-names td")[:2] == ["a.h", "200"]
    assert sorted(page.texts("#failed-directories td.path")) == ["/inc0", "/inc1"]
    assert "/obj" in page.texts("#directories td.path")
    page.click("#zoom-all")
    assert view_ms(page)[0] == 30_000


def copied(page, button):
    page.evaluate("""document.body.prepend(document.createElement("textarea"))""")
    page.click(button)
    page.click("textarea")
    page.call("Input.dispatchKeyEvent", type="keyDown", commands=["paste"])
    return page.evaluate("document.querySelector('textarea').value")


def test_a_hang_is_one_box_and_stands_on_every_time_axis(show):
    page = show([*job(), mark(40, "halfway"), timeout(999, 100, rank=2, path="/f.2"),
                 op(999, 100, rank=2, path="/f.2", ret=-110, error="ETIMEDOUT", dur_ns=20_000_000)],
                source="/scratch/run", fs_type="lustre", utc_offset_s=19800, time_zone="IST")
    assert page.texts("#summary .alert") == page.texts(".incident") and page.texts(".incident")
    for name, charts in [("bandwidth", 1), ("requests", 1), ("heatmap", 1), ("offsets", 4)]:
        assert len(page.texts(f"#{name} .event.bad")) == charts
        assert page.texts(f"#{name} .event.mark") == ["halfway"] * charts
        assert page.texts(f"#{name} .clock")[0].startswith("13:30:00.")
        page.hover(f"#{name} .event.bad path")
        assert re.search(r"timeout: write /f.2.*flow 999.*13:30:00\.1\d+ IST",
                         page.texts("#tip")[0])

    pasted = copied(page, ".incident .copy")
    assert re.match(r"The store hung.*\nWhen: 2027-01-15 13:30:00 IST", pasted)
    assert "/scratch/run (lustre)" in pasted and "write /scratch/run/f.2" in pasted
    page.click(".incident .visit")
    assert 80 < view_ms(page)[0] < 100

    page.resize(380, 800)
    try:
        page.evaluate("drawCharts()")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    finally:
        page.resize(1200, 900)


def test_a_cut_table_has_the_top_of_each_column(show):
    def quick(flow, path, name="read", **fields):
        return op(flow, flow, name, path=path, dur_ns=1000, io_ns=900, **fields)

    page = show([*(op(i, i, path=f"/slow{i}", size=9, ret=9) for i in range(1, 1101)),
                 quick(2000, "/large", "write", offset=MIB),
                 *(quick(2001 + i, "/often", size=1, ret=1) for i in range(50))])
    assert page.texts("#files .head .note") == ["1,000 of 1,102: the highest in each column"]
    for title, first in [("Written", "/large"), ("Requests", "/often"), ("Read again", "/often")]:
        page.click(f"#files th:nth-child({page.texts('#files th').index(title) + 1})")
        assert page.texts("#files tr:first-child td.path") == [first]


def test_tables_sort_by_value_not_by_text(show):
    sizes = {"/a": 900, "/b": 2 * MIB, "/c": 30 << 10}
    page = show([op(flow, flow, path=path, size=size, ret=size)
                 for flow, (path, size) in enumerate(sizes.items(), 1)])
    for column, order in [(3, "bca"), (3, "acb"), (1, "abc")]:
        page.click(f"#files th:nth-child({column})")
        assert page.texts("#files td.path") == [f"/{name}" for name in order]


def test_names_stay_text(show):
    records = [op(1, 0, path="/\ufffd", path_hex="2fff", offset=MIB)]
    for i, name in enumerate(HOSTILE, 1):
        records += [{"type": "process", "ts_us": START_US, "host": name, "pid": 100, "comm": name,
                     "job": name},
                    op(10 + i, i, path=name, host=name, offset=MIB), timeout(20 + i, i, path=name),
                    op(30 + i, i, "lookup", path=f"{name}/<b onload=1>", ret=-2), mark(i, name)]
    page = show(records, source=HOSTILE[1], time_zone=HOSTILE[1])
    page.hover("#heatmap .event.bad path")
    assert set(HOSTILE) < set(page.texts("#phases td.path"))
    assert "<b onload=1>" in page.texts("#failed-names td.path")
    assert HOSTILE[1] in page.texts(".incident dl")[0]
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
    rows = page.evaluate("data.heatmap.rows.map(row => [row.members, sum(row.written)])")
    assert 64 <= len(rows) <= 128
    assert [sum(column) for column in zip(*rows)] == [3000, 3000 * MIB]
    assert "3,000 requests timed out" in page.texts(".incident summary")
    assert len(page.texts("#heatmap .event.bad")) > 150


def test_a_late_window_keeps_the_times_of_the_trace(show):
    page = show([*job(), mark(5, "early"), mark(120, "late")], "--from", "100ms")
    assert page.texts("#heatmap .event") == ["late"] and page.texts("#heatmap .phase") == ["early"]
    ticks = [float(text[:-2]) for text in page.texts("#heatmap .tick")]
    assert 0.1 <= min(ticks) < max(ticks) <= 0.16


def test_an_empty_trace_says_so(show):
    page = show([])
    assert page.texts("#summary h2") == ["No requests"]
    assert page.texts("svg, table") == []


def test_a_stored_trace_in_light_and_dark(show):
    lines = (ROOT / "tests/data/trace-v1.jsonl").read_text().splitlines()
    page = show([json.loads(line) for line in lines])
    assert "The store hung" in page.texts(".incident h2")[0]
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


@pytest.fixture
def narrow(browser):
    browser.resize(640, 900)
    yield
    browser.resize(1200, 900)


def sort(page, table, title):
    column = page.texts(f"#{table} th").index(title) + 1
    page.evaluate(f"document.querySelector('#{table} th:nth-child({column}) button').click()")
    page.settle()


def is_in_view(page, selector):
    """Whether both ends of the element are on top, wherever its table has been scrolled to."""
    return page.evaluate(f"""{{
        const element = document.querySelector({json.dumps(selector)});
        scrollBy(0, element.getBoundingClientRect().top - innerHeight / 2);
        const box = element.getBoundingClientRect();
        [box.left + 2, box.right - 2].every(x =>
            element.contains(document.elementFromPoint(x, box.top + box.height / 2)))
    }}""")


def deep_files(number):
    return [op(i + 1, i, path=f"/{'directory/' * 20}Shard-{i}.tfrecord", rank=i, size=i + 1,
               ret=i + 1, offset=MIB) for i in range(number)]


def test_a_narrow_table_keeps_names_and_the_sorted_column_in_view(show, narrow):
    page = show(deep_files(60))
    assert page.evaluate("document.documentElement.scrollWidth") <= 640
    assert page.evaluate("document.querySelector('#slowest table').offsetWidth") > 640
    for table in "slowest", "files", "ops", "ranks", "phases":
        for title in page.texts(f"#{table} th"):
            sort(page, table, title)
            for left in 0, 9999:
                page.evaluate(f"document.querySelector('#{table} .scroll').scrollLeft = {left}")
                for cell in "td:first-child", "td.sorted", "th[aria-sort]":
                    assert is_in_view(page, f"#{table} {cell}"), (table, title, left, cell)
    for table in "slowest", "files", "offsets":
        assert is_in_view(page, f"#{table} .elided > :last-child")
        assert page.texts(f"#{table} .elided > :last-child")[0].startswith("/Shard-")
        assert page.evaluate(f"document.querySelector('#{table} .elided').offsetHeight") < 25


def test_files_are_filtered_by_name_and_sorting_returns_to_the_top(show):
    page = show(deep_files(60))
    page.evaluate("document.querySelector('#files .scroll').scrollTop = 500")
    sort(page, "files", "Written")
    assert page.evaluate("document.querySelector('#files .scroll').scrollTop") == 0

    whole = view_ms(page)
    page.click("#files input")
    page.press("+")
    page.call("Input.insertText", text="shard-5")
    assert page.texts("#files .elided > :last-child") == [
        f"/Shard-{i}.tfrecord" for i in [*range(59, 49, -1), 5]]
    assert page.texts("#files .matches")[0].startswith("11 of these 60") and view_ms(page) == whole
    sort(page, "files", "Written")
    assert len(page.texts("#files td.path")) == 11


def test_within_sorts_by_its_text(show):
    page = show([op(9, 9), *(op(i + 1, i, span=50 + i) for i in range(3)),
                 *(span(50 + i, i, name, 1, int_n=n)
                   for i, (name, n) in enumerate([("b", 10), ("a", 1), ("b", 9)]))])
    for order in ["a n=1", "b n=9", "b n=10", "–"], ["b n=10", "b n=9", "a n=1", "–"]:
        sort(page, "slowest", "Within")
        assert page.texts("#slowest td.sorted") == order


def hangs(number):
    return [record for i in range(number) for record in [
        timeout(2 * i + 1, 60_000 * i, path=f"/hung{i}"),
        op(2 * i + 1, 60_000 * i, path=f"/hung{i}", dur_ns=20 * 10**6, ret=-110, error="ETIMEDOUT"),
        op(2 * i + 1, 60_000 * i, path=f"/hung{i}", dur_ns=(100 - i) * 10**6, type="late"),
        op(2 * i + 2, 60_000 * i + 30_000)]]


def test_every_hang_has_its_own_box_and_button(show):
    page = show(hangs(40))
    assert len(page.texts(".incident")) == len(page.texts(".incident .copy")) == 40
    assert "/hung4," in copied(page, ".incident:nth-child(5) .copy")
    page.evaluate("document.querySelector('.lesser').parentNode.open = true")
    assert "/hung39," in copied(page, ".lesser .incident:last-child .copy")


def test_a_zoom_survives_reload_and_back(show, tmp_path):
    page = show(job())
    whole = view_ms(page)
    assert page.evaluate("document.getElementById('unzoomed').offsetHeight") == 0
    page.press("+")
    first = view_ms(page)
    page.press("+")
    page.press("ArrowRight")
    second = view_ms(page)
    page.reload()
    assert view_ms(page) == second != first
    assert "still the whole run's" in page.evaluate("document.body.innerText")

    address = page.evaluate("location.href")
    for step, expected in [("back", first), ("back", whole), ("forward", first)]:
        page.evaluate(f"history.{step}()")
        page.settle(f"view.from / 1000 === {expected[0]}")
        assert view_ms(page) == expected

    # Somebody else opens that address.
    page.open(shutil.copy(tmp_path / "page.html", tmp_path / "copy.html"))
    page.evaluate(f"location.hash = {json.dumps(address.partition('#')[2])}")
    page.reload()
    assert view_ms(page) == pytest.approx(second, abs=0.1)


def test_paper_has_the_folded_parts_and_charts_of_its_own_width(show, tmp_path):
    system.require("pdftotext")
    page = show([*hangs(12), *deep_files(1)])
    before = page.evaluate("document.querySelector('main').innerHTML")
    page.evaluate("""addEventListener("beforeprint", () => window.widths =
        [...document.querySelectorAll("svg")].map(chart => +chart.getAttribute("width")))""")
    (tmp_path / "page.pdf").write_bytes(page.pdf())
    text = system.run("pdftotext", "-raw", tmp_path / "page.pdf", "-").stdout
    assert all(text.count(f"write /hung{i},") >= 2 for i in range(12))
    assert "Shard-0.tfrecord" in text.replace("\n", "")
    assert 300 < min(page.evaluate("widths")) <= max(page.evaluate("widths")) < 700
    assert page.evaluate("document.querySelector('main').innerHTML") == before


def test_a_part_of_a_run_says_so_first_and_gives_no_all_clear(show):
    page = show([*job(), timeout(999, 100, rank=2, path="/f.2")], "--rank", "0")
    assert page.texts("#summary h2")[0] == "This is not the whole run"
    assert "--rank" in page.texts(".partial")[0] and page.texts(".alert.good") == []


def test_what_ran_and_how_it_ended(show):
    ran = {"command": ["ior", HOSTILE[1]], "label": HOSTILE[0]}
    page = show(job(), status=137, **ran)
    assert page.texts("#summary h2") == ["The job failed"] and page.evaluate("window.hit") is None
    assert all(text in page.texts("#command")[0] for text in [*HOSTILE[:2], "SIGKILL"])
    assert show(job(), status=0, **ran).texts("#summary h2") == ["Nothing stands out"]


def test_a_phase_has_the_rate_of_each_operation(show):
    def calls(name, first_ms, gap_ms):
        return [op(1 + first_ms + i, first_ms + i * gap_ms, name, cat="meta", path=f"/{i}", ret=0,
                   dur_ns=gap_ms * 10**6) for i in range(100)]

    page = show([mark(0, "all"), *calls("create", 1, 10), *calls("unlink", 1001, 2)])
    assert sorted(page.texts("#phases td div")) == ["create 100/s", "unlink 500/s"]
    assert sorted(page.texts("#phase-ops td:last-child")) == ["100/s", "500/s"]


def test_several_runs_have_a_table(show):
    first_ends = {"type": "footer", "ts_us": START_US + 200_000, "requests": 1, "ops": 1,
                  "status": 0}
    second = {"type": "header", "format": "flowfs", "version": 1, "host": "n01", "pid": 10,
              "ts_us": START_US + 9_000_000, "command": ["ior", "-e"], "label": "synced"}
    page = show([op(1, 1), first_ends, second, op(1, 9001)], status=3, command=["ior"])
    assert page.texts("#runs td:first-child") == ["ior", "synced"]
    assert page.texts("#runs .failed") == ["ended with status 3"]
    assert "1 of 2 runs failed" in page.texts("#summary h2")


def test_a_doubt_stands_beside_the_cost_of_flowfs(show):
    page = show(job(), "--op", "read")
    doubt = page.evaluate("report.overhead.doubt")
    assert doubt and doubt in page.texts(".tile.overhead")[0] and page.texts(".tile.bound") == []


def test_layers_datasets_and_a_stuck_collective(show):
    def call(flow, rank, name, **fields):
        return {"type": "span", "comp": "hdf5" if name[0] == "H" else "mpiio", "name": name,
                "flow": flow, "ts_us": START_US, "dur_ns": 10**6, "pid": 100 + rank,
                "tid": 100 + rank, "rank": rank, "text_file": HOSTILE[1], **fields}

    page = show([op(1, 0, span=2, rank=0),
                 call(2, 0, "H5Dwrite", text_dataset=HOSTILE[0], text_access="write",
                      int_bytes=MIB),
                 call(3, 1, "H5Dclose"),
                 call(4, 0, "MPI_File_sync", text_ranks="0-1", int_sequence=2, dur_ns=10**10,
                      open=True)])
    assert page.texts("#summary h2")[0] == (
        f"1 of 2 ranks entered MPI_File_sync on {HOSTILE[1]}; rank 1 did not.")
    assert sorted(page.texts("#layers td:first-child")) == ["HDF5", "MPI-IO"]
    assert page.texts("#datasets td:first-child") == [HOSTILE[0]]
    assert len(page.texts("#calls tbody tr")) == 3 and not page.texts("#spans")
