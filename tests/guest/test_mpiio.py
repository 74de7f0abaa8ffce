"""MPI-IO across two NFS clients gives the store's own bytes, though it sees FUSE.

Rank N uses the client /cN/3 or /cN/4, by that version of NFS. The tests of IOR need one that runs
in the guest: see TEST_GUEST_FILES in conftest.py.
"""
import functools

import pytest

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("clients")]

MPIRUN = ("mpirun.openmpi --oversubscribe --bind-to none --mca plm isolated --mca pml ob1 "
          "--mca btl self,vader --mca mpi_yield_when_idle 1 -n 2")
LIBRARIES = ["ompio", "romio321"]
PIECE, PIECES, ROUNDS = 1000, 10, 4
HARD = 47008  # the transfer size of IO500's ior-hard


@pytest.fixture(scope="module")
def clients(guest):
    guest.as_root("two_clients_up")
    yield
    guest.as_root("two_clients_down")


def on_each_rank(command, launcher=MPIRUN):
    return f"{launcher} bash -c 'N=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; {command}'"


def job_on(name, versions=(3, 4), piece=PIECE, rounds=ROUNDS):
    files = " ".join(f"/cRANK/{version}/{name}/f{version}" for version in versions)
    return f"python3 /opt/rig/mpi_io_job.py {piece} {PIECES} {rounds} {files}"


def assert_store_is_right(guest, name, letters="gh"):
    pair = "".join(letter * PIECE for letter in letters)
    for version in (3, 4):
        assert guest.run(f"cat /srv/e/{name}/f{version}") == pair * PIECES


def written_by_rank(guest, traces):
    writes = guest.records(traces, '"type":"op".*"op":"write"')
    return {rank: sum(write["ret"] for write in writes if write["rank"] == rank) for rank in (0, 1)}


@pytest.mark.parametrize("library, options", [("ompio", ""), ("romio321", ""),
                                              ("ompio", "--shortcut"), ("ompio", "--cache kernel")])
def test_a_run_in_front_of_each_rank(guest, name, library, options):
    guest.run(f"mkdir /tmp/{name}/{{0,1}}")
    run = f"flowfs run --no-trace {options} /tmp/{name}/$N /c$N/3/{name} /c$N/4/{name} --"
    # The shortcut leaves OMPIO its own NFS driver, whose sizes may be stale: see the job.
    rounds, letters = (1, "ab") if options == "--shortcut" else (ROUNDS, "gh")
    job = job_on(name, rounds=rounds)
    guest.run(f"export OMPI_MCA_io={library}; " + on_each_rank(f"{run} {job}"))
    assert_store_is_right(guest, name, letters)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_mount_beside_a_rank_that_is_not_traced(guest, name, library):
    """NFS is mounted below the directory, and the job inherits nothing from flowfs."""
    status, _ = guest.attempt(f"""
        flowfs mount --no-trace /c0
        trap 'flowfs unmount /c0' EXIT
        {MPIRUN} --mca io {library} {job_on(name)}""")
    assert status == 0
    assert_store_is_right(guest, name)


def test_the_trace_has_each_byte_once(guest, name):
    guest.run(f"flowfs run --trace /tmp/{name}/trace /c0 /c1 -- env -i PATH=$PATH HOME=$HOME "
              f"{MPIRUN} {job_on(name, piece=HARD, rounds=1)}")
    assert written_by_rank(guest, f"/tmp/{name}/trace") == dict.fromkeys((0, 1), 2 * PIECES * HARD)


def test_a_file_that_is_cached_already_is_refused(guest, name):
    """Without that component, OMPIO gives no sign of itself before it opens the file."""
    status, output = guest.attempt(f"flowfs run --no-trace --cache kernel /c0 /c1 -- {MPIRUN} "
                                   f"--mca io ompio --mca sharedfp ^lockedfile {job_on(name)}")
    assert status != 0 and "use --cache none" in output


def direct_bytes(guest):
    """What the clients have read and written past their caches."""
    rows = [line.split() for line in guest.run("grep bytes: /proc/self/mountstats").splitlines()]
    return sum(int(row[3]) + int(row[4]) for row in rows)


