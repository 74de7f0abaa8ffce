"""report --ior, against real IOR and against a stored run of it."""
import json

import pytest

from harness import KIB, MIB, ROOT
from harness.system import mpirun, needs

# Two tasks: -w -W -r -C -F -e -i 2 -b 128k -t 64k
SUMMARY = ROOT / "tests/data/ior-summary.json"
TRACE = ROOT / "tests/data/ior-trace.jsonl"
STORED = [(access, 256 * KIB) for access in ["write", "check", "read"] * 2]


def compare(flowfs, summary, *arguments):
    return json.loads(flowfs("report", "--json", "--ior", summary, *arguments).stdout)["ior"]


def moved(comparison):
    return [(phase["access"], phase["trace_bytes"]) for phase in comparison["phases"]]


def agrees(comparison):
    return all(phase["bytes_agree"] for phase in comparison["phases"])


def run_ior(flowfs, store, options, *capture):
    summary = flowfs.sandbox.name("summary.json")
    command = mpirun(2, "ior", "-o", store / "f", *options.split(), "-O", "summaryFormat=JSON",
                     "-O", f"summaryFile={summary}")
    run = flowfs.run(store, command, *capture)
    return run, compare(flowfs, summary, run.trace_path)


@needs("ior")
@pytest.mark.parametrize("options, phases", [
    ("-w -r -i 3", ["write", "read"] * 3),
    ("-w -W -R -F -C -m -u -i 2", ["write", "check", "read"] * 2),
    ("-w -i 2 -k -E -D 10", ["write"] * 2),
    ("-w -r -a MPIIO", ["write", "read"]),
])
@pytest.mark.parametrize("capture", ["--no-shortcut", "--shortcut"])
def test_real_runs_agree(flowfs, store, options, phases, capture):
    _, comparison = run_ior(flowfs, store, f"-b 1m -t 256k -s 2 {options}", capture)
    assert moved(comparison) == [(access, 4 * MIB) for access in phases]
    assert agrees(comparison)


@needs("ior")
def test_a_stonewalled_run_agrees(flowfs, store):
    run, comparison = run_ior(flowfs, store, "-w -F -b 1g -t 4k -D 1 -O interIODelay=5000")
    [phase] = comparison["phases"]
    assert phase["stonewalled"] and phase["bytes_agree"]
    assert phase["trace_bytes"] == run.trace.bytes_moved("write")
    assert phase["ior_bytes_per_s"] == pytest.approx(phase["trace_bytes_per_s"], rel=0.5)


def test_the_stored_run_agrees(flowfs):
    comparison = compare(flowfs, SUMMARY, TRACE)
    assert moved(comparison) == STORED and agrees(comparison) and not comparison["notes"]
    text = flowfs("report", "--ior", SUMMARY, TRACE).stdout
    assert "IOR reads back" in text and max(map(len, text.splitlines())) <= 80
    filtered = compare(flowfs, SUMMARY, "--rank", 1, TRACE)["phases"][0]
    assert filtered["trace_bytes"] == 128 * KIB and "filter" in filtered["explanations"][0]


@pytest.mark.parametrize("name", ["3.3.0", "4.0.0-verbose", "4.0.0-stdout"])
def test_what_the_releases_write(flowfs, name):
    """Each is of the stored run's command; the last has IOR's log in it."""
    comparison = compare(flowfs, SUMMARY.with_name(f"ior-summary-{name}.json"), TRACE)
    assert moved(comparison) == STORED and agrees(comparison) and not comparison["cut_short"]
    assert all(("ior_bytes_per_s" in phase) == (phase["access"] != "check")
               for phase in comparison["phases"])


def copy_of_trace(sandbox, host, shift_us, ranks):
    records = [json.loads(line) for line in TRACE.read_text().splitlines()]
    path = sandbox.name("copy.jsonl")
    path.write_text("".join(json.dumps(r | {"host": host, "ts_us": r["ts_us"] + shift_us}) + "\n"
                            for r in records if r.get("rank") in (None, *ranks)))
    return path


