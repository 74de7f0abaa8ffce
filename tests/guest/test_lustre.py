"""Real Lustre in a Debian 12 guest, as an ordinary user.

TEST_LUSTRE names a source tree of Lustre, built with its servers and static tools for the guest's
kernel. The tests of IOR need an `ior` on PATH whose only shared libraries are libc and Open MPI.
Stopped servers stay so, so each test stops its own, and the one that needs the MDT comes last.
"""
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from conftest import HERE, boot

pytestmark = [pytest.mark.timeout(900),
              pytest.mark.skipif(not os.getenv("TEST_LUSTRE"),
                                 reason="TEST_LUSTRE does not name a built Lustre")]
needs_ior = pytest.mark.skipif(not shutil.which("ior"), reason="ior is not on PATH")

TOOLS = ["lustre/utils/lctl", "lustre/utils/lfs", "lustre/utils/mount.lustre"]
MPIRUN = ("mpirun.openmpi --oversubscribe --bind-to none --mca plm isolated --mca pml ob1 "
          "--mca btl self,vader --mca btl_vader_single_copy_mechanism none "
          "--mca mpi_yield_when_idle 1 -n 2")
TRANSFER, SEGMENTS = 47008, 20
DEADLINE = 6
PAUSE = "pause() { touch $HERE/ready; until [ -e $HERE/hung ]; do sleep 0.2; done; }"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    tree, lustre = Path(os.environ["TEST_LUSTRE"]), tmp_path_factory.mktemp("rig") / "lustre"
    tools = [tree / tool for tool in TOOLS]
    assert all(tool.exists() for tool in tools), f"TEST_LUSTRE must hold {TOOLS}"
    libraries = {Path(word) for word in subprocess.check_output(["ldd", *tools], text=True).split()
                 if word.startswith("/lib/") and "/libc.so" not in word}
    lustre.mkdir()
    for file in *tools, *libraries, *tree.glob("l*/**/*.ko"):
        shutil.copy(file, lustre)
    with boot("bookworm", "bookworm", [lustre, HERE / "lustre.sh"]) as guest:
        as_root(guest, "lustre_up")
        yield guest


def as_root(guest, script):
    return guest.run(f". /opt/rig/lustre.sh; {script}", uid=0, seconds=600)


@pytest.fixture
def name(guest):
    """A new directory of the user's, on Lustre and in /tmp. Its files lie on the first two OSTs."""
    name = f"test-{next(guest.numbers)}"
    guest.run(f"mkdir /l1/{name} /tmp/{name}; lfs setstripe -o 0,1 -S 64k /l1/{name}")
    return name


def start(guest, name, command):
    """Starts COMMAND in the background, where it may call `pause`."""
    guest.run(f"""
        cd /tmp/{name}; export HERE=$PWD; {PAUSE}; export -f pause
        (set +e; {command} >log 2>&1; echo $? >status) &""")


def hang(guest, name, how, ready="[ -e ready ]"):
    guest.run(f"cd /tmp/{name}; until [ -s status ] || {ready}; do sleep 0.2; done")
    as_root(guest, f"{how}; touch /tmp/{name}/hung")


def finish(guest, name):
    """Returns the status and the messages."""
    guest.attempt(f"until [ -s /tmp/{name}/status ]; do sleep 0.2; done", seconds=120)
    messages = guest.run(f"cat /tmp/{name}/log")
    return int(guest.run(f"cat /tmp/{name}/status")), messages


def watched(options=""):
    return f"flowfs run --trace trace --timeout {DEADLINE}s --on-timeout abort {options}"


def missed(guest, name):
    """The records of missed deadlines, each of which must have come in time."""
    alarms = guest.records(f"/tmp/{name}/trace", '"type":"(timeout|blocked)".*"action"')
    assert alarms and all(alarm["age_ns"] < (DEADLINE + 4) * 1e9 for alarm in alarms)
    return alarms


def ior_on_two_clients(name, api, options="", around=""):
    """Each rank has the file through its own client, and reads what the other wrote."""
    ior = (f"ior -a {api} -w -W -r -R -C -e -k -G 7 -t {TRANSFER} -b {TRANSFER} -s {SEGMENTS} "
           f"{options} -o data")
    return (f"{MPIRUN} bash -c 'rank=$OMPI_COMM_WORLD_RANK; cd /l$((rank + 1))/{name}; "
            f"exec {around} {ior}'")


