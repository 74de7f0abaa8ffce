"""The server's packets are dropped in mid-run: the hang is named, and nothing is left behind."""
import pytest

pytestmark = pytest.mark.timeout(900)

ALARMS = '"type":"(timeout|blocked)"'


def run_into_outage(guest, name, arguments, log=None, ready=None):
    """Drops packets once the file READY exists, and returns the status and messages of the run."""
    here = f"/tmp/{name}"
    guest.run(f"""
        cd {here}
        pause() {{ touch ready; until [ -e hung ]; do sleep 0.2; done; sleep 2; }}
        export -f pause
        (set +e; flowfs run --trace trace --timeout 8s --on-timeout abort {arguments} \\
             >{log or 'log'} 2>&1
         echo $? >status) &
        until [ -s status -o -e {ready or 'ready'} ]; do sleep 0.2; done""")
    guest.as_root(f"hang; touch {here}/hung")
    guest.attempt(f"until [ -s {here}/status ]; do sleep 0.2; done", seconds=90)
    messages = "" if log else guest.run(f"cat {here}/log")
    return int(guest.run(f"cat {here}/status")), messages


@pytest.mark.parametrize("version, over_root", [(3, False), (4, False), (4, True)])
def test_a_stat_after_the_attributes_have_expired(guest, name, version, over_root):
    top = f"/brief{version}/{name}"
    directory = f"/brief{version}" if over_root else top
    status, messages = run_into_outage(
        guest, name, f"{directory} -- bash -c 'touch {top}/wanted; pause; stat {top}/wanted'")
    assert status == 124
    alarms = guest.records(f"/tmp/{name}/trace", ALARMS)
    assert any(alarm.get("path") and alarm["path"] in messages for alarm in alarms)


@pytest.mark.parametrize("version, over_root", [(3, True), (4, False)])
def test_an_mpi_job(guest, name, job, version, over_root):
    top = f"/brief{version}/{name}"
    directory = f"/brief{version}" if over_root else top
    status, messages = run_into_outage(guest, name, f"{directory} -- {job(f'{top}/data', 9999)}",
                                       ready=f"/srv/e/{name}/data")
    assert status == 124
    assert any(alarm.get("rank") in (0, 1)
               for alarm in guest.records(f"/tmp/{name}/trace", ALARMS))
    assert "rank" in messages


def test_a_mount_point_elsewhere_goes_although_a_close_hangs(guest, name):
    guest.run(f"mkdir /tmp/{name}/m")
    writer = 'open F, ">m/f"; system "bash", "-c", "pause"; syswrite F, "data"; close F'
    status, messages = run_into_outage(
        guest, name, f"--namespace host --mountpoint m /n3/{name} -- perl -e '{writer}'")
    assert "'close' timed out" in messages
    assert status == 124 and "the path to" not in messages
    assert "flowfs" not in guest.run("cat /proc/mounts")


def test_output_on_the_hung_store(guest, name):
    top = f"/brief3/{name}"
    status, _ = run_into_outage(
        guest, name, f"{top} -- bash -c 'pause; echo output; stat {top}/wanted'",
        log=f"{top}/slurm.out")
    assert status == 124
