"""The Python module."""
import ast
import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, system
from harness.library import around, stacks

MODULE = ROOT / "src/library/flowfs.py"
PYTHON = ["env", f"PYTHONPATH={MODULE.parent}", sys.executable, "-B", "-S"]

EVERYTHING = """
import asyncio, pathlib, sys, threading
import flowfs

class Odd:
    def __str__(self):
        raise ValueError

@flowfs.span("add", comp="cpu", name="a value")
def add(a, b=0):
    "Adds."
    return a + b

@flowfs.span("step")
def doubler():
    got = yield 1
    try:
        yield 2 * got
    except KeyError:
        return "caught"

def holder(name):
    with flowfs.span(name):
        yield

async def numbers():
    yield 1

@flowfs.span("task")
async def task(number, turn, done):
    await turn.wait()
    flowfs.values(number=number)
    done.set()

async def tasks():
    turns = [asyncio.Event() for _ in range(3)]
    with flowfs.span("tasks"):
        started = [asyncio.ensure_future(task(i, turns[i], turns[i + 1])) for i in range(2)]
        await asyncio.sleep(0)
        turns[0].set()
        await asyncio.gather(*started)
    return [n async for n in flowfs.each(numbers(), "number")]

with flowfs.span("odd", yes=True, big=2**64, low=-2**63, real=1.5, none=None, raw=b"a\\0b",
                 odd=Odd(), lone="\\ud800", text="\\u00e9\\n"):
    flowfs.values(later=3)
    flowfs.deadline(500)
    flowfs.link_begin("l", 5)
    pathlib.Path(sys.argv[1]).write_text("x")
flowfs.values(outside=1)
print(add(1, b=2), add.__doc__, list(flowfs.each("ab", "letter")),
      asyncio.new_event_loop().run_until_complete(tasks()))

steps = doubler()
print(next(steps), steps.send(4))
try:
    with flowfs.span("failing"):
        flowfs.link_end("l", 5)
        steps.throw(KeyError())
except StopIteration as stop:
    print(stop.value)
try:
    with flowfs.span("raising"):
        1 / 0
except ZeroDivisionError:
    print("raised")

elsewhere = holder("ended elsewhere")
next(elsewhere)
thread = threading.Thread(target=elsewhere.close)
thread.start()
thread.join()
with flowfs.span("last"):
    pass
"""
PRINTED = "3 Adds. ['a', 'b'] [1]\n1 8\ncaught\nraised\n"


def values(span):
    return {key: value for key, value in span.items() if key.startswith(("int_", "text_"))}


def test_it_has_the_grammar_of_python_3_6():
    assert ast.parse(MODULE.read_text(), feature_version=(3, 6)).body


def test_without_flowfs_it_does_nothing(sandbox):
    result = system.run(*PYTHON, "-c", EVERYTHING, "f")
    assert (result.stdout, result.stderr) == (PRINTED, "")


def test_without_the_library_it_says_so_and_goes_on(sandbox):
    if "libflowfs" in system.run("/sbin/ldconfig", "-p").stdout:
        pytest.skip("libflowfs is installed")
    result = system.run("env", "FLOWFS_SPANS=none", "_FLOWFS_PROGRAM=./gone", *PYTHON, "-c",
                        EVERYTHING, "f")
    assert result.stdout == PRINTED and "libflowfs does not load" in result.stderr


