"""A span's deadline, and spans in messages."""
import os
import re
import signal
import time

import pytest

from harness import spanner as spanners, system
from harness.faults import proceed, read_until


@pytest.fixture(scope="module")
def spanner(private):
    return spanners.build(private)


@pytest.mark.parametrize("action, status", [("warn", 0), ("fail", 124), ("abort", 124)])
def test_a_deadline_passes_while_an_inner_span_is_open(flowfs, store, spanner, action, status):
    run = flowfs.through("env", "OMPI_COMM_WORLD_RANK=2").start(store, spanner(
        "begin:main fork { begin:setup begin:connect begin:inner end deadline:0.2 begin:inner",
        "pause end end end }"), "--on-timeout", action)
    line = read_until(run.process.stderr, "UTC")
    assert re.search(r"flowfs: operation 'connect' timed out after 200 ms: span, rank 2, pid \d+, "
                     r"host \S+, flow \d+, in 'setup' in 'main', at .*UTC", line)
    if action == "abort":
        run.process.wait()
    trace = run.finish(status, "\n").trace
    span = trace.one("span", name="connect", open=action == "abort" or None)
    timeout = trace.one("timeout", op="span", cat="app", name="connect", flow=span["flow"],
                        span=span["span"], deadline_ns=200_000_000, action=action, rank=2)
    assert timeout["age_ns"] >= 200_000_000 and timeout["ts_us"] == span["ts_us"]


def test_deadlines_are_kept_without_a_trace(flowfs, store, spanner):
    result = flowfs("run", "--no-trace", "--on-timeout", "abort", store, "--",
                    *spanner("begin:hang deadline:0.05 sleep:100"), status=124)
    assert "operation 'hang' timed out after 50 ms" in result.stderr


def test_a_deadline_that_is_met_lifted_or_senseless_is_silent(flowfs, store, spanner):
    run = flowfs.run(store, spanner(
        "deadline:0.001 scope:met { deadline:100 } begin:odd deadline:100 deadline:0 deadline:nan",
        "deadline:-1 deadline:1e300 sleep:0.1"), "--slow", "20ms")
    assert not run.trace.select("timeout") + run.trace.select("slow")


def test_time_for_which_the_program_is_stopped_does_not_count(flowfs, store, spanner):
    run = flowfs.start(store, spanner("begin:work deadline:1 stop end"))
    pid = int(read_until(run.process.stdout, "\n"))
    system.wait_until(lambda: system.thread_states(pid) == {"T"}, "the stop")
    time.sleep(1.2)
    os.kill(pid, signal.SIGCONT)
    assert run.finish().trace.one("span")["dur_ns"] > 1e9


@pytest.mark.parametrize("options", [[], ["--shortcut"]])
def test_the_line_of_a_request_names_its_spans(flowfs, store, spanner, options):
    run = flowfs.start(store, spanner(f"begin:main begin:save write:{store}/f pause"), *options,
                       "--timeout", "write=200ms", "--inject", "op=write,hang")
    assert re.search(r"operation 'write' timed out .*, in 'save' in 'main', at .*UTC",
                     read_until(run.process.stderr, "UTC"))
    if not options:
        proceed(run.process)
    run.process.wait()
    trace = run.finish(124).trace
    assert trace.one("timeout", op="write", span=trace.one("span", name="save")["flow"])


def test_debug_shows_each_start_and_end(flowfs, store, spanner):
    run = flowfs.through("env", "FLOWFS_DEBUG=1").run(store, spanner("scope:a { scope:b { } }"))
    assert re.findall(r"debug: (start|end) '(\w)'", run.stderr) == [
        ("start", "a"), ("start", "b"), ("end", "b"), ("end", "a")]
