"""Under --shortcut, each scenario of harness/traps has the results of the bare store."""
import re

import pytest

from harness import PATIENCE, ROOT, system
from harness.operations import snapshot

HARNESS = ROOT / "tests/harness"
SOURCES = sorted(HARNESS.glob("traps/*.c"))
SCENARIOS = {name: source.stem for source in SOURCES
             for name in re.findall(r"^SCENARIO\((\w+)\)", source.read_text(), re.MULTILINE)}

# These cannot count their own bytes. Nor can those in which the kernel moves whole pages.
UNCOUNTED = {"handler_that_jumps", "cancelled_threads"}
ALL_BY_SHORTCUT = {"every_form", "offset_over_threads", "offset_over_racing_processes",
                   "descriptor_numbers"}

# Neither the library nor the daemon hears of these calls before the kernel has used its own size.
STALE_SIZE = {"offset_after_raw_append", "writes_after_raw_mapping"}
OPEN_FAULT = pytest.mark.xfail(reason="the kernel's size is stale", strict=True)


def compiled(output, *arguments):
    system.require("gcc")
    system.run("gcc", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-w", "-pthread", "-o", output,
               *arguments)
    return output


@pytest.fixture(scope="session")
def traps(private):
    return compiled(private / "traps", *SOURCES)


def counted(output, op):
    return sum(map(int, re.findall(rf"^{op} (\d+) ", output, re.MULTILINE)))


def compare(flowfs, store, command, *options):
    """Returns the run under --shortcut, once it has matched a bare one."""
    bare = flowfs.sandbox.mkdir("bare")
    expected = system.run(*command, cwd=bare, timeout=PATIENCE).stdout
    run = flowfs.run(store, ["env", "-C", store, *command], "--shortcut", *options)
    assert run.stdout.splitlines() == expected.splitlines()
    assert snapshot(store) == snapshot(bare) != {}
    return run


def assert_exact(run):
    trace = run.trace
    for op in ("write", "read"):
        assert trace.bytes_moved(op) == counted(run.stdout, op), op


@pytest.mark.parametrize("name", [
    pytest.param(name, marks=[OPEN_FAULT] * (name in STALE_SIZE)) for name in SCENARIOS])
def test_scenario(flowfs, store, traps, name):
    options = ["--timeout", "data=500ms"] if name in UNCOUNTED else []
    run = compare(flowfs, store, [traps, name], *options)
    trace = run.trace
    assert trace.ops("write", via="shortcut") and trace.ops("read", via="shortcut")
    if name in UNCOUNTED:
        assert trace.op("write", path="/last")["via"] == "shortcut"
    elif SCENARIOS[name] == "pages":
        # A copy that could share a page with a mapping is made of reads and writes.
        copies = re.findall(r"^saw (\d+) errno \d+: copy_file_range", run.stdout, re.MULTILINE)
        assert (trace.bytes_moved("write", writeback=None) + trace.bytes_moved("copy_file_range")
                == counted(run.stdout, "write") + sum(map(int, copies)))
    else:
        assert_exact(run)
    if name in ALL_BY_SHORTCUT:
        assert {r["via"] for r in trace.ops("write") + trace.ops("read")} == {"shortcut"}


def test_a_static_program_is_traced_by_the_mount(flowfs, sandbox, store):
    program = compiled(sandbox.name("static"), "-static", *SOURCES)
    run = compare(flowfs, store, [program, "every_form"])
    assert_exact(run)
    assert not run.trace.select("op", via="shortcut")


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
    assert str(tracer) in run.stderr and run.trace.ops("write", via="shortcut")
    if order == "first":
        assert "tracer saw 10\n" in run.stderr
