"""An anonymous trace has the figures of its original, and none of its names."""
import hmac
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import ROOT, system
from harness.anonymous import ALIAS, aliases, assert_same_report
from harness.layers import SOURCES, built, launched
from harness.library import Library
from harness.trace import Trace

STORED = ROOT / "tests/data/trace-v1.jsonl"
SCHEMA = json.loads((ROOT / "conf/trace.schema.json").read_text())["properties"]
HEADER = dict(type="header", format="flowfs", version=1, pid=9)
KEY = "0123456789abcdef0123456789abcdef"
UNKNOWN = "not known to be safe"


def alias(name):
    digest = hmac.digest(KEY.encode(), os.fsencode(name), "sha256")
    return "".join(chr(ord("a") + byte % 26) for byte in digest[:14])


def aliased(path):
    return "/".join(part and alias(part) for part in str(path).split("/"))


def write(name, *records):
    Path(name).write_text("".join(json.dumps(dict(ts_us=5, host="n01") | record) + "\n"
                                  for record in records))
    return name


def assert_no_zebra(text):
    assert not re.search("|".join(["zebra", b"zebra".hex(), b"ZEBRA".hex()]), text, re.I)


@pytest.fixture
def export(flowfs):
    """export(TRACE...) writes "out" with the file "key", and returns the messages."""
    Path("key").write_text(KEY)
    return lambda *arguments, status=0: flowfs(
        "export", "--format", "anonymous", "--key", "key", "--output", "out", *arguments,
        status=status).stderr


@pytest.fixture
def passed(export):
    """passed(RECORD...) is what becomes of them, and the messages."""
    def run(*records):
        said = export(write("made", HEADER, *records, dict(type="footer")))
        return Trace(Path("out"), live=True).records[1:-1], said
    return run


@pytest.mark.parametrize("options, further", [
    ("", False), ("--shortcut", True), ("--min-duration 200ms", True),
    ("--shortcut --min-duration 200ms", False)])
def test_a_job_leaves_no_name(flowfs, sandbox, export, options, further):
    store, program = sandbox.mkdir("zebra-store"), sandbox.path / "zebra-program"
    system.run("cc", "-g", "-finstrument-functions", "-o", program,
               shutil.copy(SOURCES / "secrets.c", "zebra.c"), *Library(flowfs).flags)
    script = (f"flowfs mark {store} \"$(printf 'zebra\\377')\" && flowfs mark {store} zebra && "
              f"flowfs span zebra -- {program} {store} zebra")
    elsewhere = flowfs.through("unshare", "--uts", "sh", "-c", 'hostname zebra && exec "$@"', "-",
                               "env", "TZ=ZEBRA-3", "SLURM_JOB_ID=zebra1", "SLURM_STEP_ID=zebra2",
                               "SLURM_PROCID=0")
    run = elsewhere.run(store, ["sh", "-c", script], *options.split(), "--label", "zebra",
                        "--log", "zebra.log", "--path", "*zebra*", "--functions", "zebra*",
                        "--categories", "all", "--timeout", "write=300ms", "--on-timeout", "warn",
                        "--inject", "op=write,path=*hung zebra,delay=600ms", status=None)
    original = run.trace
    marked = {key for record in original.records for key, value in record.items()
              if re.search(f"zebra|{b'zebra'.hex()}", f"{key}{value}", re.I)}
    assert marked >= {"host", "source", "command", "label", "job", "step", "comm", "time_zone",
                      "path", "path_hex", "name", "comp", "object", "names", "text", "text_hex",
                      "stack", "settings_inject", "settings_path"}
    assert original.select("sum") if "--min-duration" in options else marked >= {
        "text_zebra", "int_zebra%ff", "new_path_hex", "target_hex", "xattr", "xattr_hex"}

    said = export(run.trace_path)
    text = Path("out").read_text()
    assert_no_zebra(text)
    assert not re.search(f'987654321987|"uid":0|{re.escape(os.uname().release)}', text)
    assert "time_zone" in said and UNKNOWN not in said
    anonymous = Trace(Path("out"))
    assert [r["type"] for r in anonymous.records] == [r["type"] for r in original.records]
    assert anonymous.header["source"] == aliased(store)
    flowfs("check", "out")
    assert assert_same_report(flowfs, "key", "out", run.trace_path)["incidents"]


