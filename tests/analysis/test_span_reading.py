"""What the commands that read traces make of spans and of the kernel's side."""
import csv
import io
import json
import random
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from harness import MIB, system
from harness.library import Library
from harness.timeline import Timeline

START = 1_800_000_000_000_000
MS = 10**6


def record(type, at_ns, dur_ns=None, pid=7, **fields):
    fields = {"type": type, "ts_us": START + at_ns // 1000, "dur_ns": dur_ns, "pid": pid,
              "tid": pid, **fields}
    return {key: value for key, value in fields.items() if value is not None}


def op(flow, at_ns, dur_ns, **fields):
    return record("op", at_ns, dur_ns, **{"op": "write", "flow": flow, "io_ns": dur_ns,
                                          "path": "/f", "offset": 0, "size": 100, "ret": 100,
                                          **fields})


def span(flow, name, at_ns, dur_ns, **fields):
    return record("span", at_ns, dur_ns, name=name, flow=flow, **{"comp": "io", **fields})


def overdue(flow, name, type="timeout", **fields):
    return record(type, 0, op="span", cat="app", name=name, flow=flow, age_ns=MS, action="fail",
                  **fields)


def write(records, name="t", host="n01", **header):
    types = Counter(each["type"] for each in records)
    lines = [{"type": "header", "format": "flowfs", "version": 1, "pid": 9, "ts_us": START,
              "host": host, "mount": "/scratch", **header}, *records,
             {"type": "footer", "ts_us": START + 10**7, "requests": types["op"], "ops": types["op"],
              "timeouts": types["timeout"]}]
    Path(name).write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    return name


@pytest.fixture
def export(flowfs):
    return lambda format, *args: flowfs("export", "--format", format, "--output", "-", *args).stdout


def by_name(report):
    return {each["name"]: each for each in report["spans"]}


def flat(text):
    return " ".join(text.split())


def random_program(rng):
    """Each record, in the order of their ends, with the names of the spans around it."""
    records = []
    flows = iter(range(1, 10**6))

    def run(now, pid, outer, names):
        for _ in range(rng.randint(0, 4) if names else 12):
            now += rng.choice([30, 300, 3000])
            flow, start = next(flows), now
            if len(names) < 5 and rng.random() < 0.6:
                name = rng.choice("abcd")
                now = run(now, pid, flow, [*names, name]) + rng.choice([30, 2000])
                made = span(flow, name, start, now - start, pid=pid, span=outer)
            else:
                now += rng.choice([200, 5000, 50_000])
                made = op(flow, start, now - start, pid=pid, span=outer, ret=rng.randint(0, 100))
            records.append((made, names))
        return now

    for pid in 7, 8:
        run(0, pid, None, [])
    return records


@pytest.mark.parametrize("seed", range(4))
def test_sums_filters_and_nesting_hold_in_any_order_of_lines(report, export, seed):
    rng = random.Random(seed)
    program = random_program(rng)
    expected = defaultdict(Counter)
    for each, names in program:
        if each["type"] == "span":
            expected[each["name"]].update(
                count=1, dur_ns=0 if each["name"] in names else each["dur_ns"])
        for name in set(names) if each["type"] == "op" else ():
            expected[name].update(requests=1, bytes=each["ret"], request_ns=each["dur_ns"])
    records = [each for each, _ in program]
    if seed:
        rng.shuffle(records)
    traces = [write(records), write(records, "u", host="n02")]

    found = by_name(report(*traces))
    assert {name: {key: found[name][key] / 2 for key in expected[name]}
            for name in found} == expected
    assert [each["dur_ns"] for each in found["a"]["slowest"]] == sorted(
        [each["dur_ns"] for each in records * 2 if each.get("name") == "a"], reverse=True)[:5]
    around = {each["flow"]: names for each, names in program}
    for each in report(*traces)["slowest"]:
        assert [outer["name"] for outer in each.get("within", [])][::-1] == around[each["flow"]]
    within = report("--span", "b", *traces)
    assert within["requests"] == 2 * expected["b"]["requests"]
    assert by_name(within)["b"]["request_ns"] == found["b"]["request_ns"]

    timeline = Timeline(export("perfetto", "t").encode())
    drawn = [each for each in timeline.slices if each["cat"] in ("span", "data")]
    assert len(drawn) == len(records) and len({each["tid"] for each in drawn}) == 2
    for each in drawn:
        assert bool(each["outer"]) == ("span" in each["args"])
        assert 0 <= each["ts"] - (each["args"]["ts_us"] - START) < 1.1


