"""Under --shortcut, each scenario of harness/traps has the results of the bare store, and its trace
has the bytes that a mount's has."""
import re
from collections import Counter

import pytest

from harness import PATIENCE, ROOT, system
from harness.operations import snapshot
from harness.shortcut import compiled, coverage, run_in
from harness.trace import Trace

HARNESS = ROOT / "tests/harness"
SOURCES = sorted(HARNESS.glob("traps/*.c"))
SCENARIOS = {name: source.stem for source in SOURCES
             for name in re.findall(r"^SCENARIO\((\w+)\)", source.read_text(), re.MULTILINE)}

UNCOUNTED = {"handler_that_jumps", "cancelled_threads"}  # how much they write varies

# A record's offset may be wrong where another process writes at the same moment, or sets O_APPEND.
UNPLACED = {"offset_over_racing_processes", "racing_appends", "append_set_by_another_process"}


@pytest.fixture(scope="session")
def traps(private):
    """Optimised, so that some calls of streams become the macros that programs have."""
    return compiled(private / "traps", "-O1", *SOURCES, "-laio")


def counted(output, op):
    return sum(map(int, re.findall(rf"^{op} (\d+) ", output, re.MULTILINE)))


def compare(flowfs, store, command, *options):
    """Returns the run under --shortcut, once it has matched a bare one."""
    bare = flowfs.sandbox.mkdir("bare")
    expected = system.run(*command, cwd=bare, timeout=PATIENCE).stdout
    run = run_in(flowfs, store, command, *options)
    assert run.stdout.splitlines() == expected.splitlines()
    assert snapshot(store) == snapshot(bare) != {}
    return run


def assert_exact(run):
    trace = run.trace
    copied = trace.bytes_moved("copy_file_range")
    assert trace.bytes_moved("write") + copied == counted(run.stdout, "write")
    assert trace.bytes_moved("read") == counted(run.stdout, "read")


def bytes_read(trace):
    found = Counter()
    for record in trace.ops("read"):
        found[record["path"]] += max(record["ret"], 0)
    return +found


@pytest.mark.parametrize("name", sorted(SCENARIOS.keys() - UNCOUNTED - {"handler_that_writes"}))
def test_scenario(flowfs, sandbox, store, traps, name):
    run = compare(flowfs, store, [traps, name])
    trace = run.trace
    assert {r["via"] for r in trace.select("op")} == {"shortcut"}
    assert {r["reason"] for r in trace.select("unseen")} == (
        {"mapping"} if "mapping" in name else set())
    if SCENARIOS[name] != "streams":
        assert_exact(run)
    if name in UNPLACED or "mapping" in name:
        return
    behind = sandbox.mkdir("mounted")
    mounted = flowfs.run(behind, ["env", "-C", behind, traps, name]).trace
    assert coverage(trace) == coverage(mounted) != {}
    if SCENARIOS[name] == "streams":
        assert bytes_read(trace) == bytes_read(mounted)


@pytest.mark.parametrize("name", sorted(UNCOUNTED))
def test_a_call_that_is_left_in_the_middle_is_no_hang(flowfs, store, traps, name):
    run = compare(flowfs, store, [traps, name], "--timeout", "data=500ms")
    trace = run.trace
    assert trace.op("write", path="/last", ret=10) and not trace.select("timeout")

    # Those that returned are all recorded, and so is each that may have landed without returning.
    landed = int(run.stderr.split()[0])
    finished = trace.bytes_moved("write", path="/f")
    assert finished <= landed <= finished + len(trace.ops("write", unfinished=True))


def test_a_handlers_call_is_recorded_or_counted(flowfs, store, traps):
    """It is dropped if the signal came while the library was making another record."""
    run = compare(flowfs, store, [traps, "handler_that_writes"])
    trace = Trace(run.trace_path, drops=True)
    assert trace.bytes_moved("write") + trace.footer["dropped"] == counted(run.stdout, "write")
    assert trace.footer["dropped"] <= 200


def test_a_static_command_is_traced_by_a_mount(flowfs, sandbox, store):
    program = compiled(sandbox.name("static"), "-static", *SOURCES, "-laio")
    run = flowfs.run(store, [program, "every_form"], "--shortcut", cwd=store)
    assert_exact(run)
    assert run.trace.header["capture"] == "mount" and "static" in run.stderr
    assert run.trace.ops("write") and not run.trace.select("op", via="shortcut")


@pytest.mark.parametrize("order", ["first", "last", "inherited"])
def test_beside_another_preloaded_tracer(flowfs, sandbox, store, traps, order):
    tracer = compiled(sandbox.name("tracer.so"), "-shared", "-fPIC", HARNESS / "other_tracer.c")
    preload = {"first": f"{tracer}:$LD_PRELOAD", "last": f"$LD_PRELOAD:{tracer}",
               "inherited": "$LD_PRELOAD"}[order]
    if order == "inherited":
        flowfs = flowfs.through("env", f"LD_PRELOAD={tracer}")
    script = f'export LD_PRELOAD={preload}; printenv LD_PRELOAD >&2; exec "$0" offset_over_dup'
    run = compare(flowfs, store, ["sh", "-c", script, traps])
    assert_exact(run)
    assert str(tracer) in run.stderr and "tracer saw 10\n" in run.stderr