@pytest.mark.parametrize("source, ranks, arguments, least, finding, further", [
    ("datasets.c", 2, [], "0", "independent_io", False),
    ("datasets.c", 2, [], "1s", "independent_io", True),
    ("absent.c", 4, [2], "0", "absent_rank", True), ("absent.c", 4, [2], "1s", "absent_rank", True),
    ("variables.c", 2, [], "0", None, True), ("mpiio.c", 2, ["other"], "0", None, True)])
def test_a_library_keeps_its_calls(flowfs, workspace, sandbox, export, source, ranks, arguments,
                                   least, finding, further):
    store = sandbox.mkdir("zebra")
    job = launched("openmpi", ranks, built(workspace, source), store / "zebra.h5", *arguments)
    hangs = finding == "absent_rank"
    run = flowfs.run(store, job, "--shortcut", "--min-duration", least,
                     *["--timeout", "library=1s"] * hangs, status=124 * hangs)
    assert UNKNOWN not in export(run.trace_path)
    assert_no_zebra(Path("out").read_text())
    calls = Trace(Path("out")).records
    assert [call.get("name") for call in calls] == [r.get("name") for r in run.trace.records]
    assert {call.get("text_file") for call in calls} - {None} >= {aliased(store / "zebra.h5")}
    assert all(ALIAS.fullmatch(part) for call in calls
               for part in call.get("text_dataset", "").split("/") if part)
    report = assert_same_report(flowfs, "key", "out", run.trace_path)
    assert report["layers"] and finding in [None, *(each["kind"] for each in report["findings"])]


def samples(key, schema):
    """Values that the schema allows: all of them, if it lists them."""
    patterned = dict(mode="0644", cmd="0x5401", error="EIO", flags="O_RDWR|0x8", kernel="6.1",
                     engine="sync", transport="ring", cache="none", text_access="read",
                     text_ranks="0-62:2,65")
    if "items" in schema:
        return [samples(key, schema["items"])]
    if "enum" in schema or "const" in schema:
        return schema.get("enum") or [schema["const"]]
    if schema.get("type") == "string":
        return [patterned.get(key, b"/zebra".hex() if key.endswith("_hex") else "/zebra")]
    return [True if schema.get("type") == "boolean" else 1]


def test_each_key_of_the_schema_is_passed_or_knowingly_dropped(passed):
    """If this fails, decide on the new key or word in src/analysis/export/safe_*.c."""
    call = dict(op="read", comp="hdf5", name="H5Dread", count=1)
    records = [dict(type="slow") | call | {key.removesuffix("_hex"): "/zebra", key: value}
               for key, schema in SCHEMA.items() if key != "type" for value in samples(key, schema)]
    records += [dict(type=type) | call for type in SCHEMA["type"]["enum"] if type != "header"]
    results, said = passed(*records)
    assert UNKNOWN not in said and len(results) == len(records)
    assert_no_zebra(json.dumps(results))
    assert said.splitlines()[-1] == (
        "flowfs: left out as private: utc_offset_s, time_zone, method_reason")
    assert [(key, value) for record, result in zip(records, results)
            for key, value in record.items()
            if "enum" in SCHEMA.get(key, {}) and result[key] != value] == []


def test_each_option_is_passed_or_knowingly_dropped():
    options = re.findall(r'^\t\{"([a-z-]+)", &', (ROOT / "src/config/options.c").read_text(), re.M)
    listed = re.findall(r"\w+", (ROOT / "src/analysis/export/safe_keys.c").read_text())
    assert len(options) > 25
    assert {f"settings_{name.replace('-', '_')}" for name in options} - {*listed} == {
        "settings_config"}


