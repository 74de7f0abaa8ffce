"""Real jobs. The first finding names what was wrong with each, and a healthy one blames nobody."""
import json
import random

import pytest

from harness import KIB, MIB, system
from harness.plans import kinds

BLAME = {"straggler", "slow_host", "slow_process", "slow_file", "slow_directory", "slow_span_value"}


def shell(script):
    return ["bash", "-ec", script]


def ranks(script):
    """SCRIPT as four ranks side by side, each with its number in $r."""
    return shell(f"for r in 0 1 2 3; do (export PMI_RANK=$r; {script}) & done; wait")


def samples(store, count=120, size=20 * KIB, classes=4):
    for number in range(count):
        directory = store / f"class{number % classes}"
        directory.mkdir(exist_ok=True)
        (directory / f"{number}.jpg").write_bytes(bytes(size))


# Four workers. With "apart", each keeps to one class; else all draw from all.
LOADER = """
import glob, random
paths = sorted(glob.glob("store/class*/*.jpg"))
for worker in range(4):
    if os.fork() == 0:
        os.write(1, f"{worker} {os.getpid()}\\n".encode())
        for epoch in range(4):
            random.Random(epoch).shuffle(paths)
            for path in ([path for path in paths if f"class{worker}" in path]
                         if sys.argv[1] == "apart" else paths[worker::4]):
                with open(path, "rb") as file:
                    sum(file.read())
        os._exit(0)
for worker in range(4):
    os.wait()
"""

TRANSFERS = """
import random
verb, size, first, count, order = sys.argv[1], *map(int, sys.argv[2:5]), sys.argv[5]
fd = os.open("store/big", os.O_RDWR | os.O_CREAT)
offsets = [first + i * size for i in range(count)]
if order == "shuffled":
    random.Random(1).shuffle(offsets)
for offset in offsets:
    os.pread(fd, size, offset) if verb == "read" else os.pwrite(fd, bytes(size), offset)
    if order == "synced":
        os.fsync(fd)
"""

THINKER = """
import time
fd = os.open(f"store/{os.environ['PMI_RANK']}", os.O_WRONLY | os.O_CREAT)
for i in range(25):
    time.sleep(0.1 if os.environ["PMI_RANK"] == "1" else 0)
    os.write(fd, bytes(4096))
"""

APPENDERS = ranks("dd if=/dev/zero of=store/log bs=4k count=20 oflag=append conv=notrunc")
WRITERS = ranks("dd if=/dev/zero of=store/$r bs=64k count=30")


def sparse_file(store):
    with open(store / "big", "wb") as file:
        file.truncate(256 * MIB)


def cached_file(store):
    """So that the store costs next to nothing. A hole's first read has to find memory for it."""
    sparse_file(store)
    system.run("dd", f"if={store / 'big'}", "of=/dev/null", "bs=1M", "count=120")


def search_path(store):
    for number in range(60):
        (store / f"lib{number}").mkdir()
    for number in range(20):
        (store / "lib59" / f"module{number}.py").touch()


IMPORTS = """
for module in range(20):
    next(path for path in (f"store/lib{n}/module{module}.py" for n in range(60))
         if os.path.exists(path))
"""


def cause(name, first, command, *options, prepare=None, advice=""):
    return pytest.param(first, command, options, prepare, advice, id=name)


CAUSES = [
    cause("hung-write", dict(kind="stall"), WRITERS,
          "--timeout", "1s", "--inject", "op=write,rank=1,after=10,count=1,hang"),
    cause("overdue-span", dict(kind="span_timeout", name="connect"),
          shell("ls store; flowfs span --timeout 100ms connect -- sleep 0.5")),
    cause("slow-rank", dict(kind="straggler", rank=2), WRITERS,
          "--inject", "op=write,rank=2,delay=40ms"),
    cause("rank-with-slow-metadata", dict(kind="straggler", rank=3),
          ranks("touch store/$r.{1..30}"), "--inject", "op=create,rank=3,delay=40ms"),
    cause("held-up-rank", dict(kind="straggler", rank=1),
          [*ranks('"$@"'), "bash", *system.python(THINKER)]),
    cause("slow-file", dict(kind="slow_file", path="/class3/7.jpg"), system.python(LOADER, "mixed"),
          "--inject", "op=open,path=7.jpg,delay=400ms", prepare=samples),
    cause("small-writes", dict(kind="small_io", op="write"),
          shell("dd if=/dev/zero of=store/f bs=512 count=1100"),
          "--inject", "op=write,delay=1ms", advice="dd's bs"),
    cause("misaligned-writes", dict(kind="misaligned_io", op="write"),
          system.python(TRANSFERS, "write", 64 * KIB, 100, 150, "plain"),
          "--inject", "op=write,delay=5ms"),
    cause("random-reads", dict(kind="random_io", op="read"),
          system.python(TRANSFERS, "read", 64 * KIB, 0, 150, "shuffled"),
          "--inject", "op=read,delay=5ms", prepare=sparse_file),
    cause("fsync-after-each-write", dict(kind="fsync"),
          system.python(TRANSFERS, "write", 4 * KIB, 0, 60, "synced"),
          "--inject", "op=fsync,delay=10ms"),
    cause("long-search-path", dict(kind="metadata"), system.python(IMPORTS),
          "--inject", "op=lookup,path=*.py,delay=1ms", prepare=search_path, advice="search paths"),
    cause("writers-take-turns", dict(kind="serialised", path="/log"), APPENDERS,
          "--inject", "op=write,delay=10ms"),
    cause("flowfs-itself", dict(kind="overhead"),
          shell("dd if=store/big of=/dev/null bs=4k count=30000"), prepare=cached_file,
          advice="--shortcut"),
]
# As docs/always-on.md says.
NEED_RECORDS = ["held-up-rank", "writers-take-turns", "flowfs-itself"]