@needs_ior
@pytest.mark.parametrize("api", ["POSIX", "MPIIO"])
@pytest.mark.parametrize("runs", ["one", "each-rank"])
def test_ior_across_two_clients(guest, name, api, runs):
    if runs == "one":
        job = f"flowfs run --trace trace /l1/{name} /l2/{name} -- {ior_on_two_clients(name, api)}"
    else:
        job = ior_on_two_clients(name, api,
                                 around=f"flowfs run --trace /tmp/{name}/trace$rank . --")
    output = guest.run(f"cd /tmp/{name}; {job}")
    assert "incorrect" not in output.lower() and "Summary of all tests" in output

    size = 2 * SEGMENTS * TRANSFER
    records = guest.records(f"/tmp/{name}/trace*", '"op":"(read|write)".*/data"')
    for op, times in ("write", 1), ("read", 2):
        for rank in 0, 1:
            assert sum(record["ret"] for record in records
                       if (record["op"], record["rank"]) == (op, rank)) == times * size // 2

    # The same job without flowfs makes the same file.
    guest.run(f"mv /l1/{name}/data /l1/{name}/traced; {ior_on_two_clients(name, api)}; "
              f"cmp /l2/{name}/data /l2/{name}/traced")
    guest.assert_nothing_is_left()


@pytest.mark.parametrize("size", [1000, 4096, 200_000])
def test_direct_transfers_of_any_size(guest, name, size):
    top = f"/l1/{name}"
    guest.run(f"""
        cd /tmp/{name}; head -c {5 * size} /dev/urandom >data
        flowfs run --trace trace {top} -- bash -ec '
            dd if=data of={top}/f bs={size} oflag=direct
            dd if={top}/f of=back bs={size} iflag=direct'
        cmp data back; cmp data /l2/{name}/f""")
    routes = {record["via"] for record in guest.records(f"/tmp/{name}/trace", '"op":"write"')}
    assert routes == {"uring" if size == 4096 else "syscall"}


@pytest.mark.parametrize("command", [
    "getstripe f", "getstripe -v composite", "getstripe -r .", "getstripe -m f", "getstripe -F f",
    "getdirstripe sub", "getdirstripe -D sub", "find . --stripe-count 2 --size +0",
    "find . --ost 1", "data_version f", "hsm_state f"])
def test_lfs_says_the_same_through_the_mount(guest, name, command):
    top = f"/l1/{name}"
    guest.run(f"cd {top}; mkdir sub; echo data >f; lfs setstripe -E 1M -i 0 -E -1 -i 1 composite")
    bare = guest.run(f"cd {top}; lfs {command}")
    guest.run(f"cd {top}; flowfs run --no-trace . -- lfs {command} >/tmp/{name}/said")
    assert bare.strip() and guest.run(f"cat /tmp/{name}/said") == bare


@pytest.mark.parametrize("command, named", [
    ("path2fid f", "'lfs path2fid'"), ("mkdir -i 0 sub", "'lfs mkdir'"),
    ("swap_layouts f g", "LL_IOC_LOV_SWAP_LAYOUTS")])
def test_lfs_fails_with_the_cause_and_the_way_out(guest, name, command, named):
    status, output = guest.attempt(f"cd /l1/{name}; touch f g; flowfs run --no-trace . -- "
                                   f"lfs {command}")
    assert status != 0 and output.count(named) == 1 and "on the store itself" in output


def test_a_slow_store_that_answers_is_no_hang(guest, name):
    guest.run(f"mkdir /l1/{name}/sub")
    as_root(guest, "delay_transfers 1")
    try:
        guest.run(f"cd /tmp/{name}; {watched()} /l1/{name}/sub -- "
                  f"dd if=/dev/zero of=/l1/{name}/f bs=4k count={2 * DEADLINE} oflag=direct")
    finally:
        as_root(guest, "delay_transfers 0")


@needs_ior
@pytest.mark.parametrize("api, ost", [("POSIX", 2), ("MPIIO", 3)])
def test_ior_meets_a_stopped_server(guest, name, api, ost):
    guest.run(f"lfs setstripe -o 0,{ost} -S 64k /l1/{name}/data")
    start(guest, name, f"{watched()} /l1/{name} /l2/{name} -- "
                       f"{ior_on_two_clients(name, api, '-E -i 9999')}")
    hang(guest, name, f"stop_ost {ost}", ready=f"[ -s /l1/{name}/data ]")
    status, messages = finish(guest, name)
    as_root(guest, f"give_up_ost {ost}")
    assert status == 124 and "/data" in messages
    assert any(alarm.get("rank") in (0, 1) and alarm["path"].endswith("/data")
               for alarm in missed(guest, name))