def test_a_users_own_choice_stands(guest, name):
    before = direct_bytes(guest)
    guest.run(f"flowfs run --no-trace /c0 /c1 -- {MPIRUN} --mca io ompio "
              f"--mca fs_ufs_lock_algorithm 2 {job_on(name, rounds=1)}")
    assert direct_bytes(guest) == before


def test_posix_keeps_the_clients_cache(guest, name, job):
    before = direct_bytes(guest)
    guest.run(f"flowfs run --no-trace /c0/3/{name} -- {job(f'/c0/3/{name}/data', 2)}")
    assert direct_bytes(guest) == before


def test_a_write_into_a_neighbours_lock_fails_and_says_why(guest, name):
    """Two processes act as ranks of ROMIO on one node. The one with the lock never lets go."""
    status, output = guest.attempt(f"""
        touch /srv/e/{name}/f
        PMI_RANK=0 flowfs run --no-trace /c0/3/{name} -- python3 -c 'if True:
            import fcntl, os
            os.statvfs("/c0/3/{name}/f")
            fd = os.open("/c0/3/{name}/f", os.O_RDWR)
            fcntl.lockf(fd, fcntl.LOCK_EX, 100)
            os.pwrite(fd, b"own", 0)
            if os.fork() == 0:
                os.pwrite(fd, b"beside", 100)
                os.pwrite(fd, b"within", 10)
            else:
                os.wait()'""")
    assert "Resource deadlock avoided" in output and "ROMIO_FSTYPE_FORCE=nfs:" in output
    assert guest.run(f"cat /srv/e/{name}/f") == "own".ljust(100, "\0") + "beside"


def launcher_of(program):
    return "mpirun.mpich -n 2" if program == "ior.mpich" else MPIRUN


@functools.cache
def usage_of(guest, program):
    return guest.attempt(f"type {program} && {launcher_of(program)} {program} -h")[1]


def ior_in_guest(guest, program, api):
    if f"|{api}" not in usage_of(guest, program):
        pytest.skip(f"{program} with {api} is not on PATH in the guest, or does not run there")
    return f"{program} -a {api} -w -r -W -R -C -k -G 7 -t {HARD} -b {HARD} -s {PIECES}"


@pytest.fixture
def ior(guest, library, api):
    return ior_in_guest(guest, "ior.mpich" if library == "mpich" else "ior", api)


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("api", ["MPIIO", "HDF5"])
@pytest.mark.parametrize("library", [*LIBRARIES, "mpich"])
def test_ior_passes_its_data_check(guest, ior, name, library, api, version):
    launcher = f"OMPI_MCA_io={library} {launcher_of(ior.split()[0])}"
    run = f"flowfs run --trace /tmp/{name}/trace$N . --"
    output = guest.run(on_each_rank(f"cd /c$N/{version}/{name}; {run} {ior} -o f", launcher))
    assert "incorrect" not in output.lower()
    if api == "MPIIO":
        assert written_by_rank(guest, f"/tmp/{name}/trace?") == dict.fromkeys((0, 1), PIECES * HARD)

    # IOR compares on the server's own disk too.
    check = ior.replace("-w -r -W -R", "-r -R")
    assert "incorrect" not in guest.run(f"{launcher} {check} -o /srv/e/{name}/f").lower()


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("program", ["python", "ior"])
def test_a_stopped_server_is_named(guest, name, version, program):
    job = job_on(name, [version], HARD, rounds=9999)
    if program == "ior":
        job = ior_in_guest(guest, "ior", "MPIIO") + f" -i 9999 -o f{version}"
    here = f"/tmp/{name}"
    ranks = on_each_rank(f"cd /c$N/{version}/{name}; {job}")
    guest.run(f"""
        cd {here}
        (set +e; flowfs run --trace trace --timeout 8s --on-timeout abort \\
             /c0/{version}/{name} /c1/{version}/{name} -- {ranks} >log 2>&1
         echo $? >status) &
        until [ -s status -o -s /srv/e/{name}/f{version} ]; do sleep 0.2; done""")
    guest.as_root("hang")
    guest.run(f"until [ -s {here}/status ]; do sleep 0.2; done", seconds=90)
    messages = guest.run(f"cat {here}/log")
    assert "timed out" in messages and "rank" in messages
    assert int(guest.run(f"cat {here}/status")) == 124
