"""On NFS with root_squash, an ordinary user gets the results of the bare mount."""
import functools
import json

import pytest

from probes import PROBES

pytestmark = [pytest.mark.timeout(900), pytest.mark.parametrize("version", [3, 4])]


@functools.cache
def outcomes(guest, version, traced):
    name = f"probes-{version}-{traced}"
    flowfs = f"flowfs run --no-trace /n{version}/{name} --" if traced else ""
    output = guest.run(f"mkdir /n{version}/{name}; {flowfs} python3 /opt/rig/probes.py "
                       f"/n{version}/{name} /srv/e/{name} >/tmp/outcomes; tail -n 1 /tmp/outcomes")
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("probe", PROBES, ids=lambda probe: probe.__name__)
def test_probe(guest, version, probe):
    bare, traced = (outcomes(guest, version, traced)[probe.__name__] for traced in (False, True))
    assert PROBES[probe] in bare
    assert PROBES[probe] in traced and set(traced) <= set(bare)


def test_an_export_below_is_mounted_on_the_way(guest, version, name):
    output = guest.run(f"""
        echo below >/srv/e/sub/{name}
        if grep ' /n{version}/sub ' /proc/mounts; then exit 1; fi
        mkdir /tmp/{name}/m
        flowfs run --no-trace --mountpoint /tmp/{name}/m /n{version} -- cat /tmp/{name}/m/sub/{name}
        """)
    assert "below" in output.splitlines()


def test_a_directory_in_a_private_one(guest, version, name):
    top = f"/n{version}/{name}"
    guest.run(f"mkdir -m 700 {top}/p; mkdir {top}/p/job; "
              f"flowfs run --trace /tmp/{name}/trace {top}/p/job -- touch {top}/p/job/f")
    assert guest.records(f"/tmp/{name}/trace", '"op":"create"')[0]["path"] == "/f"


def test_the_store_has_the_counters_of_its_mount(guest, version, name):
    top = f"/n{version}/{name}"
    guest.run(f"flowfs run --categories all --trace /tmp/{name}/trace {top} -- "
              f"dd if=/dev/zero of={top}/f bs=256k count=1 conv=fsync")
    written = guest.records(f"/tmp/{name}/trace", '"name":"[^"]*:/[^"]*[.]write_bytes"')
    assert sum(r["value"] * r["dur_ns"] / 1e9 for r in written) == pytest.approx(256 << 10, 0.01)
    assert guest.records(f"/tmp/{name}/trace", '[.]round_trip"')
    assert guest.records(f"/tmp/{name}/trace", '"state":"running"')


def test_doctor_accepts_what_run_accepts(guest, version, name):
    assert "cannot mount" not in guest.run(f"flowfs doctor /n{version}/{name}")


def test_an_mpi_job_passes_its_data_check(guest, version, name, job):
    top = f"/n{version}/{name}"
    output = guest.run(f"flowfs run --trace /tmp/{name}/trace {top} -- {job(f'{top}/data', 1)}")
    assert "incorrect" not in output.lower()
    guest.run(f"test $(stat -c %s /srv/e/{name}/data) = {2 << 20}")
    writes = guest.records(f"/tmp/{name}/trace", '"type":"op".*"op":"write"')
    assert {rank: sum(write["ret"] for write in writes if write["rank"] == rank)
            for rank in (0, 1)} == {0: 1 << 20, 1: 1 << 20}


def test_an_mpi_job_takes_the_shortcut(guest, version, name, job):
    top = f"/n{version}/{name}"
    output = guest.run(f"flowfs run --shortcut --trace /tmp/{name}/trace {top} -- "
                       + job(f"{top}/data", 1))
    assert "incorrect" not in output.lower()
    guest.run(f"test $(stat -c %s /srv/e/{name}/data) = {2 << 20}")
    writes = guest.records(f"/tmp/{name}/trace", '"type":"op".*"op":"write"')
    assert sorted((write["rank"], write["ret"], write["via"]) for write in writes) == [
        (rank, 64 << 10, "shortcut") for rank in (0, 1) for _ in range(16)]