def test_calls_outside_the_mount_that_need_a_stopped_server(guest, name):
    """Each of these threads wakes every second."""
    top = f"/l1/{name}"
    calls = {"write": "os.write(fd, b'x')", "read": "os.read(fd, 1)", "stat": "os.fstat(fd)",
             "sendfile": "os.sendfile(pair[0].fileno(), fd, 0, 1)"}
    script = f"""
import os, socket, subprocess, threading
pair = socket.socketpair()
files = {{name: os.open("{top}/" + name, os.O_RDWR) for name in {list(calls)}}}
subprocess.run(["bash", "-c", "pause"])
for name, call in {calls}.items():
    threading.Thread(target=eval, args=[call, dict(globals(), fd=files[name])]).start()
"""
    guest.run(f"""mkdir {top}/sub
        for file in {' '.join(calls)}; do lfs setstripe -i 4 {top}/$file; echo x >{top}/$file; done
        cat >/tmp/{name}/job.py <<'END'{script}END""")
    start(guest, name,
          f"flowfs run --trace trace --timeout {DEADLINE}s {top}/sub -- python3 job.py")
    hang(guest, name, "sync; forget; stop_ost 4")
    guest.attempt(f"until (($(grep -c '\"action\"' /tmp/{name}/trace) > {len(calls)} - 1)); "
                  "do sleep 1; done", seconds=4 * DEADLINE)
    as_root(guest, "give_up_ost 4")
    assert finish(guest, name)[0] == 124
    assert {alarm["path"] for alarm in missed(guest, name)} == {f"{top}/{call}" for call in calls}


def test_a_stopped_server_costs_only_its_own_files(guest, name):
    top = f"/l1/{name}"
    guest.run(f"""cd {top}; echo fine >healthy
        for n in {{1..8}}; do lfs setstripe -i 5 dead$n; echo x >dead$n; done""")
    start(guest, name, f"""flowfs run --trace trace --timeout {DEADLINE}s {top} -- bash -c '
        pause; cd {top}; ls -l >/dev/null; cat healthy
        echo new >made; cat made; rm made; echo *'""")
    hang(guest, name, "sync; forget; stop_ost 5")
    status, messages = finish(guest, name)
    as_root(guest, "give_up_ost 5")
    dead = [f"dead{n}" for n in range(1, 9)]
    assert status == 124
    assert {"fine", "new", " ".join([*dead, "healthy"])} <= {*messages.split("\n")}
    failed = guest.records(f"/tmp/{name}/trace", '"error":"ETIMEDOUT"')
    assert {record["path"] for record in failed} == {f"/{file}" for file in dead}


@pytest.mark.parametrize("namespace", ["auto", "host"])
def test_the_mdt_is_deactivated_as_the_job_ends(guest, name, namespace):
    top = f"/l2/{name}"
    start(guest, name, f"flowfs run --trace trace --namespace {namespace} {top} -- "
                       f"bash -c 'echo data >{top}/f; pause'")
    hang(guest, name, "activate_mdt 0")
    try:
        status, messages = finish(guest, name)
    finally:
        as_root(guest, "activate_mdt 1; until ls /l1 /l2; do sleep 1; done")
    assert status == 0 and "cannot unmount" not in messages
    guest.run(f"while grep {top} /proc/mounts; do sleep 1; done; cat {top}/f", seconds=60)
    assert json.loads(guest.run(f"tail -n 1 /tmp/{name}/trace"))["type"] == "footer"


def test_dropped_requests_in_the_path_above_the_mount(guest, name):
    """After the request's own timeout its thread wakes every second, so this waits longer."""
    top = f"/l1/{name}/sub"
    guest.run(f"mkdir {top}")
    start(guest, name, f"flowfs run --trace trace --timeout 40s --on-timeout abort {top} -- "
                       f"bash -c 'pause; stat {top}/wanted'")
    hang(guest, name, "drop_mdt_requests; forget")
    status, messages = finish(guest, name)
    assert status == 124 and "past its deadline of 40 s" in messages
    alarm, = guest.records(f"/tmp/{name}/trace", '"action":"abort"')
    assert alarm["path"] == f"{top}/wanted" and alarm["age_ns"] < 44e9
