"""Spans with no editing: programs built with -finstrument-functions."""
import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from harness import KIB, ROOT, system
from harness.library import Library, around, flags_of, stacks

SOURCES = ROOT / "tests/harness/functions"
ONLY = ["--functions", "f_*"]


@pytest.fixture(scope="session")
def built(binary):
    """built(NAME, ARGUMENTS...) compiles once, and links with the library unless told not to."""
    prefix = binary.parent / "functions"
    system.run(binary, "library", prefix)
    flags = flags_of(prefix / "lib/pkgconfig/flowfs.pc")

    def build(name, *arguments, linked=True, compiler="cc"):
        if not (prefix / name).exists():
            system.run(compiler, "-O2", "-finstrument-functions", "-pthread", "-o", prefix / name,
                       *arguments, *flags * linked, "-ldl", cwd=SOURCES)
        return prefix / name
    return build


@pytest.fixture
def ordeals(built):
    return built("ordeals", "ordeals.c")


def plugin(built, name, *options, **how):
    return built(f"{name}.so", "-shared", "-fPIC", f"-DNAME={name}", "plugin.c", *options, **how)


def listed(trace):
    return sorted(name for record in trace.select("functions") for name in record["names"])


@pytest.mark.parametrize("options", ["-O2 -pie", "-O0 -no-pie -fno-pie"])
def test_selected_functions_enclose_their_requests(flowfs, store, built, options):
    program = built(options, *options.split(), "ordeals.c")
    trace = flowfs.run(store, [program, "write", store / "f"], "--functions",
                       "f_[wilu]*, main").trace
    assert stacks(trace) == ["main", "main/f_leaf", "main/f_write", "main/f_write/f_inlined",
                             "main/f_write/f_inlined/f_leaf"]
    assert {span["comp"] for span in trace.select("span")} == {"function"}
    assert around(trace, trace.op("write")) == ["main", "f_write"]
    assert listed(trace) == ["f_inlined", "f_leaf", "f_unused", "f_write", "main"]


def test_the_default_is_every_function_of_the_program_alone(flowfs, store, ordeals):
    trace = flowfs.run(store, [ordeals]).trace
    assert stacks(trace) == ["main", "main/f_leaf"]
    assert "left_out" in listed(trace)
    source = (SOURCES / "ordeals.c").read_text()
    assert [name for name in listed(trace) if f"{name}(" not in source] == []


def test_the_selection_comes_from_a_variable_or_the_file(flowfs, store, ordeals):
    Path("c.json").write_text(json.dumps({"functions": ["nothing", "f_l*"]}))
    assert stacks(flowfs.run(store, [ordeals], "--config", "c.json").trace) == ["f_leaf"]
    told = flowfs.through("env", "FLOWFS_FUNCTIONS=main")
    assert stacks(told.run(store, [ordeals], "--config", "c.json").trace) == ["main"]
    assert stacks(told.run(store, [ordeals], *ONLY).trace) == ["f_leaf"]
    assert "use patterns" in flowfs("run", "--functions", ",", store, "--", "true",
                                    status=125).stderr


def test_without_flowfs_or_the_category_it_runs_unchanged(flowfs, store, ordeals):
    assert system.run(ordeals, "recurse", 9).stdout == "9\n"
    run = flowfs.run(store, [ordeals, "recurse", 9], "--categories", "data")
    assert run.stdout == "9\n" and not run.trace.select("span")


def test_recursion_past_every_limit(flowfs, store, built):
    program = built("-O0 -no-pie -fno-pie", "-O0", "-no-pie", "-fno-pie", "ordeals.c")
    run = flowfs.run(store, [program, "recurse", 70000], *ONLY)
    spans = [json.loads(line) for line in run.trace_path.open() if '"type":"span"' in line]
    assert run.stdout == "70000\n"
    assert Counter(span["name"] for span in spans) == {"f_recurse": 256, "f_leaf": 1}
    assert "span" not in next(span for span in spans if span["name"] == "f_leaf")


@pytest.mark.parametrize("ordeal, expected", [
    (["recurse", 3], {"f_recurse": 1, "f_recurse/f_recurse": 1,
                      "f_recurse/f_recurse/f_recurse": 1}),
    (["jump"], {"f_jumps": 1, "f_jumps/f_attempt": 301, "f_jumps/f_attempt/f_jump": 301,
                "f_jumps/f_roomy": 1}),
    (["signal"], {"f_signalled": 1, "f_signalled/f_handler": 1,
                  "f_signalled/f_handler/f_leaf": 1}),
    (["fork"], {"f_fork": 1, "f_fork/f_leaf": 1, "f_thread": 1, "f_thread/f_leaf": 1})])
def test_spans_follow_the_stack(flowfs, store, ordeals, ordeal, expected):
    trace = flowfs.run(store, [ordeals, *ordeal], *ONLY).trace
    assert Counter(stacks(trace)) == {**expected, "f_leaf": 1}


def test_plugins_that_take_each_others_place(flowfs, store, built, ordeals):
    plugins = [plugin(built, "f_one"), plugin(built, "x_out"), plugin(built, "f_two", linked=False)]
    trace = flowfs.run(store, [ordeals, "plugins", *plugins * 2], *ONLY).trace
    assert stacks(trace) == ["f_leaf", "f_one", "f_one", "f_two", "f_two"]
    assert {"f_one", "f_two"} <= set(listed(trace))


def test_a_library_in_a_program_that_knows_nothing(flowfs, store, built):
    code = "import ctypes; ctypes.CDLL(sys.argv[1]).entry(0)"
    trace = flowfs.run(store, system.python(code, plugin(built, "f_one"))).trace
    assert stacks(trace) == ["entry", "entry/f_one"]