def test_hosts_with_unequal_clocks(flowfs, sandbox):
    hosts = [copy_of_trace(sandbox, f"n{rank}", rank * 5_000_000, [rank]) for rank in (0, 1)]
    comparison = compare(flowfs, SUMMARY, *hosts)
    assert moved(comparison) == STORED
    assert "clocks" in comparison["phases"][0]["explanations"][0]
    alone = compare(flowfs, SUMMARY, hosts[0])["phases"][0]
    assert not alone["bytes_agree"] and "every host" in alone["explanations"][0]


def test_another_run_on_the_same_files_is_left_out(flowfs, sandbox):
    comparison = compare(flowfs, SUMMARY, copy_of_trace(sandbox, "n9", -60_000_000, [0, 1]), TRACE)
    assert comparison["phases"] == compare(flowfs, SUMMARY, TRACE)["phases"]
    assert "left out: 2" in comparison["notes"][0]


def test_a_summary_as_it_may_come(flowfs, sandbox):
    text, path = SUMMARY.read_bytes(), sandbox.name("summary.json")
    for variant in (b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
                    b'{"job": 7} starts\n' + text + b"job 7 ends\n",
                    json.dumps(dict(reversed(json.loads(text, parse_int=float).items()))).encode(),
                    text.replace(b'"Machine"', b'"a": "x\\y", "b": "say "it"", \n"Machine"'),
                    text.replace(b'"tests"', b"STARTING ENVIRON LOOP\nf=() {\n}\n"
                                 b'ENDING ENVIRON LOOP\n"tests"'),
                    text.replace(b'"OPsSD"', b'"a": -nan, "b": inf, "c": "\xe9", "OPsSD"')):
        path.write_bytes(variant)
        assert compare(flowfs, path, TRACE) == compare(flowfs, SUMMARY, TRACE)


def test_a_summary_cut_anywhere(flowfs, sandbox):
    text, path = SUMMARY.read_text(), sandbox.name("summary.json")
    parameters_end = text.index("}")
    for length in range(30, len(text) - 3, 149):
        path.write_text(text[:length])
        if length <= parameters_end:
            assert "cut short" in flowfs("report", "--ior", path, TRACE, status=1).stderr
            continue
        comparison = compare(flowfs, path, TRACE)
        phases = comparison["phases"]
        assert comparison["cut_short"] and moved(comparison) == STORED[:max(len(phases), 3)]
        assert all(phase.get("bytes_agree", True) for phase in phases)


@pytest.mark.parametrize("content, message", [
    (b"", "is empty"),
    (b"access,bw(MiB/s)\nwrite,52.4\n", "summaryFormat=JSON"),
    (b'{"fio version": "3"}', "not a JSON summary of IOR"),
    (b'{"Version": "4", "tests": []}', "no test"),
    pytest.param(SUMMARY.read_bytes().replace(b'"repetitions": 2', b'"repetitions": "2"'),
                 '"repetitions" is missing or not', id="quoted-number"),
    pytest.param(SUMMARY.read_bytes().replace(b'"write"', b'"WRITE"', 1),
                 '"access" is missing or not', id="unknown-access"),
    (b'{"Version": "4",\n "tests": oops}', "line 2"),
    (b'{"Version": "4"}\n{"Version": "4"}', "several summaries"),
    (b'{"Version": "4",\n "a": "b\\u0000"}', "line 2: a string has a NUL character"),
    (b'{"Version": "4",\n "a": "b\0"}', "a NUL byte in line 2"),
    (b'{"Version": "4", "bwMiB": 721,5}', "number is not as IOR writes it"),
    ('{"Version": "4"}'.encode("utf-16"), "UTF-16"),
])
def test_what_is_no_summary_is_refused(flowfs, sandbox, content, message):
    path = sandbox.name("summary.json")
    path.write_bytes(content)
    assert message in flowfs("report", "--ior", path, TRACE, status=1).stderr