def test_a_long_trace_needs_no_more_memory(flowfs, report):
    def peak_kib(count):
        inner = json.dumps(span(0, "inner", 0, 10, span=1), separators=(",", ":"))
        lines = (inner.replace('"flow":0', f'"flow":{flow}') + "\n" for flow in range(2, count + 2))
        write([op(10**7, 0, MS, span=2)], "long")
        with open("long", "a") as trace:
            trace.writelines(lines)
            trace.write(json.dumps(span(1, "outer", 0, 4 * MS)) + "\n")
        code = ("import resource, subprocess; subprocess.run(sys.argv[1:], stdout=open('out', 'w'))"
                "; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)")
        peak = int(system.run("env", "ASAN_OPTIONS=quarantine_size_mb=0", *system.python(
            code, "flowfs", "report", "--json", "--span", "outer", "long")).stdout)
        found = by_name(json.loads(Path("out").read_text()))
        assert (found["inner"]["count"], found["outer"]["requests"]) == (count, 1)
        return peak

    assert peak_kib(450_000) < peak_kib(150_000) * 1.25


def test_damaged_trees_are_read_to_their_end(flowfs, report, export):
    deep = [span(flow, "deep", 0, 10**9 - flow, span=flow - 1) for flow in range(20_010, 10, -1)]
    write([span(1, "a", 0, 99, span=2), span(2, "a", 0, 99, span=1), span(3, "b", 0, 9, span=3),
           span(3, "b", 0, 9), span(None, None, 0, 2**53, comp=None), op(4, 0, 5, span=1),
           op(5, 0, 5, span=20_010), record("thread", 0, 5), record("link", 0), record("fault", 0),
           record("counter", 0), record("functions", 0, names=[1]), *deep])
    assert by_name(report("t"))["deep"]["requests"] == 1
    assert report("--span", "deep", "t")["requests"] == 1
    assert len(Timeline(export("perfetto", "t").encode()).requests) == 2
    assert len(report("--flow", 4, "t")["flows"][0]["spans"]) >= 2
    assert "Functions" not in flowfs("check", "t").stdout


FAMILY = [
    op(1, MS, MS, span=12, pid=8), span(12, "save", MS, 2 * MS, span=11, pid=8, int_step=7),
    op(2, 4 * MS, 2 * MS, span=11), op(3, 6 * MS, MS, span=11, op="release", ret=0),
    span(11, "job\x1b[2J", 0, 10 * MS, span=99, text_file="=a"),
    op(4, 11 * MS, MS, span=13, pid=8),
    span(13, "save", 11 * MS, 3 * MS, span=11, pid=8, int_step=8),
    op(5, 20 * MS, MS),
]


