"""What the readers make of the calls of MPI-IO, HDF5 and PnetCDF, in made-up traces."""
import csv
import io
import json
from pathlib import Path

import pytest

from harness import MIB

START = 1_800_000_000_000_000
MS = 10**6
S = 10**9


class Job:
    """Each rank has a clock of its own, which its calls advance."""

    def __init__(self, hosts="aaaa"):
        self.hosts = hosts
        self.now = [MS] * len(hosts)
        self.flow = 0
        self.sequences = {}
        self.records = {host: [] for host in hosts}
        self.pid = 100
        self.ranks = range(len(hosts))
        self.announce()

    def announce(self):
        for rank in self.ranks:
            self.add(rank, "process", self.now[rank], comm="sim", world_size=len(self.hosts))

    def add(self, rank, type, at_ns, **fields):
        self.records[self.hosts[rank]].append(
            {"type": type, "ts_us": START + at_ns // 1000, "pid": self.pid + rank,
             "tid": self.pid + rank, "rank": rank, **fields})

    def next_flow(self):
        self.flow += 1
        return self.flow

    def write(self, rank, ns, size=MIB, span=None, hangs=False):
        fields = {"op": "write", "flow": self.next_flow(), "path": "/f", "size": size,
                  "offset": self.flow * size, "via": "shortcut", **({"span": span} if span else {})}
        if hangs:
            self.add(rank, "slow", self.now[rank], age_ns=S, **fields)
        else:
            self.add(rank, "op", self.now[rank], dur_ns=ns, io_ns=ns, ret=size, **fields)
        self.now[rank] += ns

    def call(self, rank, name, ns=MS, file="/s/f", ranks=None, inside=None, end="ended", **values):
        """NS follow what lies INSIDE. END may be "open", or "lost" with the trace's end."""
        comp = ("hdf5" if name.startswith("H5") else "pnetcdf" if name.startswith("ncmpi") else
                "mpiio" if name.startswith("MPI_File") else "mpi")
        fields = {"name": name, "comp": comp, "flow": self.next_flow(), **values}
        if comp != "mpi":
            fields["text_file"] = file
        if ranks:
            key = rank, file, ranks
            self.sequences[key] = self.sequences.get(key, 0) + 1
            fields.update(text_ranks=ranks, int_sequence=self.sequences[key], int_collective=1)
        start = self.now[rank]
        if inside:
            inside(fields["flow"])
        self.now[rank] += ns
        if self.now[rank] - start > S and comp != "mpi":
            self.add(rank, "slow", start, op="span", cat="app", age_ns=S, **fields)
        if end != "lost":
            self.add(rank, "span", start, dur_ns=self.now[rank] - start, **fields,
                     **({"open": True} if end == "open" else {}))

    def together(self, name, who=None, ranks="0-3", **options):
        for rank in self.ranks if who is None else who:
            self.call(rank, name, ranks=ranks, **options)

    def stick(self, who, name="MPI_File_write_all", end="open", **options):
        self.together(name, who, ns=5 * S, end=end, **options)

    def transfer(self, rank, dataset, size, ns, collective, pieces=1, name="H5Dwrite", own_ns=0):
        values = {"text_access": "write", "int_bytes": size}
        if collective is not None:
            values["int_collective"] = collective

        def requests(flow):
            for _ in range(pieces):
                self.write(rank, ns // pieces, size // pieces, flow)

        def lower(flow):
            self.call(rank, "MPI_File_write_at" + "_all" * collective, ns // 10, inside=requests,
                      **values, **({"span": flow} if flow else {}))

        if dataset:
            self.call(rank, name, own_ns or ns // 10, text_dataset=dataset, **values,
                      inside=requests if collective is None else lower)
        else:
            lower(None)

    def save(self, footer=True, ahead_s={}):
        for host, records in self.records.items():
            ops = sum(record["type"] == "op" for record in records)
            end = max(self.now[rank] for rank in self.ranks if self.hosts[rank] == host)
            lines = [{"type": "header", "format": "flowfs", "version": 1, "pid": 9, "host": host,
                      "ts_us": START, "mount": "/s", "capture": "shortcut", "command": ["sim"]},
                     *records,
                     *[{"type": "footer", "ts_us": START + end // 1000, "requests": ops,
                        "ops": ops, "status": 0}] * footer]
            Path(host).write_text("".join(
                json.dumps({**line, "ts_us": line["ts_us"] + ahead_s.get(host, 0) * 10**6},
                           separators=(",", ":")) + "\n" for line in lines))
        return list(self.records)


def opened(hosts="aaaa"):
    job = Job(hosts)
    job.together("MPI_File_open")
    return job


@pytest.fixture
def report(flowfs):
    return lambda *args: json.loads(flowfs("report", "--json", *args).stdout)


@pytest.fixture
def text(flowfs):
    return lambda *args: " ".join(flowfs("report", *args).stdout.split())


def kinds(report):
    return [finding["kind"] for finding in report["findings"]]


def absent(report):
    return [each["rank"] for each in report["findings"] if each["kind"] == "absent_rank"]


def two_datasets():
    job = opened("aabb")
    for rank in job.ranks:
        job.transfer(rank, "/together", 4 * MIB, 10 * MS, 1)
        for _ in range(50):
            job.transfer(rank, "/apart", 4096, MS, 0)
    return job.save()


def test_layers_and_datasets_add_up_across_hosts(report, text):
    found = report(*two_datasets())
    size = 16 * MIB + 200 * 4096
    hdf5, mpiio = found["layers"]
    assert (hdf5["calls"], hdf5["collective"], hdf5["bytes_written"]) == (204, 4, size)
    assert (hdf5["dur_ns"], hdf5["own_ns"], mpiio["own_ns"]) == (288 * MS, 24 * MS, 28 * MS)
    assert hdf5["below"] == {"calls": 204, "call_bytes": size, "call_ns": 264 * MS, "requests": 204,
                             "bytes_read": 0, "bytes_written": size, "request_ns": 240 * MS}
    assert [(each["file"], each["name"], each["calls"], each["collective"], each["bytes_written"])
            for each in found["datasets"]] == [("/s/f", "/apart", 200, 0, 200 * 4096),
                                               ("/s/f", "/together", 4, 4, 16 * MIB)]
    first = found["findings"][0]
    assert (first["kind"], first["name"]) == ("independent_io", "/apart")
    assert "H5Pset_dxpl_mpio" in first["advice"] and kinds(found).count("independent_io") == 1
    shown = text("a", "b")
    assert "f:/apart 200 0" in shown and "HDF5 204 4" in shown and "Spans" not in shown
    assert len(report("--path", "/f", "a")["datasets"]) == 2
    assert not report("--path", "/g", "a")["layers"]
    assert "independent_io" not in kinds(report("--rank", "0-2", "a", "b"))


def test_the_exports_have_the_layers(flowfs):
    def export(format):
        return flowfs("export", "--format", format, "--output", "-", "a").stdout

    two_datasets()
    rows = [row for row in csv.DictReader(io.StringIO(export("csv")))
            if row["text_dataset"] == "/apart"]
    assert [(row["int_bytes"], row["int_collective"]) for row in rows] == [("4096", "0")] * 100
    assert export("dftracer").count('"cat":"HDF5"') == 102
    assert export("perfetto").count('"cat":"hdf5"') == 102


def test_time_in_calls_is_io_once(report):
    job = Job()
    for rank in job.ranks:
        for _ in range(10):
            job.now[rank] += 4 * MS
            job.call(rank, "H5Dwrite", MS, inside=lambda outer: job.call(
                rank, "MPI_File_write_all", 5 * MS if rank else 4 * MS, span=outer,
                inside=lambda inner: rank or job.write(rank, MS, span=inner)))
    verdict = report(*job.save())["job"]
    assert (verdict["io_bound"], verdict["processes"]) == ("yes", 4)
    assert verdict["io_share"] == pytest.approx(60 / 96, abs=0.001)


@pytest.mark.parametrize("opened_by, dataset, collective, size, pieces, advice", [
    ("0-3", None, 0, 4096, 1, "MPI_File_write_at_all"),
    ("0-3", None, 0, MIB, 32, "MPI_File_write_at_all"),
    ("0-3", None, 1, MIB, 32, "romio_cb_write"),
    ("0-3", "t", 0, 4096, 1, "ncmpi_put_*_all"),
    ("0-3", None, 0, MIB, 3, None),
    ("0-3", None, 1, 4096, 1, None),
    ("self", None, 0, 4096, 1, None),
    (None, "t", None, 4096, 1, None),
])
def test_advice_for_collectives_is_given_where_they_help(report, opened_by, dataset, collective,
                                                         size, pieces, advice):
    job = Job()
    for rank in job.ranks:
        if opened_by:
            job.call(rank, "MPI_File_open", ranks=opened_by.replace("self", str(rank)))
        for _ in range(30):
            job.transfer(rank, dataset, size, MS, collective, pieces, "ncmpi_put_vara")
    found = [each["advice"] for each in report(*job.save())["findings"]
             if each["kind"] == "independent_io"]
    assert [advice in each for each in found] == [True] * bool(advice)


@pytest.mark.parametrize("collective, ns, own_ns, advice", [
    (None, 100 * MS, 0, "chunks"), (None, MS, 100 * MS, "compression"), (1, 100 * MS, 0, "chunks"),
    (1, MS, 100 * MS, None), (None, 2 * MS, 0, None)])
def test_a_slow_dataset_is_named_but_not_for_its_waits(report, collective, ns, own_ns, advice):
    job = Job("a")
    for _ in range(5):
        job.transfer(0, "/usual", MIB, MS, collective)
        job.transfer(0, "/odd", MIB, ns, collective, own_ns=own_ns)
    assert [(each["kind"], each["name"], advice in each["advice"])
            for each in report(*job.save())["findings"]] == (
                [("slow_dataset", "/odd", True)] if advice else [])


def test_a_programs_own_span_may_have_a_librarys_tag(report, text):
    job = Job("a")
    job.add(0, "span", 0, dur_ns=S, name="dump", comp="hdf5", flow=1, int_bytes=-7)
    assert not report(*job.save())["layers"] and "Spans count" in text("a")


@pytest.mark.parametrize("hosts", ["aaaa", "aabb", "abcd"])
@pytest.mark.parametrize("does, words", [
    (lambda job: job.stick([2], "MPI_Barrier", ranks=None), "was in MPI_Barrier."),
    (lambda job: job.stick([2], "MPI_File_close"), "was in MPI_File_close on /s/f."),
    (lambda job: job.add(2, "span", MS, dur_ns=5 * S, name="solve", comp="app", flow=99, open=True),
     "was in the span 'solve'."),
    (lambda job: None, "Its last was MPI_File_open on /s/f.")],
    ids=["barrier", "close", "span", "nothing"])
def test_the_absent_rank_is_named_with_what_it_did(report, hosts, does, words):
    job = opened(hosts)
    job.stick([0, 1, 3])
    does(job)
    found = report(*job.save())
    assert kinds(found) == ["absent_rank"] and absent(found) == [2] and not found["incidents"]
    said = found["findings"][0]["text"]
    assert said.startswith("3 of 4 ranks entered MPI_File_write_all on /s/f; rank 2 did not.")
    assert words in said
    assert ("had ended" in said) == (hosts == "abcd" and "Its last" in words)


def test_a_hosts_own_trace_calls_no_rank_of_another_absent(report, text):
    job = opened("aabb")
    job.stick([0, 1, 3])
    job.stick([2], "MPI_File_close")
    job.save()
    assert not absent(report("a")) and absent(report("b")) == [2]
    assert text("a").startswith(
        "At least 2 of 4 ranks entered MPI_File_write_all on /s/f; ranks 2 and 3 left no record")
    assert absent(report("--rank", "0", "a", "b")) == [2]


def test_a_chain_leads_to_those_who_wait_for_nobody(report):
    job = Job("aaabbb")
    job.together("MPI_File_open", [0, 1, 2], "0-2", file="/s/one")
    job.together("MPI_File_open", [2, 3, 5], "2,3-5:2", file="/s/two")
    job.stick([0, 1], ranks="0-2", file="/s/one")
    job.stick([2], ranks="2,3-5:2", file="/s/two")
    job.stick([3], "MPI_Recv", ranks=None)
    found = report(*job.save())
    assert absent(found) == [5]
    assert [each["title"] for each in found["stuck_collectives"]] == [
        "1 of 3 ranks entered MPI_File_write_all on /s/two; ranks 3 and 5 did not."]


@pytest.mark.parametrize("reaches_mpiio", [False, True])
def test_a_call_above_mpiio_is_told_once(report, text, reaches_mpiio):
    job = opened()
    values = {"ranks": None, "text_dataset": "/t", "int_collective": 1}
    job.together("H5Dwrite", **values)
    for rank in 0, 1, 3:
        job.call(rank, "H5Dwrite", 0, end="open", **values, inside=lambda flow: (
            job.stick([rank], span=flow) if reaches_mpiio else
            job.stick([rank], "MPI_Allreduce", ranks=None, span=flow)))
    job.stick([2], "H5Fclose", ranks=None, int_collective=1)
    found = report(*job.save())
    assert absent(found) == [2] and len(found["stuck_collectives"]) == 1
    assert "H5Dwrite of /t" in text("a") and "was in H5Fclose on /s/f" in text("a")


@pytest.mark.parametrize("works, named", [(False, [2]), (True, [])])
def test_an_hdf5_call_that_does_not_say_what_it_is(report, works, named):
    job = opened()
    for rank in 0, 1, 3:
        job.call(rank, "H5Dwrite", 5 * S, end="lost", inside=lambda flow: works and job.call(
            rank, "MPI_File_write_at", span=flow, int_collective=0))
    assert absent(report(*job.save(footer=False))) == named


@pytest.mark.parametrize("hosts, named", [("aabb", [2]), ("abcd", [])])
def test_a_trace_without_its_end_says_what_it_can(report, hosts, named):
    job = opened(hosts)
    job.stick([0, 1, 3], end="lost")
    found = report(*job.save(footer=False))
    assert absent(found) == named and "rank 2" in found["stuck_collectives"][0]["title"]


def test_lost_records_make_no_rank_absent(report):
    job = opened()
    job.stick([0, 1, 3])
    job.records["a"].append({"type": "dropped", "ts_us": START + 5, "count": 1})
    assert not absent(report(*job.save()))


def test_a_kill_in_a_healthy_collective_makes_no_rank_absent(report):
    job = opened()
    job.together("MPI_File_write_all", [0, 1], end="open")
    assert not report(*job.save())["stuck_collectives"]


def test_an_earlier_launch_does_not_stand_in(report):
    job = opened()
    job.together("MPI_File_write_all")
    job.pid, job.sequences, job.now = 200, {}, [S] * 4
    job.announce()
    job.together("MPI_File_open")
    job.stick([0, 1, 3])
    assert [(each["rank"], each["pid"]) for each in report(*job.save())["findings"]] == [(2, 202)]


@pytest.mark.parametrize("enters", [False, True])
def test_the_store_that_holds_a_rank_is_the_cause(report, text, enters):
    job = opened()
    job.stick([0, 1, 3])
    if enters:
        job.stick([2], inside=lambda flow: job.write(2, 0, span=flow, hangs=True))
    else:
        job.write(2, 5 * S, hangs=True)
    assert kinds(report(*job.save())) == ["stall"]
    assert "Rank 2 (pid 102 on a) was held by the store, in write /f" in text("a")


@pytest.mark.parametrize("ahead_s", [0, 2])
def test_a_rank_that_computes_is_late_and_no_hang(report, ahead_s):
    job = opened("aabb")
    job.now[0] += 3 * S
    job.call(0, "MPI_File_write_all", ranks="0-3", inside=lambda flow: job.write(0, MS, span=flow))
    job.together("MPI_File_write_all", [1, 2, 3], ns=3 * S + 2 * MS)
    job.records["a"].append({**job.records["a"][-2], "type": "timeout", "action": "warn"})
    found = report(*job.save(ahead_s={"a": ahead_s}))
    assert [(each["kind"], each["rank"]) for each in found["findings"]] == [("late_rank", 0)]
    assert (found["timeout_count"], found["incident_count"]) == (0, 0)
    assert found["job"]["io_bound"] == "no"
