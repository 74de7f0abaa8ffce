"""What is installed and packaged, the man page, completion, and mounting through mount(8)."""
import os
import re
from pathlib import Path

import pytest

from harness import ROOT, system
from harness.library import flags_of, stacks
from harness.trace import Trace

BUILD = ROOT / os.getenv("TEST_BUILD_DIR", "build")
COMPLETE = """source "$1"; shift; COMP_WORDS=(flowfs "$@"); COMP_CWORD=$#
_flowfs flowfs "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """


def complete(*words):
    script = ROOT / "conf/completion.bash"
    return set(system.run("bash", "-c", COMPLETE, "-", script, *words).stdout.split())


def options_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


@pytest.fixture
def commands(flowfs):
    names = re.findall(r"^  flowfs (\w+)", flowfs("--help").stdout, re.M)
    assert {"run", "doctor"} <= set(names)
    return {name: flowfs(name, "--help").stdout for name in names}


def test_everything_is_installed_under_the_prefix(sandbox, store):
    system.require("meson")
    staged = sandbox.name("staged")
    system.run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", staged)
    [binary] = staged.rglob("bin/flowfs")
    prefix = binary.parents[1]
    files = {str(path.relative_to(prefix)) for path in staged.rglob("*") if path.is_file()}
    examples = {path.name for path in (ROOT / "conf").iterdir()} - {"completion.bash"}
    assert files >= {"share/man/man1/flowfs.1", "share/bash-completion/completions/flowfs",
                     *(f"share/flowfs/conf/{name}" for name in examples)}
    system.run(binary, "run", "--config", prefix / "share/flowfs/conf/flowfs.json",
               "--trace", "t.jsonl", store, "--", "mkdir", store / "d")
    assert Trace(Path("t.jsonl")).op("mkdir")["path"] == "/d"

    assert "share/flowfs/python/flowfs.py" in files
    [description] = staged.rglob("flowfs.pc")
    Path("a.c").write_text('#include <flowfs/span.h>\nint main() { FLOWFS_SPAN("io", "a"); }')
    system.run("cc", "a.c", *flags_of(description))
    system.run(binary, "run", "--trace", "spans.jsonl", store, "--", "./a.out")
    assert stacks(Trace(Path("spans.jsonl"))) == ["a"]


@system.needs("dpkg-shlibdeps")
def test_the_package_names_its_dependencies(sandbox):
    if re.search(r"san\.so|__[at]san_|R(UN)?PATH",
                 system.run("readelf", "-dsW", BUILD / "flowfs").stdout):
        pytest.skip("this build is sanitized, or its libraries are not the distribution's")
    package = system.run(ROOT / "tools/package", "--from", BUILD, sandbox.path).stdout.strip()
    depends = system.run("dpkg-deb", "--field", package, "Depends").stdout
    for name in (r"libfuse3", r"liburing", r"libjansson", r"zlib", r"libzstd", r"libelf",
                 r" fuse3\b"):
        assert re.search(name, depends)
    contents = system.run("dpkg-deb", "--contents", package).stdout
    assert re.search(r"-rwxr-xr-x root/root .* \./usr/bin/flowfs\n", contents)
    for name in "/span.h", "/libflowfs.so.1 ", "/flowfs.pc", "/dist-packages/flowfs.py -> ../":
        assert name in contents


def test_the_version_names_the_libraries(flowfs):
    named = re.findall(r"^(\w+) \d+\.\d+", flowfs("--version").stdout, re.M)
    assert named == ["flowfs", "libfuse", "liburing", "jansson", "zlib", "zstd"]


def test_the_man_page_names_every_command_and_option(commands):
    system.require("groff")
    page = system.run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=300n",
                      ROOT / "docs/flowfs.1")
    assert not page.stderr
    for name, text in commands.items():
        assert f"  flowfs {name} " in page.stdout
        assert options_in(text) <= options_in(page.stdout)


def test_completion_offers_every_command_and_option(commands):
    assert complete("") == {*commands, "--help", "--version"}
    for name, text in commands.items():
        rows = re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", text, re.M)
        assert complete(name, "--") == {*rows, "--help"}
    assert complete("run", "--ti") == {"--timeout"}
    assert complete("mount", "--cache", "=", "w") == {"writeback"}
    assert complete("run", "--namespace", "pr") == {"private", "prefer-private"}
    assert complete("trace", "st") == {"start", "stop"}
    assert "mkdir" in complete("run", "d", "--", "mkdi")
    assert not complete("run", "d", "--", "ls", "--ti")


@pytest.fixture
def point(sandbox, binary):
    """A mount point, with flowfs where the PATH of mount(8) finds it."""
    system.require("mount.fuse3")
    system.run("mount", "--bind", binary.parent, "/usr/local/sbin")
    sandbox.defer(system.detach, Path("/usr/local/sbin"))
    return sandbox.mkdir("point")


def test_mount_takes_the_type_and_options(flowfs, store, point):
    system.run("mount", "-n", "-t", "fuse.flowfs", store.name, point,
               "-o", "trace=t.jsonl,cache=kernel,timeout=30s,write=5s")
    (point / "d").mkdir()
    flowfs("unmount", point)
    trace = Trace(Path("t.jsonl"))
    assert trace.header["cache"] == "kernel" and trace.op("mkdir")["path"] == "/d"


def test_an_fstab_line_mounts(flowfs, store, point):
    (store / "f").write_text("kept")
    Path("fstab").write_text(f"{store} {point} fuse.flowfs defaults,ro,noauto,user,nofail,_netdev,"
                             "relatime,x-systemd.automount,comment=why,no_trace 0 0\n")
    system.run("mount", "-n", "--fstab", "fstab", point)
    assert (point / "f").read_text() == "kept"
    assert os.statvfs(point).f_flag & os.ST_RDONLY
    flowfs("unmount", point)


def test_words_of_fstab_end_a_list_and_are_ignored(flowfs, store):
    options = "timeout=9s,x-a=1,categories=meta,noauto,user=me,comment=a,nofail,_netdev,defaults"
    assert flowfs.run(store, ["mkdir", store / "d"], "-o", options).trace.op("mkdir")


def test_mistakes_are_named(flowfs, store, point):
    assert "unknown command 'monut'" in flowfs("monut", store, "-o", "ro", status=2).stderr
    assert "'tiemout=3'" in flowfs(store, point, "-o", "rw,tiemout=3", status=2).stderr
    assert "No such file" in flowfs(store / "gone", point, "-o", "rw", status=1).stderr