def test_spans_of_several_processes(flowfs, report):
    found = by_name(report(write(FAMILY)))
    assert (found["job\x1b[2J"]["requests"], found["job\x1b[2J"]["io_share"]) == (4, 0.4)
    slowest = found["save"]["slowest"][0]
    assert (slowest["int_step"], slowest["pid"], slowest["within"][0]["text_file"]) == (8, 8, "=a")
    text = flowfs("report", "t").stdout
    assert "\x1b" not in text and max(map(len, text.splitlines())) <= 80
    assert "3 ms, 33% in requests, at 11 ms: 'save' step=8 in 'job\\x1b[2J' file==a" in flat(text)
    assert "write /f in 'save' step=7 in 'job" in flat(text)

    assert report("--span", "job\x1b[2J", "t")["requests"] == 4
    assert report("--span", "s*", "--to", "5ms", "t")["requests"] == 1
    (cut,) = report("--from", "4ms", "--to", "8ms", "t")["spans"]
    assert (cut["dur_ns"], cut["io_share"]) == (4 * MS, 0.5)
    assert "no span of that name" in flowfs("report", "--span", "x", "t", status=1).stderr
    assert json.loads(flowfs("diff", "--json", "--span", "save", "t", "t").stdout)[
        "after"]["requests"] == 2

    for flow, step in (1, 7), (4, 8):
        assert [each["flow"] for each in report("--flow", flow, "t")["flows"][0]["spans"]] == [
            5 + step, 11]
    assert "within 'save' step=7, took 2 ms, flow 12 request write" in flat(
        flowfs("report", "--flow", 1, "t").stdout)


def test_spans_in_the_other_exports(export):
    write([*FAMILY, record("thread", 0, MS, state="running"), overdue(12, "save"),
           record("counter", 0, name="c", value=1, unit="%")])
    rows = list(csv.DictReader(io.StringIO(export("csv", "t"))))
    assert list(rows[0])[38:42] == ["span", "mapped", "unfinished", "reason"]
    assert len(rows) == len(FAMILY) + 1
    keys = "type", "name", "span", "dur_ns", "ret"
    assert [[row[key] for key in keys] for row in rows[:2]] == [
        ["op", "", "12", str(MS), "100"], ["span", "save", "11", str(2 * MS), ""]]
    events = [json.loads(line) for line in export("dftracer", "t").splitlines()[1:-1]]
    save = next(event for event in events if event["name"] == "save")
    assert (save["ph"], save["cat"], save["ts"], save["dur"]) == ("X", "app", START + 1000, 2000)
    assert (save["args"]["comp"], save["args"]["int_step"]) == ("io", 7)
    assert [event["args"]["name"] for event in events if event["cat"] == "flowfs"] == ["save"]
    assert export("fio", "--span", "save", "t") == export("fio", "--flow", "1,4", "t")


def test_a_span_that_times_out_is_not_the_stores_fault(flowfs, report, export):
    write([overdue(1, "connect", "slow"), overdue(1, "connect", span=3, rank=2),
           span(2, "quick", 0, 5 * MS), overdue(2, "quick"),
           span(1, "connect", 0, 9 * MS, span=3, open=True), span(3, "main", 0, 9 * MS, open=True)])
    found = report("t")
    assert [(each["name"], each.get("late_dur_ns")) for each in found["timeouts"]] == [
        ("connect", None), ("quick", 5 * MS)]
    assert [each["kind"] for each in found["findings"]] == ["span_timeout"]
    assert not found["unfinished"]
    assert [(each["name"], each["innermost"]) for each in found["open_spans"]] == [
        ("connect", True), ("main", False)]
    text = flat(flowfs("report", "t").stdout)
    assert "span 'connect' in 'main', rank 2, pid 7" in text
    assert "timed out after 1 ms; it never ended" in text
    assert "'connect' in 'main', pid 7, host n01, flow 1: open for 9 ms" in text
    assert "within 'main', still open after 9 ms" in flat(flowfs("report", "--flow", 1, "t").stdout)
    assert flowfs("check", "t").stdout.startswith("Whole")
    timeline = Timeline(export("perfetto", "t").encode())
    assert [each["name"] for each in timeline.select("i")] == [
        "slow: connect", "timeout: connect", "timeout: quick"]
    assert [each["name"] for each in timeline.slices] == [
        "quick", "connect (unfinished)", "main (unfinished)"]


