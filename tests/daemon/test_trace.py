"""What the trace says about names, callers and caches."""
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import KIB, MIB, system
from harness.system import python
from harness.trace import Trace


def test_awkward_names_are_recoverable(mount):
    names = [b"bad\xff", b"bad\xfe", b'new\nline"q', b"back\\slash\t\x01", "é𝄞\u2028".encode(),
             b"\xed\xa0\x80", b"\xc0\xaf"]
    m = mount()
    for name in names:
        (m / os.fsdecode(name)).touch()
    assert [bytes.fromhex(r["path_hex"]) if "path_hex" in r else r["path"].encode()
            for r in sorted(m.unmount().ops("create"), key=lambda r: r["flow"])
            ] == [b"/" + name for name in names]


def test_a_second_thread_has_its_own_tid(flowfs, store):
    code = """
import threading
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
thread = threading.Thread(target=os.write, args=(fd, b"x"))
thread.start()
thread.join()
print(os.getpid(), thread.native_id)
"""
    run = flowfs.run(store, ["env", "OMPI_COMM_WORLD_RANK=7", *python(code, store / "f")])
    pid, tid = map(int, run.stdout.split())
    write = run.trace.op("write")
    assert (write["pid"], write["tid"], write["rank"]) == (pid, tid, 7) and pid != tid


def test_rank_and_job_come_from_the_launcher(mount):
    launchers = {f"{name}=3": 3 for name in (
        "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "FLUX_TASK_RANK",
        "SLURM_PROCID")}
    launchers |= {"SLURM_PROCID=0 PMIX_RANK=5": 5, "PMI_RANK=0": 0, "PMI_RANK=x": None, "": None}
    m = mount()
    for i, variables in enumerate(launchers):
        system.run("env", "SLURM_JOB_ID=81723", "PRIVATE=unrelated-value", *variables.split(),
                   "mkdir", m / str(i))
    trace = m.unmount()
    for i, rank in enumerate(launchers.values()):
        pid = trace.op("mkdir", path=f"/{i}", rank=rank)["pid"]
        assert trace.one("process", pid=pid, comm="mkdir", rank=rank, uid=0)["job"] == "81723"
    assert b"unrelated-value" not in m.trace_path.read_bytes()


def test_a_process_is_described_again_after_exec(flowfs, store):
    script = f": >{store}/f; PMI_RANK=2 exec mkdir {store}/d"
    trace = flowfs.run(store, ["sh", "-c", script]).trace
    pid = trace.op("create", rank=None)["pid"]
    assert trace.op("mkdir", pid=pid)["rank"] == 2
    records = sorted(trace.select("process", pid=pid), key=lambda record: record["ts_us"])
    assert [record["comm"] for record in records] == ["sh", "mkdir"]


def test_writeback_carries_the_opener(flowfs, store, cache):
    code = """
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
os.ftruncate(fd, 4096)
pages = mmap.mmap(fd, 4096)
pages[:2] = b"ok"
pages.flush()
print(os.getpid())
"""
    run = flowfs.run(store, ["env", "PMI_RANK=4", *python(code, store / "f")], "--cache", cache)
    write = run.trace.op("write", writeback=True)
    assert (write["pid"], write["rank"]) == (int(run.stdout), 4)
    assert write["open_flow"] == run.trace.op("create")["flow"]
    assert (store / "f").read_bytes()[:2] == b"ok"


def test_paths_follow_renames_and_unlinks(mount):
    m = mount()
    (m / "d").mkdir()
    with open(m / "d/f", "wb", buffering=0) as file:
        file.write(b"1")
        os.rename(m / "d", m / "e")
        file.write(b"2")
        os.unlink(m / "e/f")
        file.write(b"3")
    trace = m.unmount()
    writes = [trace.op("write", offset=i, open_flow=trace.op("create")["flow"]) for i in range(3)]
    assert [(r["path"], r.get("deleted")) for r in writes] == [
        ("/d/f", None), ("/e/f", None), ("/e/f", True)]


