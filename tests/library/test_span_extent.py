"""What a span holds: its task's work, its pools' and its commands', and nothing after its end."""
import json
import os
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, system
from harness.library import Library, around, stacks

MODULES = os.pathsep.join([str(ROOT / "src/library"), *filter(None, [os.getenv("PYTHONPATH")])])
PYTHON = ["env", f"PYTHONPATH={MODULES}", sys.executable, "-B"]
START = """
import os, sys, time
import flowfs

def touch(name):
    os.mkdir(os.path.join(sys.argv[1], str(name)))
"""


@pytest.fixture(params=[[], ["--shortcut"]], ids=["mount", "shortcut"])
def way(request):
    return request.param


@pytest.fixture
def job(flowfs, store, way):
    def run(code, *options, **settings):
        Path("job.py").write_text(START + code)
        return flowfs.run(store, [*PYTHON, "job.py", store], *way, *options, **settings)

    return run


def places(trace):
    """The spans around the making of each directory."""
    return {op["path"][1:]: "/".join(around(trace, op)) for op in trace.select("op", op="mkdir")}


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_task_has_one_span_with_its_own_time_and_requests(flowfs, job, loop):
    pytest.importorskip(loop)
    run = job(f"""
import asyncio, {loop}

async def work(i):
    touch(f"before{{i}}")
    with flowfs.span(f"task{{i}}"):
        for turn in range(3):
            await asyncio.sleep(0.02 * i)
            touch(f"{{i}}.{{turn}}")
        await asyncio.to_thread(touch, f"{{i}}.thread")
        await asyncio.get_running_loop().run_in_executor(None, touch, f"{{i}}.executor")
        until = time.thread_time() + (0.2 if i == 1 else 0)
        while time.thread_time() < until:
            pass
        flowfs.values(i=i)
    touch(f"after{{i}}")

async def main():
    with flowfs.span("all"):
        await asyncio.gather(*map(work, range(4)))

{loop}.new_event_loop().run_until_complete(main())
touch("end")""")
    trace = run.trace
    assert stacks(trace) == ["all", *(f"all/task{i}" for i in range(4))]
    assert places(trace) == {
        "end": "", **{f"{when}{i}": "all" for when in ("before", "after") for i in range(4)},
        **{f"{i}.{part}": f"all/task{i}" for i in range(4)
           for part in (0, 1, 2, "thread", "executor")}}
    for i in range(4):
        span = trace.one("span", name=f"task{i}", int_i=i)
        assert span["dur_ns"] > i * 55e6 and (span["cpu_ns"] > 195e6) == (i == 1)
    assert trace.one("span", name="all")["cpu_ns"] > 195e6
    flowfs("check", run.trace_path)
    flowfs("export", "--format", "perfetto", "--output", "timeline", run.trace_path)


def test_greenlets_have_their_own_spans(job):
    pytest.importorskip("greenlet")
    trace = job("""
import greenlet

def work(name):
    with flowfs.span(name):
        main.switch()
        flowfs.values(own=name)
        with flowfs.span("io"):
            touch(name)

main, others = greenlet.getcurrent(), [greenlet.greenlet(work) for _ in "ab"]
for other, name in [*zip(others, "ab")] * 2:
    other.switch(name)""").trace
    assert places(trace) == {"a": "a/io", "b": "b/io"}
    assert trace.one("span", name="a", text_own="a") and trace.one("span", name="b", text_own="b")


def test_more_tasks_than_frames_and_a_deadline_among_them(job):
    run = job("""
import asyncio

async def work(i, gate):
    with flowfs.span("task", i=i, timeout=0.2 if i == 500 else None):
        await gate.wait()
        if i % 500 == 0:
            touch(i)

async def main():
    gate = asyncio.Event()
    asyncio.get_running_loop().call_later(2, gate.set)
    await asyncio.gather(*(work(i, gate) for i in range(3000)))

asyncio.run(main())""", "--on-timeout", "warn", status=None)
    spans = {span["flow"]: span["int_i"] for span in run.trace.select("span", span=None, open=None)}
    assert sorted(spans.values()) == list(range(3000))
    assert {op["path"]: spans[op["span"]] for op in run.trace.select("op", op="mkdir")} == {
        f"/{i}": i for i in range(0, 3000, 500)}
    assert spans[run.trace.one("timeout", op="span")["flow"]] == 500


def test_open_spans_that_the_daemon_never_saw_are_counted_as_lost(job):
    run = job("""
for _ in range(1030):
    flowfs.span("open").__enter__()
os._exit(0)""", status=None)
    records = [json.loads(line) for line in run.trace_path.read_text().splitlines()]
    assert sum(record.get("open", False) for record in records) == 1024
    assert sum(record["count"] for record in records if record["type"] == "dropped") == 6


