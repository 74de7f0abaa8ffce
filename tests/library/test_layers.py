"""With --libraries, the calls of MPI-IO, HDF5 and PnetCDF are spans, as the programs made them."""
import re
from collections import Counter

import pytest

from harness import layers, system
from harness.layers import built, calls, launched, own_totals, totals
from harness.library import around
from harness.shortcut import compiled
from harness.system import needs

MPIS = pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
ROWS = 20
PYTHON = ["env", "OPENBLAS_NUM_THREADS=1", "/usr/bin/python3", "-c"]

H5PY = """
import h5py, numpy, sys
with h5py.File(sys.argv[1], "w") as file:
    rows = file.create_group("a/b").create_dataset("rows", (9, 10), "f8")
    for i in range(9):
        rows[i] = numpy.ones(10)
    file.create_dataset("whole", data=numpy.ones(7, "i2"))
with h5py.File(sys.argv[1]) as file:
    file["a"]["./b/rows"][2:5]
print("0 /a/b/rows write 9 720", "0 /whole write 1 14", "0 /a/b/rows read 1 240", sep="\\n")
"""
NETCDF = """
import netCDF4, os
os.chdir(os.path.dirname(sys.argv[1]))
with netCDF4.Dataset("n.nc", "w") as file, h5py.File("../outside", "w") as other:
    file.createDimension("x", 5)
    file.createVariable("v", "f4", ["x"])[:] = 1
    other["unseen"] = [1]
print("0 /v write 1 20")
first = h5py.File("same", "w")
growing, everything = first.create_dataset("grows", (2,), "i1", maxshape=[9]), h5py.h5s.ALL
for size in 2, 5:
    first["grows"].resize([size])
    growing.id.write(everything, everything, numpy.ones(size, "i1"))
print("0 /grows write 2 7")
first["late"] = [1]  # it is written before it has a name
os.chdir("..")
second = h5py.File("same", "w")
first[first["late"].ref][:], first["late"][:], second.create_dataset("unseen", data=[1])
print("0 - write 1 8", "0 - read 1 8", "0 /late read 1 8", sep="\\n")
"""


@MPIS
def test_each_form_of_mpi_io_is_one_span(flowfs, workspace, store, mpi):
    (store.parent / "link").symlink_to(store)
    name = "ufs:link/./f" if mpi == "mpich" else "link/./f"
    job = launched(mpi, 3, built(workspace, "mpiio.c", mpi), name, "outside")
    run = flowfs.run(store, job, "--shortcut")
    trace = run.trace
    assert run.stdout == system.run(*job).stdout
    spans = calls(trace, "mpiio", rank=0)
    assert [f"{span['name']} {span['int_bytes']}" for span in spans if "text_access" in span] == [
        line for line in run.stdout.splitlines() if line[0] != "#"]
    assert [span["name"] for span in spans if "int_failed" in span] == ["MPI_File_write"]
    assert {(span["comp"], span["text_file"]) for span in trace.select("span")} == {
        ("mpiio", f"{store}/f")}
    for span in spans:
        assert span["int_collective"] == ("int_sequence" in span) == bool(
            re.search("_all|ordered|open|close|set_size", span["name"]))
        assert span.get("text_access", "") in span["name"] and "span" not in span
    assert ["MPI_File_write_at"] in [around(trace, write) for write in trace.ops("write", ret=8)]

    def collectives(rank, ranks):
        return [(span["int_sequence"], span["name"])
                for span in calls(trace, "mpiio", rank=rank, text_ranks=ranks)]

    everyone = collectives(0, "0-2")
    assert [number for number, _ in everyone] == list(range(1, len(everyone) + 1))
    assert [name for _, name in everyone].count("MPI_File_open") == 2
    assert everyone == collectives(1, "0-2") == collectives(2, "0-2")
    assert collectives(0, "0,2") == collectives(2, "0,2") == collectives(1, "1") == [
        (1, "MPI_File_open"), (2, "MPI_File_close")]


