"""A program's spans: their records, the requests that name them, and what must never harm it."""
import json
import os
import random
import signal

import pytest

from harness import ROOT, spanner as spanners, system
from harness.faults import proceed, read_until
from harness.trace import Trace


@pytest.fixture(scope="module")
def spanner(private):
    return spanners.build(private)


def by_name(trace):
    spans = trace.select("span")
    assert len({span["name"] for span in spans}) == len(spans)
    return {span["name"]: span for span in spans}


def family(trace):
    """The name of each span, and of the one around it."""
    names = {span["flow"]: span["name"] for span in trace.select("span")}
    return {name: names[span["span"]] if "span" in span else None
            for name, span in by_name(trace).items()}


def left_open(trace):
    return {span["name"] for span in trace.select("span", open=True)}


def values(span):
    return {key: value for key, value in span.items() if key.startswith(("int_", "text_"))}


def paused(process):
    return int(read_until(process.stdout, "\n").split()[1])


@pytest.mark.parametrize("options", [[], ["--shortcut"], ["--namespace", "private"]])
def test_a_request_names_the_innermost_span(user_flowfs, user_store, spanner, options):
    d = user_store
    run = user_flowfs.through("env", "OMPI_COMM_WORLD_RANK=3").run(d, spanner(
        f"write:{d}/before begin:outer:comm write:{d}/a scope:inner {{ write:{d}/b }} write:{d}/c",
        f"thread {{ write:{d}/thread }} fork {{ write:{d}/child }} end write:{d}/after"), *options)
    trace = run.trace
    outer = trace.one("span", name="outer", comp="comm", rank=3, span=None, open=None)
    inner = trace.one("span", name="inner", comp="cpu", span=outer["flow"], tid=outer["pid"])
    for name, span in dict(before={}, a=outer, b=inner, c=outer, thread={}, child=outer,
                           after={}).items():
        write = trace.op("write", path=f"/{name}", span=span.get("flow"))
        assert (write["via"] == "shortcut") == ("--shortcut" in options)
        assert trace.op("create", path=f"/{name}", span=span.get("flow"))
        assert "--shortcut" in options or trace.op("release", path=f"/{name}", span=None)
        if span:
            assert span["ts_us"] <= write["ts_us"] <= span["ts_us"] + span["dur_ns"] / 1000 + 1
    flows = [record["flow"] for record in trace.select("op") + trace.select("span")]
    assert len(set(flows)) == len(flows) and max(flows) < 2 ** 53


def test_writeback_names_no_span(flowfs, store, spanner):
    trace = flowfs.run(store, spanner(f"begin:a write:{store}/f"), "--cache", "writeback").trace
    assert trace.op("write", writeback=True, span=None) and trace.op("create")["span"]


def test_times_links_and_the_process_of_a_program_that_opens_no_file(flowfs, store, spanner):
    trace = flowfs.through("env", "OMPI_COMM_WORLD_RANK=5").run(store, spanner(
        "scope:spin { spin:0.03 from:job:7 } scope:sleep { sleep:0.05 }",
        "thread { via:job:7 } fork { scope:worker { to:job:7 } }")).trace
    spans = by_name(trace)
    assert 29.9e6 < spans["spin"]["cpu_ns"] <= spans["spin"]["dur_ns"]
    assert spans["sleep"]["dur_ns"] >= 50e6 and spans["sleep"]["cpu_ns"] < 25e6
    for phase, span in dict(begin=spans["spin"], step={}, end=spans["worker"]).items():
        assert trace.one("link", name="job", id=7, phase=phase, span=span.get("flow"), rank=5)
    for span in spans.values():
        assert trace.one("process", pid=span["pid"], rank=5, comm="spanner")


def test_values_and_odd_names(flowfs, store, spanner):
    long = "k" * 100
    trace = flowfs.run(store, spanner(
        "begin:values int:n:1 text:n:one int:least:-9223372036854775808 int:n:2 text:hex:xyz",
        f"int:{long}a:1 int:{long}b:2 int:{long}a:3 text:long:{'é' * 600} text:null int",
        b"int:\xff:1", b"int:\xfe:2", b"int:%ff:3", b'text:"\n:\xff\n"', "end",
        "begin:many", *(f"int:v{i}:{i}" for i in range(40)), "end begin end",
        f"begin:{'é' * 5000}:{'c' * 99} end", b"begin:\x1b[2J\xff", "end")).trace
    spans = by_name(trace)
    found = values(spans["values"])
    assert sorted(found.pop(key) for key in list(found) if key.startswith("int_kkk")) == [2, 3]
    assert found == {"int_n": 2, "text_n": "one", "int_least": -2 ** 63, "text_%68ex": "xyz",
                     "text_long": "é" * 511, "text_null": "", "int_unnamed": 0, "int_%ff": 1,
                     "int_%fe": 2, "int_%25ff": 3, "text_%22%0a": '\ufffd\n"'}
    assert values(spans["many"]) == {f"int_v{i}": i for i in range(32)}
    assert spans["unnamed"]["comp"] == "other" and spans["é" * 127]["comp"] == "c" * 31
    assert "\x1b[2J\ufffd" in spans


