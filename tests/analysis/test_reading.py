"""Traces as they really come, and the filters, seen through `flowfs report --json`."""
import collections
import functools
import gzip
import json
import os
import random
import resource
import subprocess
import zlib
from pathlib import Path

import pytest

SAMPLE = (Path(__file__).parents[1] / "data/trace-v1.jsonl").read_bytes()
LINES = SAMPLE.splitlines(keepends=True)
RECORDS = [json.loads(line) for line in LINES]
OPS = [record for record in RECORDS if record["type"] == "op"]
START = RECORDS[0]["ts_us"]


def dump(records, **options):
    options.setdefault("separators", (",", ":"))
    return "".join(json.dumps(record, **options) + "\n" for record in records).encode()


def zstd(data):
    return subprocess.run(["zstd"], input=data, capture_output=True, check=True).stdout


def counts(records):
    return collections.Counter(record["op"] for record in records if record["type"] == "op")


def moved(records, shift_us):
    return [dict(record, ts_us=record["ts_us"] + shift_us) for record in records]


class Reader:
    def __init__(self, binary, directory):
        self.binary = binary
        self.directory = directory

    def write(self, data, name="t.jsonl"):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        return name

    def run(self, *arguments, **options):
        return subprocess.run([self.binary, "report", "--json", *arguments], cwd=self.directory,
                              capture_output=True, timeout=60, **options)

    def read(self, *arguments, **options):
        """The count of each operation, and the warnings by kind."""
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        report = json.loads(result.stdout)
        warnings = collections.defaultdict(list)
        for warning in report["warnings"]:
            warnings[warning["kind"]].append(warning["text"])
        return {op: row["count"] for op, row in report["ops"].items()}, dict(warnings)

    def refusal(self, *arguments, status=1, **options):
        result = self.run(*arguments, **options)
        assert (result.returncode, result.stdout) == (status, b"")
        return result.stderr.decode()


@pytest.fixture
def reader(sandbox, binary):
    return Reader(binary, sandbox.mkdir("reading"))


HARMLESS = {
    "crlf": lambda: SAMPLE.replace(b"\n", b"\r\n"),
    "byte order mark": lambda: b"\xef\xbb\xbf" + SAMPLE,
    "blank lines": lambda: b"\n" + SAMPLE.replace(b"\n", b"\n \t\n\n"),
    "no last newline": lambda: SAMPLE[:-1],
    "sorted keys": lambda: dump(RECORDS, sort_keys=True),
    "spaces": lambda: dump(RECORDS, separators=(", ", ": ")),
    "unknown keys": lambda: dump(dict(record, extra={"a": [1.5]}) for record in RECORDS),
    "unknown type": lambda: SAMPLE + b'{"type":"future","size":"large"}\n',
    "nulls": lambda: dump({"offset": None, **record} for record in RECORDS),
    "gzip members": lambda: gzip.compress(SAMPLE[:999]) + gzip.compress(SAMPLE[999:]),
    "zstd frames": lambda: zstd(SAMPLE[:999]) + zstd(SAMPLE[999:]),
    "mixed": lambda: gzip.compress(SAMPLE[:99]) + zstd(SAMPLE[99:999]) + SAMPLE[999:],
}


@pytest.mark.parametrize("form", HARMLESS)
def test_a_harmless_form_reads_the_same_from_file_and_pipe(reader, form):
    data = HARMLESS[form]()
    assert reader.read(reader.write(data)) == (counts(OPS), {})
    assert reader.read("-", input=data) == (counts(OPS), {})


@pytest.mark.parametrize("tail", [b'{"type":"op","op":"wri', bytes(3 << 20)], ids=["cut", "zeros"])
def test_a_torn_last_line_is_skipped(reader, tail):
    ops, warnings = reader.read(reader.write(b"".join(LINES[:20]) + tail))
    assert ops == counts(RECORDS[:20])
    assert set(warnings) == {"torn", "no_footer"} and "t.jsonl:21:" in warnings["torn"][0]


def test_cut_gzip_gives_all_that_was_flushed(reader):
    packer = zlib.compressobj(wbits=31)
    flushed = packer.compress(b"".join(LINES[:20])) + packer.flush(zlib.Z_SYNC_FLUSH)
    ops, warnings = reader.read(reader.write(flushed))
    assert ops == counts(RECORDS[:20]) and set(warnings) == {"torn", "no_footer"}


@pytest.mark.parametrize("pack", [gzip.compress, zstd])
def test_bad_compressed_data_keeps_what_came_before(reader, pack):
    good, rest = pack(b"".join(LINES[:20])), pack(b"".join(LINES[20:]))
    for tail, kind in [(rest[:12], "torn"), (rest[:4] + b"\xff" * 99, "damaged")]:
        ops, warnings = reader.read(reader.write(good + tail))
        assert ops == counts(RECORDS[:20]) and set(warnings) == {kind, "no_footer"}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd])
def test_a_trace_larger_than_any_buffer(reader, pack):
    data = LINES[0] + dump(OPS) * 400 + LINES[-1]
    assert reader.read("-", input=pack(data)) == (counts(OPS * 400), {})