@MPIS
def test_fortran_through_the_mount(flowfs, workspace, store, mpi):
    job = ["env", "-C", store, *launched(mpi, 1, built(workspace, "mpiio.f90", mpi))]
    trace = flowfs.run(store, job, "--libraries", "mpiio").trace
    assert [(span["name"], span.get("int_bytes")) for span in calls(trace, "mpiio")] == [
        call for size in (4, 8, 12) for call in [
            ("MPI_File_open", None), ("MPI_File_write_all", size), ("MPI_File_close", None)]]
    assert [(write["ret"], around(trace, write)) for write in trace.ops("write", path="/data")
            ] == [(size, ["MPI_File_write_all"]) for size in (4, 8, 12)]


@pytest.mark.parametrize("source, comp", [("datasets.c", "hdf5"), ("variables.c", "pnetcdf")])
def test_datasets_have_the_programs_own_counts(flowfs, workspace, store, source, comp):
    run = flowfs.run(store, system.mpirun(2, built(workspace, source), store / "f", ROWS),
                     "--shortcut")
    trace = run.trace
    assert totals(trace, comp) == own_totals(run.stdout) != {}
    assert {(span["text_dataset"].split("/")[-1], span.get("int_collective"))
            for span in calls(trace, comp) if "text_access" in span} - {
                ("other", 1), ("other", None)} == {("together", 1), ("alone", 0)}
    assert {span["text_file"] for span in trace.select("span")} == {f"{store}/f"}
    assert all(len(around(trace, span)) == 1 for span in calls(trace, "mpiio"))
    assert all(len(around(trace, write)) == 2 for write in trace.ops("write", path="/f"))


def test_h5py_and_netcdf4_appear_through_hdf5(flowfs, store):
    run = flowfs.run(store, [*PYTHON, H5PY + NETCDF, store / "f"], "--libraries", "all",
                     status=None)
    if "ModuleNotFoundError" in run.stderr:
        system.unavailable("the system's Python lacks h5py or netCDF4")
    assert run.process.returncode == 0, run.stderr
    spans = run.trace.select("span")
    assert totals(run.trace, "hdf5") == own_totals(run.stdout)
    assert {span["text_file"] for span in spans} == {f"{store}/{n}" for n in ("f", "n.nc", "same")}
    assert not any("int_collective" in span for span in spans)


def test_private_copies_keep_their_results_and_probes_find_nothing(flowfs, store, sandbox):
    source, flags = layers.SOURCES / "copies.c", layers.flags_of("hdf5-openmpi")
    headers = [flag for flag in flags if flag.startswith("-I")]
    plugins = [compiled(sandbox.path / name, "-shared", "-fPIC", f"-DPLUGIN={count}", source, *more)
               for name, count, more in [("parallel", 2, flags),
                                         ("serial", 3, [*headers, "-l:libhdf5_serial.so.103"])]]
    program = compiled(sandbox.path / "copies", source, "-ldl")
    for binding in "lazy", "now":
        job = ["env", "-C", store, program, binding, *plugins]
        plain, run = system.run(*job), flowfs.run(store, job, "--shortcut")
        assert run.stdout == plain.stdout and plain.stdout.endswith("found: 0\n")
        assert run.stderr.count("HDF5-DIAG") == plain.stderr.count("HDF5-DIAG") == 16
        assert [(span["text_file"], span["int_bytes"], span.get("int_failed"))
                for span in calls(run.trace, "hdf5", name="H5Dwrite")] == 2 * [
            (f"{store}/parallel", 8, None), (f"{store}/parallel", 0, 1),
            (f"{store}/serial", 12, None), (f"{store}/serial", 0, 1)]

    for options in [], ["--shortcut", "--libraries", "mpiio,pnetcdf"]:
        assert not flowfs.run(store, job, *options).trace.select("span")


