"""Which OST is to blame, on real Lustre in a guest of its own: see test_lustre.py."""
import json

import pytest

import test_lustre as lustre
from test_lustre import DEADLINE, as_root, finish, hang, start, watched

guest, name, pytestmark = lustre.guest, lustre.name, lustre.pytestmark
either_way = pytest.mark.parametrize("way", ["", "--shortcut"], ids=["mount", "shortcut"])


def report(guest, name):
    return json.loads(guest.run(f"flowfs report --json /tmp/{name}/trace"))


def names(targets):
    return [target["name"] for target in targets]


@either_way
def test_bytes_by_ost_of_a_progressive_layout(guest, name, way):
    top = f"/l1/{name}"
    guest.run(f"""cd /tmp/{name}; lfs setstripe -E 1M -i 3 -c 1 -E -1 -c 2 -o 1,2 -S 1M {top}/f
        flowfs run {way} --trace trace {top} -- \\
            dd if=/dev/zero of={top}/f bs=512k count=8 conv=notrunc""")
    found = report(guest, name)
    assert {target["name"]: target["bytes_written"] >> 20 for target in found["targets"]} == {
        "lustre-OST0003": 1, "lustre-OST0001": 1, "lustre-OST0002": 2}
    assert found["unplaced_bytes"] == 0 and all("@" in t["server"] for t in found["targets"])


@either_way
def test_a_slow_ost_of_four(guest, name, way):
    top = f"/l1/{name}"
    guest.run(f"lfs setstripe -o 0,1,2,3 -S 64k {top}/f; mkfifo /tmp/{name}/{{ask,set}}")
    as_root(guest, f"delay_on_request /tmp/{name} >/dev/null 2>&1 &")
    guest.run(f"""cd /tmp/{name}; flowfs run {way} --trace trace {top} -- bash -ec '
        for n in {{0..15}}; do
            echo $((n % 4 == 2)) >ask; cat set
            dd if=/dev/zero of={top}/f bs=64k seek=$n count=1 conv=notrunc oflag=direct
        done'; echo end >ask""")
    found = report(guest, name)
    assert [f["name"] for f in found["findings"] if f["kind"] == "slow_target"] == [
        "lustre-OST0002"]
    assert all(names(hang["targets"]) == ["lustre-OST0002"] for hang in found["incidents"])


@either_way
def test_a_transfer_that_an_ost_of_four_delays(guest, name, way):
    top = f"/l1/{name}"
    guest.run(f"lfs setstripe -o 0,1,2,3 -S 1M {top}/f")
    start(guest, name, f"""{watched(way)} {top} -- bash -c '
        pause; dd if=/dev/zero of={top}/f bs=4k seek=256 count=1 conv=notrunc oflag=direct'""")
    hang(guest, name, f"delay_transfers {3 * DEADLINE}")
    status, messages = finish(guest, name)
    as_root(guest, "delay_transfers 0")
    incident, = report(guest, name)["incidents"]
    assert (status, names(incident["targets"])) == (124, ["lustre-OST0001"])
    assert f"lustre-OST0001 on {incident['targets'][0]['server']}" in messages


@pytest.mark.parametrize("way, ost", [("", 4), ("--shortcut", 5)], ids=["mount", "shortcut"])
def test_a_stopped_ost_of_four(guest, name, way, ost):
    """A file's size needs all four."""
    top = f"/l1/{name}"
    guest.run(f"lfs setstripe -o 0,1,{ost},3 -S 64k {top}/f; head -c 1M /dev/zero 1<>{top}/f")
    start(guest, name, f"{watched(way)} {top} -- bash -c 'pause; stat {top}/f'")
    hang(guest, name, f"sync; forget; stop_ost {ost}")
    status, messages = finish(guest, name)
    as_root(guest, f"give_up_ost {ost}")
    incident, = report(guest, name)["incidents"]
    assert (status, names(incident["targets"])) == (124, [f"lustre-OST000{ost}"])
    assert f"lustre-OST000{ost} on " in messages