def test_a_linked_library_whose_address_the_program_took(flowfs, store, built, sandbox):
    source = sandbox.name("taker.c")
    source.write_text("void entry(int); void (*volatile p)(int); int main() { p = entry; p(0); }")
    program = built("taker", "-no-pie", "-fno-pie", source, plugin(built, "f_two", linked=False))
    assert stacks(flowfs.run(store, [program]).trace) == ["main", "main/entry", "main/entry/f_two"]


def test_a_stripped_function_is_named_by_its_place(flowfs, store, built, ordeals):
    whole = plugin(built, "f_one")
    system.run("strip", "-o", "bare.so", whole)
    offset = re.search(r"^0*(\w+) t f_one$", system.run("nm", whole).stdout, re.M)[1]
    trace = flowfs.run(store, [ordeals, "plugins", "./bare.so"], "--functions",
                       "entry,bare.so+*").trace
    assert stacks(trace) == ["entry", f"entry/bare.so+0x{offset}"]


def test_a_signal_in_the_allocator_is_a_plugins_first_call(flowfs, store, built, ordeals):
    trace = flowfs.run(store, [ordeals, "storm", plugin(built, "f_one")], *ONLY).trace
    assert stacks(trace) == ["f_leaf", "f_one"]


def test_an_instrumented_allocator(flowfs, store, built):
    program = built("allocating", "-fno-builtin", "ordeals.c", "allocator.c")
    trace = flowfs.run(store, [program, "plugins", plugin(built, "f_one")]).trace
    assert "main/run_plugins/entry/f_one" in stacks(trace) and trace.select("span", name="f_carve")


def test_functions_among_the_programs_own_spans(flowfs, store, built, sandbox):
    source = sandbox.name("mixed.c")
    source.write_text("""#include <flowfs/span.h>
        void f_ends(void) { flowfs_end(); }
        void f_begins(void) { flowfs_begin("io", "left open"); }
        void f_last(void) { FLOWFS_SPAN("io", "scope"); }
        int main() { FLOWFS_SPAN("io", "all"); flowfs_begin("io", "part");
                     f_ends(); f_begins(); f_last(); }""")
    trace = flowfs.run(store, [built("mixed", "-O0", source)], "--functions", "f*_*").trace
    assert not [name for name in listed(trace) if not name.startswith("f_")]
    assert stacks(trace) == [
        "all", "all/f_begins", "all/f_begins/left open", "all/f_last", "all/f_last/scope",
        "all/part", "all/part/f_ends"]


def test_cxx_names_and_exceptions(flowfs, store, built, sandbox):
    system.require("g++")
    source = sandbox.name("throw.cpp")
    source.write_text("""namespace io { void fail(int n) { throw n; } void go() { fail(1); }
        static void after() {} } int main() { try { io::go(); } catch (int) { io::after(); } }""")
    trace = flowfs.run(store, [built("throw", source, compiler="g++")], "--functions",
                       "io::*").trace
    assert stacks(trace) == ["io::after()", "io::go()", "io::go()/io::fail(int)"]


@pytest.mark.parametrize("namespace", ["host", "private"])
def test_reading_names_is_not_the_programs_doing(user_flowfs, user_store, ordeals, namespace):
    program = shutil.copy(ordeals, user_store)
    trace = user_flowfs.run(user_store, [program], "--namespace", namespace, *ONLY).trace
    assert trace.select("span", name="f_leaf")
    reads = [read for read in trace.ops("read") if not read.get("mapped")]
    ours = [read for read in reads if around(trace, read) == ["read function names"]]
    plain = user_flowfs.run(user_store, ["env", "-u", "FLOWFS_SPANS", program],
                            "--namespace", namespace).trace
    assert len(reads) - len(ours) == sum(not read.get("mapped") for read in plain.ops("read"))
    assert bool(ours) == (namespace == "private")


@system.needs("ior-instrumented")
@pytest.mark.parametrize("api", ["POSIX", "MPIIO"])
def test_real_ior(flowfs, store, api):
    ranks, transfers, size = 2, 8, 64 * KIB
    path = f"{Library(flowfs).prefix}/lib:{os.getenv('LD_LIBRARY_PATH', '')}"
    command = system.mpirun(ranks, "env", f"LD_LIBRARY_PATH={path}", "ior-instrumented", "-a", api,
                            "-w", "-r", "-e", "-F", "-t", size, "-b", transfers * size,
                            "-o", store / "f")
    trace = flowfs.run(store, command, "--functions", "POSIX_*,MPIIO_*").trace
    assert {"POSIX_Sync", "MPIIO_Xfer"} <= set(listed(trace))

    # For each rank: how many spans, and the request that each of them holds once.
    expected = {"MPIIO_Xfer": (2 * transfers, ["read", "write"])} if api == "MPIIO" else {
        "POSIX_Create": (1, ["create"]), "POSIX_Xfer": (2 * transfers, ["read", "write"]),
        "POSIX_Fsync": (1, ["fsync"]), "POSIX_Close": (2, ["close"])}
    for name, (count, ops) in expected.items():
        spans = trace.select("span", name=name)
        assert Counter(span["rank"] for span in spans) == dict.fromkeys(range(ranks), count)
        for span in spans:
            request, = [r for op in ops for r in trace.ops(op, span=span["flow"])]
            assert request["tid"] == span["tid"] and request["ts_us"] >= span["ts_us"]
            assert request["dur_ns"] <= span["dur_ns"]
    for op in "read", "write":
        moved = trace.ops(op, size=size)
        assert [around(trace, r)[-1] for r in moved] == [f"{api}_Xfer"] * ranks * transfers