def test_a_wait_is_shown_only_if_it_never_ends(flowfs, workspace, store):
    """Rank 1 has no part in the file, and rank 2 skips a collective."""
    job = launched("mpich", 3, built(workspace, "absent.c", "mpich"), store / "f", 2, 0, 2)
    trace = flowfs.run(store, job, "--shortcut", "--timeout", "library=1s", status=124).trace
    assert {(span["rank"], span["name"], span["open"]) for span in calls(trace, "mpi")} == {
        (1, "MPI_Barrier", True), (2, "MPI_Barrier", True)}
    stuck = trace.one("span", comp="mpiio", open=True)
    assert (stuck["rank"], stuck["text_ranks"], stuck["int_sequence"]) == (0, "0,2", 4)


@needs("darshan-parser")
@pytest.mark.parametrize("source, darshan", [
    ("datasets.c", "before"), ("datasets.c", "after"), ("datasets.c", "linked"),
    ("variables.c", "before"), ("h5py", "before")])
def test_darshan_counts_the_same(flowfs, workspace, store, sandbox, source, darshan):
    comp, module = ("pnetcdf", "PNETCDF_VAR") if source == "variables.c" else ("hdf5", "H5D")
    library, logs = layers.darshan_library(), sandbox.mkdir("logs")
    if {"hdf5": b"H5Dwrite", "pnetcdf": b"ncmpi_put_vara"}[comp] not in library.read_bytes():
        pytest.skip(f"this Darshan has no module for {comp}")
    preload = {"before": f"{library}:$LD_PRELOAD", "after": f"$LD_PRELOAD:{library}",
               "linked": "$LD_PRELOAD"}[darshan]
    if source == "h5py":
        preload += ":libhdf5_openmpi.so.103"  # Darshan cannot find a private one
    rank = ["sh", "-c", f'LD_PRELOAD={preload} exec "$@"', "sh"]
    if source == "h5py":
        if system.run(*PYTHON, "import h5py._debian_h5py_mpi", status=None).returncode:
            pytest.skip("Darshan needs an h5py that is built for MPI")
        job = system.mpirun(1, *rank, *PYTHON, f"from mpi4py import MPI{H5PY}", store / "f")
    else:
        first = [library, f"-Wl,-rpath,{library.parent},--allow-shlib-undefined"]
        program = built(workspace, source, first=first if darshan == "linked" else [])
        job = system.mpirun(2, *rank, program, store / "f", ROWS)
    run = flowfs.run(store, ["env", f"DARSHAN_LOGPATH={logs}", "DARSHAN_EXCLUDE_DIRS=/proc/", *job],
                     "--shortcut")
    trace, theirs, ours = run.trace, layers.darshan_counters(logs, store), Counter()

    assert totals(trace, comp) == own_totals(run.stdout)
    for span in trace.select("span"):
        if access := span.get("text_access", "").upper():
            start = "MPIIO" if span["comp"] == "mpiio" else module
            way = "" if start == "H5D" else {1: "COLL_", 0: "INDEP_", None: "NB_"}[
                span.get("int_collective")]
            name = span.get("text_dataset", "").replace("/", "")
            ours[name, f"{start}_{way}{access}S"] += 1
            ours[name, f"{start}_BYTES_{access.replace('WRITE', 'WRITTEN')}"] += span["int_bytes"]
    assert dict(ours) == {key: theirs[key] for key in ours}


@needs("ior")
@pytest.mark.parametrize("api, options, name", [
    ("MPIIO", [], "MPI_File_%s_at"), ("MPIIO", ["-c"], "MPI_File_%s_at_all"),
    ("HDF5", ["-c"], "H5D%s")])
def test_ior_has_the_counts_of_its_parameters(flowfs, store, api, options, name):
    if api not in system.run("ior", "-h", status=None).stdout:
        pytest.skip(f"this ior has no {api}")
    trace = flowfs.run(store, system.mpirun(2, "ior", "-a", api, *options, "-w", "-r", "-t", 47008,
                                            "-b", 3 * 47008, "-s", 5, "-o", store / "f"),
                       "--shortcut").trace
    assert Counter((span["rank"], span["name"], span["int_bytes"], span["int_collective"])
                   for span in calls(trace, api.lower()) if "text_access" in span) == {
        (rank, name % access, 47008, len(options)): 15
        for rank in (0, 1) for access in ("read", "write")}
