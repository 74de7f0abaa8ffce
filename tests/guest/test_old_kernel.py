"""What Linux 5.10 and 6.1 cost is said by doctor, and by the runs that it may have hurt."""
import pytest

pytestmark = pytest.mark.timeout(900)

MAPPING, TURNS = "cannot map it shared", "one write at a time"
SHARED_WRITES = """
import os
fd = os.open("f", os.O_WRONLY)
pipes = [os.pipe(), os.pipe()]
os.write(pipes[0][1], b".")
rank = int(os.fork() == 0)
for turn in range(8):
    os.read(pipes[rank][0], 1)
    os.pwrite(fd, b"x", rank)
    os.write(pipes[1 - rank][1], b".")
if rank == 0:
    os.wait()
"""

# The second write fills a page and then waits for "slow". The third holds its page locked.
REREAD = """
import mmap, os, threading, time
fd = os.open("f", os.O_RDWR)
page = mmap.mmap(fd, 4096)
slow = mmap.mmap(os.open("slow", os.O_RDWR), 4096, mmap.MAP_PRIVATE)
os.pwrite(fd, page[:1], 0)
writer = threading.Thread(target=os.pwritev, args=(fd, [b"N" * 3584, slow], 512))
writer.start()
time.sleep(1)
os.close(os.open("f", os.O_RDONLY))
assert page[0] == 0
writer.join()
page[0:1] = b"a"
os.fsync(fd)
os.close(os.open("f", os.O_RDONLY))
os.pwrite(fd, b"bb", 1)
page[2:3] = b"c"
os.fsync(fd)
"""


def is_5_10(guest):
    """Otherwise it is Debian's 6.1, which has the parallel writes of 6.2."""
    return guest.run("uname -r").startswith("5.")


def test_doctor_names_the_costs_and_mounts_on_nfs(guest, name):
    output = guest.run(f"chmod 755 /n3/{name}; flowfs doctor /n3/{name}")
    assert "warn  shared mmap" in output
    assert ("warn  shared writes" in output) == is_5_10(guest)
    assert ("note  O_TMPFILE" in output) == is_5_10(guest)
    assert "ok    mounting over" in output


def test_doctor_leaves_no_dead_mount_in_a_private_directory(guest, name):
    output = guest.run(f"chmod 700 /n4/{name}; flowfs doctor /n4/{name}; ls -A /n4/{name}")
    assert "private namespace only" in output and ".flowfs-doctor" not in output


def test_only_a_run_that_may_be_hurt_is_told_and_once(guest, name):
    def notes(script, options=""):
        output = guest.run(f"cd /tmp/{name}; flowfs run --no-trace {options} . -- sh -c '{script}'")
        return output.count(MAPPING), output.count(TURNS)

    assert notes("for i in 1 2 3 4 5 6; do /bin/echo $i >>f; done; cat f") == (0, 0)
    assert notes("true <>f; true <>g") == (1, 0)
    assert notes("true <>f", "--cache kernel") == (0, 0)
    guest.run(f"cat >/tmp/writers.py <<'END'{SHARED_WRITES}END")
    assert notes("python3 /tmp/writers.py") == (0, is_5_10(guest))


def test_a_write_survives_its_page_being_read_again(guest, name):
    guest.run(f"cat >/tmp/reread.py <<'END'{REREAD}END")
    output = guest.run(f"""
        cd /n4/{name}; head -c 8192 /dev/zero | tee f >slow
        flowfs run --no-trace --cache kernel --inject op=read,path=/slow,delay=3s . -- \\
            python3 /tmp/reread.py
        tr -d '\\0' <f | tr -s N""")
    assert output.endswith("abcN")