def test_a_slow_rank_waited_for_the_store_or_for_a_cpu(flowfs, report):
    records = []
    for rank, (store_ms, runnable_ms) in enumerate([(1, 0)] * 3 + [(200, 0), (1, 200)]):
        now, who = 0, {"pid": 100 + rank, "rank": rank}
        for _ in range(10):
            records.append(op(len(records) + 1, now, store_ms * MS, size=MIB, ret=MIB, **who))
            for state, ms in ("waiting", store_ms), ("runnable", runnable_ms), ("running", 20):
                records.append(record("thread", now, ms * MS, state=state, sampled=True, **who))
                now += ms * MS
    found = report(write(records))
    assert [rank["waited_for"] for rank in found["ranks"]] == ["neither"] * 3 + ["store", "cpu"]
    assert found["ranks"][4]["runnable_ns"] == found["ranks"][3]["store_ns"] == 2000 * MS
    assert sorted((each["rank"], each["waited_for"]) for each in found["findings"]) == [
        (3, "store"), (4, "cpu")]
    assert "rank 4 on n01 200 ms 10 ms 2 s 10 ms a CPU" in flat(flowfs("report", "t").stdout)


def test_check_takes_coverage_from_function_spans(flowfs):
    write([record("functions", 0, object="/bin/ior",
                  names=["POSIX_Sync", "POSIX_Open", "POSIX_Xfer", "MPIIO_Xfer"]),
           op(1, 0, 10, span=11), op(2, 0, 10, op="open", ret=0),
           span(11, "POSIX_Xfer", 0, 20, comp="function", span=12), span(14, "own", 0, 1),
           span(12, "WriteOrRead", 0, 30, comp="function"),
           span(13, "POSIX_Sync", 0, 20, comp="function")])
    verdict = json.loads(flowfs("check", "--json", "t").stdout)
    assert [(row["function"], row["calls"], row["requests"]) for row in verdict["functions"]] == [
        ("MPIIO_Xfer", 0, 0), ("POSIX_Open", 0, 0), ("POSIX_Sync", 1, 0), ("POSIX_Xfer", 1, 1),
        ("WriteOrRead", 1, 1)]
    assert [row["function"] for row in verdict["ior_posix"] if row["exercised"]] == [
        "POSIX_Xfer", "POSIX_Sync"]
    text = flowfs("check", "t").stdout
    assert "never called: MPIIO_Xfer, POSIX_Open\n" in text and "guessed from fsync" in text


def test_perfetto_ties_links_and_faults(export):
    def link(phase, at_ns, **fields):
        return record("link", at_ns, name="prefetch", id=1, phase=phase, **fields)

    def read(flow, at_ns, **fields):
        return op(flow, at_ns, 1000, **{"op": "read", "offset": 0, "size": 8192, **fields})

    timeline = Timeline(export("perfetto", write([
        span(12, "serve", 0, 8000, pid=8), link("end", 5000, pid=8, span=12),
        link("begin", 5000, span=11), link("begin", 9000),
        link("step", 10_000, pid=8), span(11, "ask", 5000, 2000),
        record("fault", 20_000, 9000, count=1, major=1, path="/f", offset=4096),
        read(1, 20_000), read(2, 25_000, offset=8192), read(3, 22_000, path="/g"), read(4, 40_000),
        record("fault", 39_000, 5000, count=9, major=0, sampled=True),
        record("fault", 21_000, 5000, count=9, major=1, sampled=True, pid=8),
        read(5, 21_000, pid=8), record("counter", 0, name="sda.busy", value=1.5, unit="%"),
        *(record("thread", 700 * i, 700, state="running") for i in range(500)),
    ])).encode())
    assert [(a["name"], b["name"]) for a, b in timeline.ties["link"]] == [
        ("ask", "end: prefetch"), ("begin: prefetch", "step: prefetch")]
    assert [(a["name"], b["args"]["flow"]) for a, b in timeline.ties["fault"]] == [
        ("major fault", 1), ("major fault", 2), ("major faults (sampled)", 5)]
    assert [float(each["args"]["%"]) for each in timeline.select("C", "sda.busy")] == [1.5]
    assert [each["args"]["name"] for each in timeline.select("M", "thread_name")
            if "state" in each["args"]["name"]] == ["thread 7, state"]