@pytest.mark.parametrize("first, command, options, prepare, advice", CAUSES)
def test_the_first_finding_names_the_cause(flowfs, store, report, first, command, options, prepare,
                                           advice):
    if prepare:
        prepare(store)
    run = flowfs.run(store, command, *options, status=None)
    findings = report(run.trace_path)["findings"]
    assert findings and first.items() <= findings[0].items(), findings
    assert advice in findings[0]["advice"] and "weight" not in findings[0]
    assert not BLAME & {finding["kind"] for finding in findings[1:]}, findings


@pytest.mark.parametrize("further, first, command, options, prepare, advice", [
    pytest.param(job.id not in ("slow-rank", "random-reads"), *job.values, id=job.id)
    for job in CAUSES if job.id not in NEED_RECORDS])
def test_sums_give_the_same_first_finding(flowfs, store, report, further, first, command, options,
                                          prepare, advice):
    test_the_first_finding_names_the_cause(flowfs, store, report, first, command,
                                           [*options, "--min-duration", "1s"], prepare, advice)


def test_a_slow_worker_is_named_once(flowfs, store, report):
    samples(store, 40)
    run = flowfs.run(store, system.python(LOADER, "apart"),
                     "--inject", "op=open,path=/class2/*,delay=30ms")
    pid = int(dict(map(str.split, run.stdout.splitlines()))["2"])
    found = report(run.trace_path)
    assert (found["findings"][0]["kind"], found["findings"][0]["pid"]) == ("slow_process", pid)
    assert not BLAME & set(kinds(found)[1:])
    assert found["processes"][0]["pid"] == pid and found["processes"][0]["io_share"] > 0.5
    assert found["directories"][1]["path"] == "/class2"


# Six workers, of which two read each shard. A shard's files are a directory, or lie among the rest.
SHARDS = """
import subprocess
sys.path.insert(0, sys.argv[1])
import flowfs
layout, how = sys.argv[2:]
for worker in range(6):
    if os.fork() == 0:
        shard = worker % 3
        paths = [layout.format(shard=shard, worker=worker, n=n) for n in range(20)]
        with flowfs.span("epoch", n=0), flowfs.span("load", shard=shard, worker=worker):
            if how == "command":
                subprocess.run(["cat", *paths])
            else:
                for path in paths:
                    with flowfs.span("sample"):
                        open(path).close()
        os._exit(0)
for worker in range(6):
    os.wait()
"""


@pytest.mark.parametrize("layout, slow, how, expected", [
    ("store/data/{shard}/{worker}/{n}", "/data/1/*", "itself",
     dict(kind="slow_directory", path="/data/1")),
    ("store/data/{shard}.{worker}.{n}", "/data/1.*", "itself",
     dict(kind="slow_span_value", name="load", key="shard", value=1)),
    ("store/data/{shard}.{worker}.{n}", "/data/1.*", "command",
     dict(kind="slow_span_value", name="load", key="shard", value=1)),
])
def test_what_slow_workers_share_is_named_once(flowfs, sandbox, store, report, layout, slow, how,
                                               expected):
    for worker in range(6):
        for n in range(20):
            path = sandbox.path / layout.format(shard=worker % 3, worker=worker, n=n)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    flowfs("library", "sdk")
    run = flowfs.run(store, system.python(SHARDS, "sdk/share/flowfs/python", layout, how),
                     "--inject", f"op=open,path={slow},delay=80ms")
    [finding] = [found for found in report(run.trace_path)["findings"] if found["kind"] in BLAME]
    assert expected.items() <= finding.items() and "2 processes" in finding["text"]


