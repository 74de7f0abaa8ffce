"""Reading takes time in step with the input. Only processor time is compared, and with itself."""
import json
import random
import resource
import subprocess

import pytest

GROWTH = 10
MOST_FACTOR = 3 * GROWTH  # the square would be 100


def record(type, i=0, **fields):
    return dict(type=type, ts_us=1_798_185_600_000_000 + 100 * i, host="n") | fields


def header(**fields):
    return record("header", format="flowfs", version=1, pid=1) | fields


def request(i, **fields):
    return record("op", i, op="write", flow=i + 1, dur_ns=50_000, pid=5, tid=5, path="/f",
                  offset=4096 * i, size=4096, ret=4096) | fields


def hosts(count):
    return [request(i, host=f"n{i}", flow=1) for i in range(count)]


def overlapping(count):
    return [request(i, dur_ns=100_000 * count, io_ns=1000) for i in range(count)]


def rescued(count):
    return [header(pid=i, **rest) for i in range(count) for rest in ({}, {"continues": "t"})]


def shuffled_spans(count):
    spans = [record("span", name="outer" if i == 0 else "inner", flow=i + 2, span=i + 1, dur_ns=1)
             for i in range(count)]
    return [*random.Random(15).sample(spans, count), request(0, span=count + 1)]


def jobs(count):
    return [line for job in range(count) for line in (
        header(pid=job + 1, job=str(job + 1), ts_us=request(job * 10**6)["ts_us"]),
        *(request(job * 10**6 + i, flow=i + 1) for i in range(1, 200)),
        record("footer", job * 10**6 + 200))]


PERFETTO = "export --format perfetto --output -"
CASES = [
    (hosts, 15_000, PERFETTO),
    (hosts, 15_000, "report --flow 1"),
    (hosts, 15_000, "report"),
    (overlapping, 30_000, PERFETTO),
    (jobs, 200, "report"),
    (rescued, 8_000, "check"),
    (shuffled_spans, 20_000, "report --span outer"),
]


def write(path, records):
    path.write_text("".join(json.dumps(r, separators=(",", ":")) + "\n" for r in records))
    return path


def processor_time(flowfs, command, path):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run([*flowfs.command, *command.split(), path], stdout=subprocess.DEVNULL,
                            stderr=subprocess.PIPE)
    assert result.returncode == (command == "check"), result.stderr
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


@pytest.mark.parametrize("records, count, command", CASES)
def test_ten_times_the_input(flowfs, sandbox, records, count, command):
    small, large = [processor_time(flowfs, command, write(sandbox.name("t.jsonl"), records(n)))
                    for n in (count // GROWTH, count)]
    assert large < MOST_FACTOR * max(small, 0.01)


def test_shuffled_spans_keep_their_requests(flowfs, sandbox):
    path = write(sandbox.name("t.jsonl"), [*shuffled_spans(500), request(900, span=9999)])
    assert json.loads(flowfs("report", "--json", "--span", "outer", path).stdout)["requests"] == 1


@pytest.mark.parametrize("command", ["report", "check", PERFETTO])
def test_gaps_between_flows_cost_little(flowfs, sandbox, command):
    dense, sparse = [processor_time(flowfs, command, write(
        sandbox.name("t.jsonl"), [request(i, flow=1 + i * gap) for i in range(50_000)]))
        for gap in (1, 100_003)]
    assert sparse < MOST_FACTOR * max(dense, 0.01)