def test_a_pool_works_in_the_span_that_submits(job):
    trace = job("""
if __name__ == "__main__":
    with flowfs.span("making"):
        import concurrent.futures as futures, multiprocessing.pool as pools
        threads, processes = futures.ThreadPoolExecutor(2), futures.ProcessPoolExecutor(2)
        old_threads, old_processes = pools.ThreadPool(2), pools.Pool(2)
    for name in "ab":
        with flowfs.span(name):
            threads.submit(lambda submit: touch(submit), submit=f"{name}0").result()
            list(processes.map(touch, [f"{name}1"]))
            old_threads.map(touch, [f"{name}2"])
            list(old_processes.imap(touch, [f"{name}3"]))
            old_processes.apply_async(func=touch, args=[f"{name}4"]).get()
    threads.submit(touch, "thread").result()
    old_processes.map(touch, ["process"])""").trace
    assert places(trace) == {"thread": "", "process": "",
                             **{f"{name}{i}": name for name in "ab" for i in range(5)}}


def test_commands_lie_in_the_span_of_the_thread_that_starts_them(job):
    run = job("""
import asyncio, subprocess, threading
os.chdir(sys.argv[1])
os.putenv("FROM_C", "c")

async def in_task(name):
    await (await asyncio.create_subprocess_exec("mkdir", name)).wait()

def work(name):
    with flowfs.span(name):
        subprocess.run(f"mkdir {name}0$FROM_C", shell=True)
        subprocess.run(["/bin/mkdir", f"{name}1"], close_fds=False, env=dict(os.environ))
        assert os.system(f"mkdir '{name}2'$0; exit 3") == 3 << 8
        os.popen(f"mkdir {name}3").close()
        os.spawnlp(os.P_WAIT, "mkdir", "mkdir", f"{name}4")
        asyncio.run(in_task(f"{name}5"))

threads = [threading.Thread(target=work, args=[name]) for name in "ab"]
[thread.start() for thread in threads], [thread.join() for thread in threads]
os.system("mkdir outside")
assert "_FLOWFS_SPAN" not in os.environ""")
    assert "Traceback" not in run.stderr
    assert places(run.trace) == {"outside": "", **{
        name + end: name for name in "ab" for end in ["0c", "1", "2sh", "3", "4", "5"]}}


def test_what_outlasts_a_span_goes_to_the_one_around(flowfs, job):
    run = job("""
import asyncio, concurrent.futures, subprocess

def follow(name, orders, answers):
    for line in orders:
        touch(name + line.strip())
        print(file=answers, flush=True)

def pipes():
    ends = [open(fd, mode) for _ in range(2) for fd, mode in zip(os.pipe(), "rw")]
    return (ends[0], ends[3]), (ends[1], ends[2])

def order(when):
    for orders, answers in followers:
        print(when, file=orders, flush=True)
        answers.readline()

with flowfs.span("outer"):
    with flowfs.span("inner"):
        theirs, ours = pipes()
        if os.fork() == 0:
            ours[0].close()
            follow("fork", *theirs)
            os._exit(0)
        shell = subprocess.Popen(f"while read w; do mkdir {sys.argv[1]}/command$w; echo; done",
                                 shell=True, stdin=-1, stdout=-1, text=True)
        theirs, also_ours = pipes()
        concurrent.futures.ThreadPoolExecutor().submit(follow, "pool", *theirs)
        followers = [ours, also_ours, (shell.stdin, shell.stdout)]
        order(1)
    order(2)
order(3)
[orders.close() for orders, _ in followers], shell.wait(), os.wait()

async def background(gate):
    with flowfs.span("background"):
        await gate.wait()
        touch("task")

async def main():
    gate = asyncio.Event()
    with flowfs.span("main"):
        with flowfs.span("launch"):
            task = asyncio.create_task(background(gate))
            await asyncio.sleep(0)
        gate.set()
        await task

asyncio.run(main())""")
    assert places(run.trace) == {"task": "main/background", **{
        f"{name}{when}": place for name in ("fork", "command", "pool")
        for when, place in enumerate(["outer/inner", "outer", ""], 1)}}
    report = json.loads(flowfs("report", "--json", "--op", "mkdir", run.trace_path).stdout)
    assert {row["name"]: row["requests"] for row in report["spans"]} == {
        "outer": 6, "inner": 3, "main": 1, "background": 1, "launch": 0}


COMMANDS = r"""
#include <flowfs/span.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    char *words[] = {"mkdir", "spawn", NULL};
    extern char **environ;
    FILE *late;
    pid_t pid;

    chdir(argv[1]);
    flowfs_begin("io", "outer");
    {
        FLOWFS_SPAN("io", "inner");
        printf("%d", WEXITSTATUS(system("mkdir 'system '$0; exit 3")));
        printf("%d", WEXITSTATUS(pclose(popen("mkdir popen; exit 4", "r"))));
        posix_spawnp(&pid, "mkdir", NULL, NULL, words, environ);
        wait(NULL);
        if (fork() == 0)
            execlp("mkdir", "mkdir", "fork", NULL);
        wait(NULL);
        late = popen("cat; mkdir late", "w");
    }
    pclose(late);
    flowfs_end();
    return system("mkdir none") || !system(NULL);
}
"""