@pytest.mark.parametrize("earlier", [None, "bash"])
def test_a_process_record_may_follow_its_requests(flowfs, store, report, earlier):
    samples(store, 40)
    run = flowfs.run(store, system.python(LOADER, "apart"),
                     "--inject", "op=open,path=/class2/*,delay=30ms")
    pid = int(dict(map(str.split, run.stdout.splitlines()))["2"])
    [record] = run.trace.select("process", pid=pid)
    records = [other for other in run.trace.records if other != record]
    records.insert(records.index(run.trace.ops("open", pid=pid)[5]), record)
    if earlier:
        records.insert(1, record | dict(comm=earlier, ts_us=record["ts_us"] - 1000))
    run.trace_path.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert [(finding["kind"], finding.get("pid")) for finding in report(run.trace_path)["findings"]
            if finding["kind"] in BLAME] == [("slow_process", pid)]


def test_a_slow_host_is_named_and_not_its_ranks(flowfs, sandbox, report):
    runs = []
    for number in range(2):
        store = sandbox.mkdir(f"store{number}")
        host = flowfs.through("unshare", "--uts", "sh", "-c", f'hostname n{number}; exec "$@"', "-")
        runs.append(host.start(store, shell(
            f"for r in {2 * number} {2 * number + 1}; do "
            f"PMI_RANK=$r dd if=/dev/zero of={store}/$r bs=64k count=30 & done; wait"),
            *["--inject", "op=write,delay=40ms"] * number))
    found = report(*[run.finish().trace_path for run in runs])
    assert (found["findings"][0]["kind"], found["findings"][0]["host"]) == ("slow_host", "n1")
    assert not BLAME & set(kinds(found)[1:])


def sources(store):
    """Units of very different sizes, whose headers lie at the end of a search path."""
    chance = random.Random(1)
    for number in range(8):
        (store / f"include{number}").mkdir()
    for number in range(20):
        (store / f"include7/h{number}.h").write_text(f"int h{number}(void);\n")
    for number in range(12):
        (store / f"u{number}.c").write_text(
            "".join(f"#include <h{header}.h>\n" for header in range(20))
            + "".join(f"int u{number}_{i}(int x) {{ return x * {i}; }}\n"
                      for i in range(chance.choice([1, 10, 400]))))


def tree(store):
    chance = random.Random(1)
    for number in range(150):
        directory = store / "tree" / str(number % 7)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / str(number)).write_bytes(bytes(int(2 ** chance.uniform(0, 21))))


HEALTHY = {
    "ior": (lambda: system.mpirun(4, *"ior -F -w -r -e -t 1m -b 16m -o store/f".split()), None),
    "mdtest": (lambda: system.mpirun(4, *"mdtest -n 150 -w 100 -e 100 -d store".split()), None),
    "even-ranks": (lambda: system.mpirun(4, *shell(
        "f=store/$OMPI_COMM_WORLD_RANK; dd if=/dev/zero of=$f bs=1M count=16 conv=fsync; "
        "cat $f >/dev/null")), None),
    "many-files": (lambda: "fio --name=j --directory=store --ioengine=filecreate --nrfiles=150 "
                           "--filesize=4k --openfiles=1 --numjobs=4 --fallocate=none".split(),
                   None),
    "build": (lambda: shell("cd store; ls *.c | xargs -P3 -n1 cc -c $(printf -- '-I%s ' include*); "
                            "ar rc all.a *.o"), sources),
    "loader": (lambda: system.python(LOADER, "mixed"), samples),
    "copy": (lambda: shell("cp -r store/tree store/copy; tar cf store/all.tar -C store copy"),
             tree),
}


@pytest.mark.parametrize("job", [
    pytest.param(job, marks=[system.needs(job)] if job in ("ior", "mdtest") else [])
    for job in HEALTHY])
def test_a_healthy_job_blames_nobody_in_two_screens(flowfs, store, report, job):
    command, prepare = HEALTHY[job]
    if prepare:
        prepare(store)
    trace = flowfs.run(store, command()).trace_path
    findings = report(trace)["findings"]
    assert not BLAME & {finding["kind"] for finding in findings}, findings
    if job not in ("ior", "even-ranks"):
        assert not [finding for finding in findings
                    if "IOR" in finding["advice"] or "MPI" in finding["advice"]]
    lines = flowfs("report", trace).stdout.splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 80