def test_each_request_of_many_threads_has_one_record(mount, engine):
    m = mount("--engine", engine)

    def write(name):
        with open(m / name, "wb", buffering=0) as file:
            for _ in range(1000):
                file.write(b"x")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, "abcdefgh"))
    assert sorted((r["path"], r["offset"]) for r in m.unmount().ops("write")) == [
        (f"/{name}", offset) for name in "abcdefgh" for offset in range(1000)]


def test_categories_choose_what_is_recorded(flowfs, store):
    command = ["sh", "-c", f"echo x >{store}/f; sync {store}/f; ls {store}"]
    chosen = flowfs.run(store, command, "--categories", "data,sync,cpu").trace.select("op")
    assert sorted(record["op"] for record in chosen) == ["fsync", "write"]
    assert all("cpu_ns" in record for record in chosen)
    assert not any("cpu_ns" in record for record in flowfs.run(store, command).trace.records)


def test_a_hung_trace_disk_costs_records_and_they_are_counted(flowfs, store, freezable):
    m = flowfs.mount(store, "--buffer-size", "1", trace=freezable.path / "trace.jsonl")
    deep = m.path.joinpath(*["d" * 250] * 12)  # long records fill the buffer sooner
    deep.mkdir(parents=True)
    with open(deep / "f", "wb", buffering=0) as file, freezable.hung():
        for _ in range(2000):
            file.write(b"x")
    trace = m.unmount(drops=True)
    assert 0 < 2000 - len(trace.ops("write")) <= trace.footer["dropped"]
    assert trace.footer["requests"] > 2000


def test_the_trace_may_lie_inside_the_mounted_directory(flowfs, store):
    flowfs("run", "--trace", store / "t.jsonl", store, "--", "sh", "-c",
           f"echo x >{store}/f; sleep 0.3")
    assert [record["path"] for record in Trace(store / "t.jsonl").ops("write")] == ["/f"]


def test_no_cache_shows_every_call_at_its_size(mount):
    sizes = [1, 511, 4096, 47008, 512 * KIB]
    m = mount()
    with open(m / "f", "w+b", buffering=0) as file:
        for size in sizes:
            file.write(bytes(size))
        for size in sizes * 2:
            os.pread(file.fileno(), size, 0)
        for _ in range(10):
            os.fstat(file.fileno())
    trace = m.unmount()
    assert sorted(record["size"] for record in trace.ops("write")) == sizes
    assert sorted(record["size"] for record in trace.ops("read")) == sorted(sizes * 2)
    assert len(trace.ops("stat", path="/f")) >= 10


@pytest.mark.parametrize("cache_mode", ["kernel", "writeback"])
def test_caches_absorb_calls(mount, store, cache_mode):
    m = mount("--cache", cache_mode)
    with open(m / "f", "w+b", buffering=0) as file:
        for _ in range(100):
            file.write(b"x" * 4096)
        for _ in range(100):
            assert os.pread(file.fileno(), 4096, 0) == b"x" * 4096
    trace = m.unmount()
    assert trace.header["cache"] == cache_mode
    assert len(trace.ops("read")) < 50
    if cache_mode == "kernel":
        assert len(trace.ops("write", writeback=None)) == 100
    else:
        assert 0 < len(trace.ops("write", writeback=True)) == len(trace.ops("write")) < 50
    assert (store / "f").read_bytes() == b"x" * 409600


def test_random_changes_match_a_model(mount, store, cache, engine):
    rng = random.Random(f"{cache} {engine}")
    m = mount("--cache", cache, "--engine", engine)
    model = bytearray()
    with open(m / "f", "w+b", buffering=0) as file:
        for step in range(300):
            offset, size = rng.randrange(MIB), 1 + rng.randrange(1 << rng.randrange(1, 18))
            action = rng.choice(["write", "write", "read", "read", "truncate"])
            if action == "read":
                same = os.pread(file.fileno(), size, offset) == model[offset:offset + size]
                assert same, f"step {step}"
                continue
            model.extend(bytes(max(0, offset - len(model))))
            if action == "write":
                model[offset:offset + size] = data = rng.randbytes(size)
                os.pwrite(file.fileno(), data, offset)
            else:
                del model[offset:]
                file.truncate(offset)
    m.unmount()
    same = (store / "f").read_bytes() == model
    assert same