@functools.cache
def long_trace():
    """Long enough to be read ahead, with every form of line on both sides of a block's end."""
    choice = random.Random(24).choice
    request = '{"type":"op","op":"write","flow":%d,"ts_us":%d,"dur_ns":%d,"path":"/%s","ret":9}'
    odd = [b"\n", b'{"type":"future"}\n', dump([dict(OPS[0], extra={"a": 1})]), b" " * 9000]
    lines = []
    for i in range(1, 26_000):
        line = (request % (i, START + i, i * 7919 % 26_000, "é" * (i % 50 * (i < 22_000)))).encode()
        lines.append(line + choice([b"\n", b"\n", b"\r\n"]))
        if i > 4000 and i % 97 == 0:
            lines.append(choice(odd))
    lines[20_000:20_000] = [b"{\n", bytes(300_000)]
    lines.insert(21_000, dump([dict(OPS[0], path="/" + "long" * 70_000)]))
    lines.insert(24_000, lines[0][:30] + dump([dict(RECORDS[0], pid=1, ts_us=START - 5)]))
    return LINES[0] + b"".join(lines)


def on_one_cpu():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def without_threads():
    """The limit on processes does not bind root."""
    if os.getuid() == 0:
        os.setresuid(65534, 65534, 0)
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))


LONG_ENDINGS = {
    "footer": (lambda data: data + LINES[-1], "t.jsonl:{}: skipped"),
    "cut gzip": (lambda data: gzip.compress(data, 1)[:-4], "data is cut off"),
    "bad zstd": (lambda data: zstd(data) + zstd(data)[:4] + b"\xff" * 99, "data is damaged"),
    "long line": (lambda data: data + b"x" * (3 << 20), "longer than the limit"),
    "newer": (lambda data: data + dump([dict(RECORDS[0], version=99)]) + data, "newer flowfs"),
}


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="reading ahead takes a second CPU")
@pytest.mark.parametrize("ending", LONG_ENDINGS)
def test_reading_ahead_changes_nothing(reader, ending):
    finish, words = LONG_ENDINGS[ending]
    name = reader.write(finish(long_trace()))
    ahead, alone = reader.run(name), reader.run(name, preexec_fn=on_one_cpu)
    assert (ahead.stdout, ahead.stderr) == (alone.stdout, alone.stderr)
    damaged = long_trace().split(b"\n").index(b"{") + 1
    assert words.format(damaged).encode() in ahead.stdout + ahead.stderr


def test_a_long_trace_needs_no_thread(reader):
    name = reader.write(LINES[0] + dump(OPS[:1]) * 25_000 + LINES[-1])
    # The check for leaks takes a thread too.
    env = dict(os.environ, ASAN_OPTIONS=os.getenv("ASAN_OPTIONS", "") + ":detect_leaks=0")
    with open(reader.directory / name) as trace, open(reader.binary) as program:
        result = subprocess.run([f"/proc/self/fd/{program.fileno()}", "report", "--json", "-"],
                                stdin=trace, capture_output=True, pass_fds=[program.fileno()],
                                preexec_fn=without_threads, env=env, timeout=60)
    assert (result.returncode, json.loads(result.stdout)["requests"]) == (0, 25_000)


def test_damaged_lines_are_named_and_their_warnings_bounded(reader):
    bad = [dump([dict(OPS[0], size="12")]), *[b"\x1b[2J{\n"] * 5000]
    ops, warnings = reader.read(reader.write(b"".join(LINES[:3] + bad + LINES[3:])))
    assert ops == counts(OPS)
    first, *_, last = warnings["damaged"]
    assert "t.jsonl:4:" in first and "size" in first and "4991 more" in last
    assert len(warnings["damaged"]) == 11 and "\x1b" not in "".join(warnings["damaged"])


def test_a_mangled_type_is_not_taken_for_a_future_one(reader):
    _, warnings = reader.read(reader.write(SAMPLE + dump([dict(OPS[0], type="Op ")])))
    assert "misspelt" in warnings["damaged"][0]


def test_whole_numbers_may_have_a_point(reader):
    floats = dump(json.loads(line, parse_int=float) for line in LINES)
    report = json.loads(reader.run("-", input=floats).stdout)
    expected = json.loads(reader.run("-", input=SAMPLE).stdout)
    assert report["ops"] == expected["ops"] and report["timeouts"] == expected["timeouts"]
    assert isinstance(report["timeouts"][0]["flow"], int)


def test_a_grep_result_is_a_trace(reader):
    writes = [record for record in OPS if record["op"] == "write"]
    ops, warnings = reader.read("-", input=dump(writes))
    assert ops == counts(writes) and set(warnings) == {"no_header"}


def test_a_trace_joined_to_a_torn_and_later_one(reader):
    name = reader.write(dump(moved(RECORDS[:21], 10**8))[:-30] + SAMPLE)
    ops, warnings = reader.read(name)
    assert ops == counts(RECORDS[:20] + OPS) and set(warnings) == {"torn", "no_footer"}
    assert reader.read("--to", "50s", name)[0] == counts(OPS)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd])
