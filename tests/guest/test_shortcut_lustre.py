"""--shortcut on real Lustre, in a guest of its own: see test_lustre.py."""
import pytest

import test_lustre as lustre
from test_lustre import (DEADLINE, SEGMENTS, TRANSFER, as_root, finish, hang, ior_on_two_clients,
                         missed, needs_ior, start, watched)

guest, name, pytestmark = lustre.guest, lustre.name, lustre.pytestmark


@needs_ior
@pytest.mark.parametrize("api", ["POSIX", "MPIIO"])
def test_ior_across_two_clients(guest, name, api):
    output = guest.run(ior_on_two_clients(
        name, api, around=f"flowfs run --shortcut --trace /tmp/{name}/trace$rank . --"))
    assert "incorrect" not in output.lower() and "Summary of all tests" in output
    records = guest.records(f"/tmp/{name}/trace*", '"op":"(read|write)".*/data"|"unseen"')
    assert sorted((r["op"], r["rank"], r["ret"]) for r in records) == [
        (op, rank, TRANSFER) for op, times in [("read", 2), ("write", 1)] for rank in (0, 1)
        for _ in range(times * SEGMENTS)]


def test_lfs_has_the_stores_own_ioctls(guest, name):
    commands = "lfs path2fid f; lfs getstripe f; stat -f -c %T f"
    guest.run(f"""cd /l1/{name}; touch f; ({commands}) >/tmp/{name}/bare
        flowfs run --shortcut --trace /tmp/{name}/trace . -- sh -ec '{commands}' >/tmp/{name}/said
        cmp /tmp/{name}/bare /tmp/{name}/said""")
    assert guest.records(f"/tmp/{name}/trace", '"op":"ioctl"')


@pytest.mark.parametrize("op", ["read", "write"])
def test_a_delayed_transfer_is_named(guest, name, op):
    file = f"/l1/{name}/f"
    guest.run(f"dd if=/dev/zero of={file} bs=4k count=1 conv=fsync")
    transfer = {"read": f"if={file} of=/dev/null iflag=direct",
                "write": f"if=/dev/zero of={file} oflag=direct conv=notrunc"}[op]
    start(guest, name, f"{watched('--shortcut')} /l1/{name} -- "
                       f"bash -c 'pause; dd {transfer} bs=4k count=1'")
    hang(guest, name, f"delay_transfers {3 * DEADLINE}")
    status, messages = finish(guest, name)
    as_root(guest, "delay_transfers 0")
    assert status == 124 and f"operation '{op}' timed out" in messages
    assert any(alarm.get("op") == op and alarm["path"] == "/f" for alarm in missed(guest, name))


@pytest.mark.parametrize("op, ost, call, how", [
    ("stat", 2, "stat f", "stop_ost 2"), ("read", 3, "dd if=f of=/dev/null count=1", "stop_ost 3"),
    ("open", 0, ": <f", "drop_mdt_requests")])
def test_a_call_that_needs_a_lost_server_is_named(guest, name, op, ost, call, how):
    guest.run(f"cd /l1/{name}; lfs setstripe -i {ost} f; echo data >f")
    start(guest, name, f"{watched('--shortcut')} /l1/{name} -- "
                       f"bash -c 'cd /l1/{name}; pause; {call}'")
    hang(guest, name, f"sync; forget; {how}")
    status, messages = finish(guest, name)
    if ost:
        as_root(guest, f"give_up_ost {ost}")
    assert status == 124 and f"operation '{op}' timed out" in messages
    assert [(alarm["op"], alarm["path"]) for alarm in missed(guest, name)] == [(op, "/f")]