def test_every_form_of_span(flowfs, store):
    run = flowfs.run(store, [*PYTHON, "-c", EVERYTHING, store / "f"])
    trace = run.trace
    assert run.stdout == PRINTED
    assert Counter(stacks(trace)) == {
        "odd": 1, "add": 1, "letter": 3, "number": 2, "step": 2, "failing": 1, "failing/step": 1,
        "raising": 1, "ended elsewhere": 1, "last": 1,
        "tasks": 1, "tasks/task": 2}
    assert values(trace.one("span", name="odd")) == {
        "int_yes": 1, "text_big": str(2**64), "int_low": -2**63, "text_real": "1.5",
        "text_none": "None", "text_raw": "a\\0b", "text_odd": "<Odd>", "text_lone": "\\ud800",
        "text_text": "\u00e9\n", "int_later": 3}
    assert around(trace, trace.op("write")) == ["odd"]
    assert trace.one("span", name="add", comp="cpu", text_name="a value")
    assert trace.one("span", name="raising", text_exception="ZeroDivisionError")
    assert [values(span) for span in trace.select("span", name="letter")] == [
        {"int_index": 0}, {"int_index": 1}, {"int_index": 2, "int_exhausted": 1}]
    assert [values(span) for span in trace.select("span", name="task")] == [
        {"int_number": 0}, {"int_number": 1}]
    assert [(link["phase"], link["id"], *around(trace, link)) for link in trace.select("link")] == [
        ("begin", 5, "odd"), ("end", 5, "failing")]


def test_a_deadline_outlasts_the_span_that_ended_under_it(flowfs, store):
    code = """import flowfs, time
first, second = flowfs.span("first").__enter__(), flowfs.span("connect", timeout=0.5).__enter__()
first.__exit__(None)
time.sleep(100)"""
    run = flowfs.run(store, [*PYTHON, "-c", code], "--on-timeout", "abort", status=124)
    assert "operation 'connect' timed out" in run.stderr


LOADER = """
import multiprocessing, pathlib, sys
import flowfs

def work(epoch, worker, batches):
    with flowfs.span("worker", epoch=epoch, worker=worker):
        for shard in range(2):
            with flowfs.span("load", comp="io"):
                path = pathlib.Path(sys.argv[1], f"e{epoch}w{worker}s{shard}")
                batches.put(path.read_bytes())

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[2])
    for epoch in range(2):
        with flowfs.span("epoch", n=epoch):
            batches = context.SimpleQueue()
            workers = [context.Process(target=work, args=(epoch, i, batches)) for i in range(2)]
            for worker in workers:
                worker.start()
            for batch in flowfs.each((batches.get() for _ in range(4)), "batch"):
                assert batch == b"samples"
            for worker in workers:
                worker.join()
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_slow_shard_shows_which_epoch_and_worker_waited(flowfs, store, method):
    for name in (f"e{e}w{w}s{s}" for e in "01" for w in "01" for s in "01"):
        (store / name).write_text("samples")
    Path("loader.py").write_text(LOADER)
    run = flowfs.run(store, [*PYTHON, "loader.py", store, method],
                     "--inject", "op=open,path=/e1w0s1,delay=1s")
    trace = run.trace
    spans = {span["flow"]: span for span in trace.select("span")}
    assert Counter(span["name"] for span in spans.values()) == {
        "epoch": 2, "batch": 10, "worker": 4, "load": 8}

    slow = trace.op("open", injected=True)
    worker = spans[spans[slow["span"]]["span"]]
    epoch = trace.one("span", name="epoch", int_n=1)
    assert (worker["int_epoch"], worker["int_worker"]) == (1, 0) and worker["pid"] != epoch["pid"]
    assert worker.get("span") == epoch["flow"]
    assert 1e9 <= slow["dur_ns"] <= worker["dur_ns"] <= epoch["dur_ns"]

    # The epoch was in a batch's wait when the slow request ended.
    end_us = slow["ts_us"] + slow["dur_ns"] // 1000
    assert max(span["ts_us"] + span["dur_ns"] // 1000 + 2
               for span in trace.select("span", name="batch", span=epoch["flow"])) >= end_us

    report = json.loads(flowfs("report", "--json", run.trace_path).stdout)
    named = next(row for row in report["spans"] if row["name"] == "worker")["most_waiting"][0]
    waited_ns = sum(record["dur_ns"] for record in trace.select("op", pid=worker["pid"])
                    if "worker" in around(trace, record))
    assert (named["int_epoch"], named["int_worker"]) == (1, 0)
    assert named["io_share"] == pytest.approx(waited_ns / worker["dur_ns"], abs=0.001)