LOADER = """import flowfs, multiprocessing
def work(worker, epoch):
    with flowfs.span("load", worker=worker):
        flowfs.link_end("start", 10 * epoch + worker)
        with open(f"{sys.argv[1]}/shard-{epoch}-{worker}", "rb") as shard:
            shard.read()
for epoch in range(2):
    with flowfs.span("epoch", n=epoch):
        workers = [multiprocessing.get_context("fork").Process(target=work, args=(worker, epoch))
                   for worker in range(2)]
        for number, worker in enumerate(workers):
            flowfs.link_begin("start", 10 * epoch + number)
            worker.start()
        for worker in workers:
            worker.join()
"""


def test_a_real_loader_shows_which_epoch_and_worker_waited(flowfs, store, report, export):
    for shard in "0-0", "0-1", "1-0", "1-1":
        (store / f"shard-{shard}").write_bytes(bytes(1000))
    command = ["env", f"PYTHONPATH={Library(flowfs).module}", *system.python(LOADER, store)]
    run = flowfs.run(store, command, "--inject", "op=open,path=/shard-1-0,delay=1s")
    found = by_name(report(run.trace_path))
    waited = found["load"]["most_waiting"][0]
    assert (waited["int_worker"], waited["within"][0]["int_n"]) == (0, 1)
    assert 10**9 <= waited["request_ns"] <= waited["dur_ns"]
    assert waited["io_share"] == pytest.approx(waited["request_ns"] / waited["dur_ns"], abs=1e-3)
    assert (found["load"]["count"], found["epoch"]["bytes_read"]) == (4, 4000)
    assert report("--span", "epoch", run.trace_path)["bytes_read"] == 4000

    timeline = Timeline(export("perfetto", run.trace_path).encode())
    assert {each["outer"]["name"] for each in timeline.requests
            if each["args"]["op"] in ("open", "read")} == {"load"}
    assert [(a["name"], a["outer"]["name"], b["name"]) for a, b in timeline.ties["link"]] == [
        ("begin: start", "epoch", "load")] * 4


MAPPER = """import flowfs, mmap, time
time.sleep(0.2)
with flowfs.span("touch"), open(sys.argv[1], "rb") as file:
    mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)[5]
"""


def test_the_kernels_side_of_a_real_run(flowfs, store, report, export):
    (store / "f").write_bytes(bytes(4096))
    command = ["env", f"PYTHONPATH={Library(flowfs).module}", *system.python(MAPPER, store / "f")]
    run = flowfs.run(store, command, "--categories", "all", "--inject", "op=read,delay=300ms")
    trace, timeline = run.trace, Timeline(export("perfetto", run.trace_path).encode())
    read = trace.op("read")
    for type in "thread", "fault":
        assert sum(each["cat"] == type for each in timeline.slices) == len(trace.select(type)) > 0
    assert sum(each.get("cat") == "store" for each in timeline.events) == len(
        trace.select("counter"))
    assert {b["args"]["flow"] for _, b in timeline.ties["fault"]} == {read["flow"]} or all(
        "path" not in fault for fault in trace.select("fault"))
    (caller,) = (each for each in report(run.trace_path)["scheduling"]
                 if each["pid"] == read["pid"])
    assert caller["store_ns"] >= 300 * MS
    assert caller["running_ns"] == sum(
        each["dur_ns"] for each in trace.select("thread", pid=read["pid"], state="running"))


def test_a_request_after_its_spans_end_counts_for_the_one_around(flowfs):
    trace = write([op(1, MS, 1000, span=11), span(11, "inner", 0, 2 * MS, span=10),
                   op(2, 3 * MS, 1000, span=11), span(10, "outer", 0, 4 * MS),
                   op(3, 5 * MS, 1000, span=11)])
    spans = by_name(json.loads(flowfs("report", "--json", trace).stdout))
    assert (spans["inner"]["requests"], spans["outer"]["requests"]) == (1, 2)