def test_the_names_that_flowfs_itself_writes_are_kept(passed):
    def quoted(pattern, file):
        return re.findall(pattern, (ROOT / "src" / file).read_text(), re.M)

    syscalls = quoted(r"^\tCALL\((\w+)", "daemon/watch/calls.c")
    flags = quoted(r"(?:BIT\(|FIELD\([^,]+, )([A-Z_]+)\)", "daemon/trace/flags.c")
    calls = quoted(r'^\t(?:\w+\(|\{)"(H5\w+)", (?!.*QUIET)', "library/layers/hdf5.c")
    assert min(map(len, [syscalls, flags, calls])) > 15
    records = [*(dict(type="blocked", syscall=name) for name in syscalls),
               *(dict(type="op", op="open", flags=name) for name in flags),
               *(dict(type="span", comp="hdf5", name=name) for name in calls)]
    assert passed(*records)[0] == [dict(ts_us=5, host=alias("n01")) | each for each in records]


def test_no_text_passes_under_any_key(passed):
    keys = {*SCHEMA, *re.findall(r"\w+", (ROOT / "src/analysis/export/safe_keys.c").read_text())}
    values = ["zebra", "EZEBRA", "read\nzebra", "O_RDWR|zebra", "6.1-zebra", "zebra.reads",
              "zebra (zebra.c:1)", "0x" + b"zebra".hex(), b"zebra".hex(), ["read", "zebra"],
              [["zebra"]], {"zebra": 1}]
    call = dict(type="slow", op="span", comp="hdf5", name="H5Dread")
    results, said = passed(*(call | {key: value} for key in keys - {"type"} for value in values))
    assert len(results) > 1000 and UNKNOWN in said
    assert_no_zebra(json.dumps(results))


def test_what_is_new_is_left_out_and_said(passed):
    results, said = passed(dict(type="zebra", text="zebra"),
                           dict(type="op", op="read", zebra=1, note="zebra", via="zebra", size=3))
    assert results == [dict(type="op", op="read", ts_us=5, host=alias("n01"), size=3)]
    assert f"{UNKNOWN}: zebra, note, via\n" in said and "left out 1 line with no record" in said


def test_a_name_is_alike_wherever_it_stands(passed):
    (blocked, layout, counter, odd), _ = passed(
        dict(type="blocked", path="/a/b/../c", comm="a", wchan="b", syscall="openat",
             stack=["write (libc.so.6+0x1)", "a (a.c:4)", "b+0x2", "..."],
             stack_note="a has no tables for unwinding"),
        dict(type="layout", path="/c", targets=["a", "b"], servers=["c", "c"]),
        dict(type="counter", name="a:/b.c.reads", device="a:/b.c", path="/", value=0.1),
        dict(type="op", op="stat", path="/\ufffd", path_hex="2fff"))
    a, b, c = map(alias, "abc")
    assert blocked == dict(
        type="blocked", ts_us=5, host=alias("n01"), path=f"/{a}/{b}/../{c}", comm=a, wchan=b,
        syscall="openat", stack_note=f"{a} has no tables for unwinding",
        stack=[f"write ({alias('libc.so.6+0x1')})", f"{a} ({alias('a.c:4')})",
               alias("b+0x2"), "..."])
    assert (layout["path"], layout["targets"], layout["servers"]) == (f"/{c}", [a, b], [c, c])
    assert (counter["name"], counter["path"], counter["value"]) == (
        counter["device"] + ".reads", "/", 0.1)
    assert odd["path"] == "/" + alias(b"\xff") and "path_hex" not in odd


def test_hosts_and_runs_stay_apart(flowfs, export):
    other = Path("other")
    other.write_text(STORED.read_text().replace('"n01"', '"n02"').replace(":179819", ":179820"))
    traces = [STORED, other, ROOT / "tests/data/ior-trace.jsonl"]
    assert UNKNOWN not in export(*traces)
    assert len(assert_same_report(flowfs, "key", "out", *traces)["runs"]) > 1
    assert "export it by itself" in export(STORED, write("bare", dict(type="mark")), status=1)