def test_the_runs_of_a_joined_file_are_those_of_its_pieces(reader, pack):
    """The second follows the first in mid-line, and the last two share a member or frame."""
    traces = [dump([dict(RECORDS[0], pid=i + 1, job=str(i + 1), ts_us=START + i * 10**9),
                    *moved(OPS[i:] + RECORDS[-1:], i * 10**9)]) for i in range(6)]
    pieces = [traces[0][:-1], *traces[1:4], traces[4] + traces[5]]
    for number, trace in enumerate(traces):
        reader.write(trace, f"apart/{number}.jsonl")
    joined, apart = [[run["requests"] for run in json.loads(reader.run(name).stdout)["runs"]]
                     for name in (reader.write(b"".join(map(pack, pieces))), "apart")]
    assert joined == apart == [len(OPS) - i for i in range(6)]


def test_a_rescued_file_completes_its_trace(reader):
    first = reader.write(b"".join(LINES[:20]))
    rest = reader.write(dump([dict(RECORDS[0], continues=first)] + RECORDS[20:]), "rest.jsonl")
    assert reader.read(first, rest) == (counts(OPS), {})


def test_a_file_given_twice_is_read_once(reader):
    ops, warnings = reader.read(reader.write(SAMPLE), "./t.jsonl", ".")
    assert ops == counts(OPS) and set(warnings) == {"duplicate"}


def test_a_copy_is_pointed_out(reader):
    _, warnings = reader.read(reader.write(SAMPLE), reader.write(zstd(SAMPLE), "t.jsonl.zst"))
    assert "count twice" in warnings["duplicate"][0]


def test_a_directory_gives_its_traces_only(reader):
    for name, data in [("log", b"flowfs: mounted\n"), ("empty", b""), ("ior.json", b"{}\n")]:
        reader.write(data, f"d/{name}")
    assert "holds no flowfs trace" in reader.refusal("d")
    reader.write(SAMPLE, "d/a.jsonl")
    reader.write(zstd(dump(moved(RECORDS, 1))), "d/b")
    assert reader.read("d") == (counts(OPS * 2), {})


REFUSED = {
    "empty": (b"", "is empty"),
    "text": (b"hello\n" * 5000, "not a flowfs trace"),
    "json": (b'{"type":"process","name":"x"}\n[1]\n', "not a flowfs trace"),
    "array": (json.dumps(RECORDS).encode(), "one JSON array"),
    "other format": (b'{"type":"header","format":"other"}\n', "not a flowfs trace"),
    "binary": (random.Random(1).randbytes(1 << 16), "not a flowfs trace"),
    "newer": (SAMPLE + dump([dict(RECORDS[0], version=2)]), "version 2"),
    "long line": (LINES[0] + b"x" * (2 << 20), "t.jsonl:2: the line is longer than the limit"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_cause(reader, case):
    data, cause = REFUSED[case]
    assert cause in reader.refusal(reader.write(data))


@pytest.mark.parametrize("indent, copies", [(None, 1), (2, 1), (None, 200)])
def test_a_trace_saved_as_an_array_is_told_so(reader, indent, copies):
    array = json.dumps([json.loads(line) for line in LINES] * copies, indent=indent).encode()
    assert "jq -c '.[]'" in reader.refusal(reader.write(array))


def test_an_empty_configuration_is_told_so(flowfs, store):
    (store / "c.json").write_text(" \n")
    assert "is empty" in flowfs("run", "--config", store / "c.json", store, "--", "true",
                                status=125).stderr


def test_an_endless_pipe_of_something_else_is_refused(reader):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        assert "not a flowfs trace" in reader.refusal("-", stdin=endless.stdout)


FILTERS = {
    "--op write,meta": lambda r: r["op"] == "write" or r["cat"] == "meta",
    "--rank 0,2-3": lambda r: r["rank"] in (0, 2, 3),
    "--path f.*": lambda r: r["path"].startswith("/run1/f.") or "/f." in r.get("new_path", ""),
    "--host n?2 --op data": lambda r: r["host"] == "n02" and r["cat"] == "data",
    "--from 5ms --to 20ms": lambda r: 5000 <= r["ts_us"] - START < 20000,
}


@pytest.mark.parametrize("flags", FILTERS)
def test_filters(reader, flags):
    ops = [dict(op, rank=i % 5, host=f"n0{i % 3}") for i, op in enumerate(OPS)]
    chosen = list(filter(FILTERS[flags], ops))
    assert 0 < len(chosen) < len(ops)
    assert reader.read(*flags.split(), reader.write(LINES[0] + dump(ops)))[0] == counts(chosen)


@pytest.mark.parametrize("flags", ["--op wirte", "--rank 7-4", "--flow 1,", "--from soon"])
def test_a_bad_filter_is_a_usage_error(reader, flags):
    assert flags.split()[1] in reader.refusal(*flags.split(), reader.write(SAMPLE), status=2)


def test_a_wrong_operation_is_refused_with_the_choices(reader):
    message = reader.refusal("--op", "read,wirte", reader.write(SAMPLE), status=2)
    assert all(word in message for word in ["'wirte'", "meta", "copy_file_range"])