def test_random_steps_give_the_spans_of_a_model(flowfs, store, spanner):
    rng = random.Random(14)
    steps, stack, expected = [], [], {}
    for number in range(3000):
        step = rng.choice(["begin", "end", "int", "text"])
        if step == "begin":
            steps.append(f"begin:s{number}")
            expected[f"s{number}"] = (stack[-1] if stack else None, {})
            stack.append(f"s{number}")
        elif step == "end":
            steps.append("end")
            del stack[-1:]
        else:
            key = "k" * rng.randint(1, 4)
            value = number if step == "int" else "x" * rng.randrange(300)
            steps.append(f"{step}:{key}:{value}")
            if stack:
                expected[stack[-1]][1][f"{step}_{key}"] = value
    trace = flowfs.run(store, spanner(*steps)).trace
    outer = family(trace)
    assert {name: (outer[name], values(span)) for name, span in by_name(trace).items()} == expected
    assert not left_open(trace)


def test_jumps_forks_and_ends_of_every_kind(flowfs, store, spanner):
    trace = flowfs.run(store, spanner(
        "end end begin:main scope:catch { try { scope:skipped { begin:too jump } } } closeall",
        "fork { scope:child { } end scope:orphan { } } clone { scope:clone { } }",
        "fork { begin:killed int:n:1 kill } fork { begin:replaced exec",
        *map(str, spanner("scope:fresh { }")), "} thread { begin:thread } begin:last exit")).trace
    assert family(trace) == {
        "main": None, "catch": "main", "skipped": "catch", "too": "skipped", "child": "main",
        "orphan": None, "clone": "main", "killed": "main", "replaced": "main", "fresh": "main",
        "thread": None, "last": "main"}
    assert left_open(trace) == {"killed", "replaced", "thread"}
    assert trace.one("span", name="killed", int_n=1, cpu_ns=None)


def test_cxx_scopes_end_with_an_exception(flowfs, sandbox, store):
    system.require("c++")
    library = ROOT / os.getenv("TEST_BUILD_DIR", "build") / "src/library"
    system.run("c++", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", "-xc++", "-",
               f"-L{library}", f"-Wl,-rpath,{library}", "-lflowfs", "-o", "thrower", input="""
        #include <flowfs/span.h>
        int main() {
            FLOWFS_SPAN("cpu", "main");
            try { FLOWFS_SPAN("io", "a"); FLOWFS_SPAN("io", "b"); throw 1; } catch (int) {}
            FLOWFS_SPAN("io", "after");
        }""")
    assert family(flowfs.run(store, [sandbox.path / "thrower"]).trace) == {
        "main": None, "a": "main", "b": "a", "after": "main"}


def test_spans_that_are_too_deep_are_counted(flowfs, store, spanner):
    run = flowfs.run(store, spanner(
        "begin:top times:70000 { begin:deep } times:70000 { end } scope:after { }"))
    trace = Trace(run.trace_path, drops=True)
    assert len(trace.select("span", name="deep")) == 255
    assert trace.footer["dropped_other"] == 70000 - 255
    assert "nested over 256 deep" in run.stderr and "buffer" not in run.stderr
    assert trace.one("span", name="after", span=trace.one("span", name="top")["flow"])


def test_signal_handlers_may_make_spans_or_jump_out(flowfs, store, spanner):
    run = flowfs.run(store, spanner("scope:first { } storm"))
    trace = Trace(run.trace_path, drops=True)
    assert len(trace.select("span")) + trace.footer["dropped_other"] == 1 + int(run.stdout)

    run = flowfs.run(store, spanner("scope:all { storm:jump } scope:after { }"))
    trace = Trace(run.trace_path, drops=True)
    flows = [span["flow"] for span in trace.select("span")]
    assert trace.one("span", name="after", span=None) and len(set(flows)) == len(flows)


def test_a_span_is_inherited_through_the_environment(flowfs, store, spanner):
    child = " ".join(map(str, spanner("scope:child { }")))
    for options in [], ["--shortcut"]:
        trace = flowfs.run(store, spanner(
            "begin:job fork { exec sh -c",
            f"{child}; dd if=/dev/zero of={store}/f count=1".encode(), "}"), *options).trace
        assert family(trace) == {"job": None, "child": "job"}
        assert trace.op("write", span=by_name(trace)["job"]["flow"])


def test_without_a_daemon_or_the_category_the_program_runs_unchanged(flowfs, store, spanner):
    command = spanner(f"begin:a int:n:1 from:l:1 write:{store}/f fork {{ scope:b {{ }} }} end end")
    for socket in "", "flowfs-spans/none-of-" + store.parent.name, "x" * 500:
        assert not system.run("env", f"FLOWFS_SPANS={socket}", *command).stderr
    trace = flowfs.run(store, command, "--categories", "data").trace
    assert not trace.select("span") + trace.select("link") and trace.op("write", span=None)


def test_min_duration_applies_to_spans(flowfs, store, spanner):
    trace = flowfs.run(store, spanner("scope:short { } fork { begin:open }"),
                       "--min-duration", "1000s").trace
    assert list(by_name(trace)) == ["open"]


