"""Under --shortcut, a call is recorded if its file lies under DIR, however the program names it."""
import os

import pytest

from harness import system
from harness.shortcut import in_order, run_in

PUT = """
def put(name, **at):
    fd = os.open(name, os.O_WRONLY | os.O_CREAT, **at)
    os.write(fd, b"x")
    os.close(fd)
"""


def paths(trace, op):
    return [record["path"] for record in in_order(trace) if record["op"] == op]


def play(flowfs, store, code, *arguments):
    trace = run_in(flowfs, store, system.python(PUT + code, *arguments)).trace
    assert not trace.select("unseen")
    return trace


def test_relative_names_follow_the_working_directory(flowfs, sandbox, store):
    (store / "d/e").mkdir(parents=True)
    sandbox.mkdir("store2")
    trace = play(flowfs, store, """
put("a"); put("./d//b"); put("d/e/../c"); put("../outside"); put("../store2/f"); put("../store/g")
os.chdir("d/e"); put("h"); put("../../i")
top = os.open("../../..", os.O_RDONLY)
os.fchdir(top); put("outside"); put("store/j")
os.chdir("store/d"); os.rename("../d", "../moved"); put("k"); os.mkdir("m"); os.stat("..")
""")
    assert paths(trace, "write") == paths(trace, "create") == [
        "/a", "/d/b", "/d/c", "/g", "/d/e/h", "/i", "/j", "/moved/k"]
    assert paths(trace, "mkdir") == ["/moved/m"] and paths(trace, "stat")[-1] == "/"


@pytest.mark.parametrize("flags", ["O_RDONLY", "O_DIRECTORY", "O_PATH"])
def test_names_from_a_descriptor(flowfs, store, flags):
    (store / "d").mkdir()
    trace = play(flowfs, store, f"""
inside, above = (os.open(name, os.{flags}) for name in ("d", ".."))
os.chdir("/")
put("a", dir_fd=inside); put("store/b", dir_fd=above); put("outside", dir_fd=above)
put("../../outside", dir_fd=inside); put("c", dir_fd=os.dup(inside))
put(sys.argv[1] + "/whole", dir_fd=above); put(f"/proc/self/fd/{{inside}}/by-proc")
os.rename("a", "store/renamed", src_dir_fd=inside, dst_dir_fd=above)
""", store)
    assert paths(trace, "write") == ["/d/a", "/b", "/d/c", "/whole", "/d/by-proc"]
    assert trace.op("rename", path="/d/a", new_path="/renamed")


def test_links_into_and_out_of_the_directory(flowfs, sandbox, store):
    outside = sandbox.mkdir("outside")
    (store / "d").mkdir()
    (store / "old").touch()
    for link, target in [(outside / "in", store / "d"), (outside / "file", store / "old"),
                         (outside / "dangling", store / "new"), (store / "out", outside),
                         (store / "file", outside / "made"), (store / "within", "d")]:
        link.symlink_to(target)
    trace = play(flowfs, store, """
for _ in range(2):
    put("../outside/in/a"); put("../outside/file"); put("../outside/dangling"); put("within/b")
    put("out/c"); put("file"); put("out/in/../e")
    os.mkdir("../outside/in/m"); os.rmdir("within/m"); os.mkdir("out/n"); os.rmdir("out/n")
""")
    assert paths(trace, "write") == ["/d/a", "/old", "/new", "/d/b", "/e"] * 2
    assert paths(trace, "create") == ["/d/a", "/new", "/d/b", "/e"]
    assert paths(trace, "mkdir") == paths(trace, "rmdir") == ["/d/m"] * 2


def test_a_link_that_changes(flowfs, sandbox, store):
    """A process knows of its own changes at once, and of another's within a second."""
    sandbox.mkdir("outside")
    trace = play(flowfs, store, """
import time
os.symlink("outside", "../link"); put("../link/a")
os.unlink("../link"); os.symlink("store", "../link"); put("../link/b")
os.unlink("../link"); os.mkdir("../link"); put("../link/c")
os.system("rm -r ../link; ln -s store ../link"); time.sleep(1.1); put("../link/d")
""")
    assert paths(trace, "write") == ["/b", "/d"]


def test_a_directory_that_is_named_through_a_link(flowfs, sandbox, store):
    link = sandbox.path / "link"
    link.symlink_to(store)
    trace = flowfs.run(link, ["sh", "-c", f"echo >{link}/a; echo >{store}/b"], "--shortcut").trace
    assert paths(trace, "write") == ["/a", "/b"]


def test_names_that_cross_the_edge(flowfs, store):
    trace = play(flowfs, store, """
leaving, coming = (os.open(name, os.O_WRONLY | os.O_CREAT) for name in ("a", "../b"))
os.rename("a", "../a"); os.rename("../b", "b"); os.write(leaving, b"x"); os.write(coming, b"x")
""")
    assert [(r.get("path"), r.get("new_path")) for r in trace.ops("rename")] == [
        ("/a", None), (None, "/b")]
    assert paths(trace, "write") == ["/b"]


def test_long_and_odd_names(flowfs, store):
    deep = "/".join(["n" * 250] * 12)
    trace = play(flowfs, store, f"""
os.makedirs("{deep}"); put("{deep}/f"); put(b"\\xff\\n\\""); put("x (deleted)")
for _ in range(20):
    os.makedirs("m" * 250); os.chdir("m" * 250)
try:
    put("n" * 5000)
except OSError:
    os.chdir(sys.argv[1])
put("last")
""", store)
    assert paths(trace, "write") == [f"/{deep}/f", '/\ufffd\n"', "/x (deleted)", "/last"]
    assert trace.op("write", path_hex=os.fsencode('/\udcff\n"').hex())
    assert not trace.ops("write", deleted=True)


def test_the_root_leaves_out_the_kernels_own(flowfs, sandbox, store):
    script = f"cat /etc/passwd /proc/self/stat /sys/kernel/fscaps >/dev/null; echo x >{store}/f"
    trace = flowfs.run("/", ["sh", "-c", script], "--shortcut").trace
    assert trace.op("write", path=f"{store}/f", ret=2)
    assert trace.bytes_moved("read", path="/etc/passwd") == os.path.getsize("/etc/passwd")
    assert not [r for r in trace.select("op") if r["path"].startswith(("/proc", "/sys", "/dev"))]
    assert not trace.select("unseen")


def test_descriptors_from_the_caller(flowfs, store):
    with open(store / "log", "wb", 0) as log:
        log.write(b"before")
        trace = flowfs.run(store, ["sh", "-c", "echo one; /bin/echo two"], "--shortcut",
                           stdout=log).trace
    assert [(r["path"], r["offset"], r["ret"]) for r in in_order(trace) if r["op"] == "write"] == [
        ("/log", 6, 4), ("/log", 10, 4)]