def test_commands_of_a_c_program(flowfs, store, way):
    system.require("cc")
    Path("commands.c").write_text(COMMANDS)
    system.run("cc", "-o", "commands", "commands.c", *Library(flowfs).flags)
    run = flowfs.run(store, ["./commands", store], *way)
    assert places(run.trace) == {"late": "outer", "none": "", **dict.fromkeys(
        ["system sh", "popen", "spawn", "fork"], "outer/inner")}
    Path("bare").mkdir()
    assert run.stdout == system.run("./commands", "bare").stdout == "34"


def test_spans_of_c_and_python_nest(job):
    trace = job("""
c = flowfs._library
with flowfs.span("a"):
    c.flowfs_int(b"n", 1)
    c.flowfs_begin(None, b"b")
    with flowfs.span("c"):
        touch("c")
    touch("b")
    c.flowfs_end()
    touch("a")
flowfs.span("left").__enter__()""").trace
    assert places(trace) == {"a": "a", "b": "a/b", "c": "a/b/c"}
    assert trace.one("span", name="a", int_n=1) and trace.one("span", name="left", open=None)


DECORATED = """
import abc, asyncio, copy, dataclasses, functools, inspect, pickle, types, warnings, weakref
span = flowfs.span
warnings.simplefilter("error")

class Base(abc.ABC):
    @span("subclass")
    def __init_subclass__(cls): cls.seen = True
    @abc.abstractmethod
    @span("abstract")
    def method(self): pass

class Loader(Base):
    static = span("static")(staticmethod(lambda x: x))
    klass = span("class")(classmethod(lambda cls: cls.__name__))
    size = span("property")(property(lambda self: 3, lambda self, value: None))
    once = span("once")(functools.cached_property(lambda self: 4))
    cached = span("cached")(functools.lru_cache()(lambda self, x: x))
    builtin = span("builtin")(len)
    @span("method")
    def method(self, self_=1, *, args=2): "Doc."; return self_ + args

@span("made")
@dataclasses.dataclass
class Shard:
    n: int

class Model:
    def __call__(self, x): return x
    def __len__(self): return 7

def work(): return 5
@span("named")
def named(): return 6
@span("wait")
async def wait(x): return x
@span("stream")
async def stream():
    try:
        yield (yield 1)
    finally:
        await asyncio.sleep(0)
@span("old")
@types.coroutine
def old(): yield

async def main():
    global left
    cancelled = asyncio.ensure_future(wait(0))
    cancelled.cancel()
    left = stream()
    return await wait(1), await old(), await left.asend(None), await left.asend(2)

loader, model = Loader(), span("model")(Model())
model.mode = "eval"
for use in '''Loader.seen, Base.__abstractmethods__
loader.static(1), Loader.klass(), loader.size, setattr(loader, "size", 1), loader.once, loader.once
loader.cached(1), loader.cached(1), Loader.cached.cache_info().hits, loader.builtin("ab")
loader.method(args=5), loader.method == loader.method, weakref.WeakMethod(loader.method)()()
inspect.signature(loader.method), loader.method.__doc__, inspect.isfunction(named), named.__name__
isinstance(Shard(1), Shard), pickle.loads(pickle.dumps(Shard(2))), type("Sub", (Shard,), {})(3).n
model(8), len(model), model.mode, isinstance(model, Model), copy.deepcopy(model).mode
pickle.loads(pickle.dumps(span("work")(work)))(), pickle.loads(pickle.dumps(named)) is named
inspect.iscoroutinefunction(wait), inspect.isasyncgenfunction(stream), asyncio.run(main())
span("partial")(functools.partial(work))(), span("number")(9), pickle.dumps(os.system) > b""
wait()'''.splitlines():
    try:
        print(eval(use))
    except TypeError as error:
        print(error)
"""


def test_a_decorator_works_on_whatever_it_works_on_without_flowfs(flowfs, store):
    bare = system.run(*PYTHON, "-c", START + DECORATED)
    run = flowfs.run(store, [*PYTHON, "-c", START + DECORATED])
    assert run.stdout == bare.stdout and bare.stdout.count("\n") == 11
    assert "Warning" not in run.stderr and "Traceback" not in run.stderr
    assert Counter(stacks(run.trace)) == {
        "subclass": 1, "static": 1, "class": 1, "property": 2, "once": 1, "cached": 2, "builtin": 1,
        "method": 2, "made": 3, "model": 1, "work": 1, "wait": 1, "old": 1, "stream": 3,
        "partial": 1}