def test_folded_sums_and_the_latest_ones_are_taken_in(flowfs, store, export):
    job = system.python("""import flowfs
for number in range(600):
    directory = os.fsencode(sys.argv[1]) + b"/zebra\\xff%d" % (number % 2)
    os.makedirs(directory, exist_ok=True)
    with flowfs.span(f"zebra{number}"):
        open(directory + b"/zebra%d" % number, "w").close()""", store)
    run = flowfs.run(store, ["env", f"PYTHONPATH={Library(flowfs).module}", *job], "--shortcut",
                     "--min-duration", "10s")
    header, *sums, _ = run.trace.records
    assert any("directory_hex" in record for record in sums)

    # As a killed daemon leaves them.
    write("zebra", header)
    write("zebra.latest", header | dict(continues="zebra"), *sums)
    assert UNKNOWN not in export("zebra")
    assert_no_zebra(Path("out").read_text())
    assert '"(others)"' in Path("out").read_text()
    assert assert_same_report(flowfs, "key", "out", "zebra")["ops"]["create"]["count"] == 600
    assert "without other filters" in export("--to", "100s", "zebra", status=1)


def test_a_piece_keeps_the_number_that_only_its_name_had(export):
    export(write("t.000003.jsonl", HEADER | dict(settings_rotate="64KiB")))
    assert Trace(Path("out"), live=True).header["piece"] == 3


def test_a_filter_takes_real_names_and_makes_an_extract(export):
    assert "extract" in export("--op", "write", "--host", "n01", STORED)
    assert {op["op"] for op in Trace(Path("out"), live=True).select("op")} == {"write"}


def test_keys(flowfs):
    def exported(*options):
        return flowfs("export", "--format", "anonymous", "--output", "-", *options, STORED)

    assert exported().stdout != exported().stdout
    first = exported("--key", "new").stdout
    key = Path("new").read_bytes().strip()
    assert Path("new").stat().st_mode & 0o777 == 0o600 and len(key) == 64
    assert list(Path().glob("new*")) == [Path("new")]
    for saved in key, key + b"\r\n", b"\xef\xbb\xbf" + key + b"\n\n":
        Path("copy").write_bytes(saved)
        assert exported("--key", "copy").stdout == first
    assert exported("--key", "another").stdout != first
    Path("short").write_text("secret\n")
    assert "can be guessed" in exported("--key", "short").stderr


def test_the_owner_can_look_names_up(flowfs, export):
    trace = write("made", HEADER, dict(type="op", op="stat", path="/a,b/=c/a,b"),
                  dict(type="mark", text="\ufffd", text_hex="ff"))
    assert aliases(flowfs, "key", trace) == {
        alias(name): name for name in ["n01", "a,b", "=c", "\udcff"]}
    assert ",'=c," in flowfs("export", "--format=aliases", "--key=key", "--output=-", trace).stdout


@pytest.mark.parametrize("arguments, status, message", [
    ("anonymous --key empty --output out", 1, "is empty"),
    ("anonymous --key wide --output out", 1, "UTF-16"),
    ("anonymous --key . --output out", 1, "Is a directory"),
    ("anonymous --key no/key --output out", 1, "cannot create the key"),
    ("anonymous --key key --output ./key", 1, "is the key"),
    ("aliases --key missing --output out", 1, "cannot read the key"),
    ("aliases --output out", 2, "--key"),
    ("csv --key key --output out", 2, "hides no names")])
def test_a_wrong_key_is_refused(flowfs, export, arguments, status, message):
    Path("empty").write_text("\n")
    Path("wide").write_text(KEY, encoding="utf-16")
    assert message in flowfs("export", "--format", *arguments.split(), STORED, status=status).stderr
    assert Path("key").read_text() == KEY and not Path("out").exists()