def test_ranks_that_share_a_daemon_and_their_lists_of_functions(flowfs, sandbox, store, spanner):
    other, path = sandbox.mkdir("other"), sandbox.name("shared.jsonl")
    ranks = []
    for rank in range(2):
        ranks.append(sandbox.spawn(
            "env", f"OMPI_COMM_WORLD_RANK={rank}", "flowfs", "run", "--trace", path, store, other,
            "--", *spanner(f"functions:/bin/x:3000 begin:r{rank} write:{other}/{rank} pause")))
        paused(ranks[-1])
    for process in ranks:
        process.communicate("\n")
        assert process.returncode == 0
    trace = Trace(path)
    for rank in range(2):
        span = trace.one("span", name=f"r{rank}", rank=rank)
        assert trace.op("write", rank=rank, span=span["flow"])
    lists = trace.select("functions", object="/bin/x")
    assert len(lists) > 1
    assert sorted(name for record in lists for name in record["names"]) == sorted(
        f"function_{i}" for i in range(3000))


def start_on_mount(flowfs, mount, command, prefix=()):
    socket = json.loads(flowfs("status", "--json", mount.path).stdout)["span_socket"]
    return flowfs.sandbox.spawn(*prefix, "env", f"FLOWFS_SPANS={socket}", *command)


def test_status_shows_the_open_spans(flowfs, mount, spanner):
    mounted = mount("--no-trace")
    pid = paused(start_on_mount(flowfs, mounted, spanner(
        "scope:early { } begin:main", b"begin:\x1bwait", "deadline:600 pause")))

    [thread] = json.loads(flowfs("status", "--json", mounted.path).stdout)["spans"]
    assert (thread["pid"], thread["tid"]) == (pid, pid)
    assert [(span["name"], span.get("deadline_ns")) for span in thread["open"]] == [
        ("main", None), ("\x1bwait", 600 * 10 ** 9)]
    text = flowfs("status", mounted.path).stdout
    assert "main (io)" in text and "\\x1bwait (io)" in text and "FLOWFS_SPANS=" in text


def test_each_window_has_its_own_spans_and_those_that_outlast_it(flowfs, sandbox, mount, spanner):
    mounted = mount("--no-trace")
    process = start_on_mount(flowfs, mounted, spanner(
        "functions:/bin/x:2 scope:early { } begin:main begin:wait pause",
        "end scope:inside { } pause scope:between { } pause"))
    pid = paused(process)
    flowfs("trace", "start", "--trace", "first", mounted.path)
    proceed(process)
    paused(process)
    flowfs("trace", "stop", mounted.path)
    proceed(process)
    paused(process)
    flowfs("trace", "start", "--trace", "second", "--duration", "100ms", mounted.path)
    system.wait_until(lambda: Trace(sandbox.path / "second", live=True).select("footer"), "the end")

    first, second = Trace(sandbox.path / "first"), Trace(sandbox.path / "second")
    assert family(first) == {"main": None, "wait": "main", "inside": "main"}
    assert family(second) == {"main": None}
    for trace in first, second:
        assert left_open(trace) == {"main"} and trace.one("process", pid=pid)
        assert trace.one("functions", names=["function_0", "function_1"])


def test_another_user_is_not_let_in_but_a_container_is(flowfs, mount, spanner):
    mounted = mount()
    for name, prefix in dict(stranger=system.AS_NOBODY, inside=["unshare", "-pf"]).items():
        process = start_on_mount(flowfs, mounted, spanner(
            f"thread {{ scope:{name} {{ write:{mounted / name} }} }}"), prefix)
        assert process.wait() == 0
    trace = mounted.unmount()
    span = trace.one("span")
    assert trace.op("write", path="/inside", span=span["flow"], tid=span["tid"])


def test_a_daemon_that_stops_or_dies_costs_only_records(flowfs, mount, spanner):
    mounted = mount()
    command = spanner("scope:first { } pause times:30000 { scope:s { } } pause")
    process = start_on_mount(flowfs, mounted, command)
    paused(process)
    os.kill(mounted.pid, signal.SIGSTOP)
    try:
        proceed(process)
        paused(process)
    finally:
        os.kill(mounted.pid, signal.SIGCONT)

    survivor = start_on_mount(flowfs, mounted, spanner(
        "begin:a pause times:30000 { scope:s { } } thread { scope:b { } } fork { scope:c { } }"))
    paused(survivor)
    trace = mounted.unmount(drops=True)
    assert 0 < trace.footer["dropped_other"] == 30000 - len(trace.select("span", name="s"))
    for each in process, survivor:
        assert each.communicate("\n")[1] == "" and each.returncode == 0


def test_a_program_that_ruins_its_memory_harms_no_other(flowfs, store, spanner):
    run = flowfs.run(store, spanner("fork { begin:a scribble:1 } scope:after { }"))
    trace = Trace(run.trace_path, drops=True)
    assert trace.one("span", name="after") and trace.footer["dropped_other"] > 0
