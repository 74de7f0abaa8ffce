"""--metrics, status --openmetrics and the alert rules, as Prometheus's own tools read them."""
import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest
from prometheus_client import parser
from prometheus_client.openmetrics import parser as openmetrics

from harness import PATIENCE, ROOT, faults, stores, system
from harness.shortcut import status

WAYS = pytest.mark.parametrize("capture", [[], ["--shortcut"]], ids=["mount", "shortcut"])

# Threads that end, so that their counts must outlive them.
JOB = """
import threading
def write(name):
    fd = os.open(f"{sys.argv[1]}/{name}", os.O_WRONLY | os.O_CREAT)
    for _ in range(50):
        os.write(fd, b"0123456789")
    os.close(fd)
threads = [threading.Thread(target=write, args=[name]) for name in range(4)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
try:
    os.rmdir(sys.argv[1] + "/full")
except OSError:
    print("ready", flush=True)
sys.stdin.read()
"""


def samples(text, read=parser):
    return [sample for family in read.text_string_to_metric_families(text)
            for sample in family.samples]


def value(found, name, **labels):
    [sample] = [sample for sample in found if sample.name == "flowfs_" + name
                and labels.items() <= sample.labels.items()]
    return sample.value


def in_file(path, name, **labels):
    return value(samples(Path(path).read_text()), name, **labels)


def asked(flowfs, *directory):
    return samples(flowfs("status", "--openmetrics", *directory).stdout, openmetrics)


def start_job(flowfs, store, *options, **popen):
    (store / "full/d").mkdir(parents=True, exist_ok=True)
    run = flowfs.start(store, system.python(JOB, store), *options, **popen)
    faults.read_until(run.process.stdout, "ready\n")
    return run


@WAYS
@pytest.mark.parametrize("options", ["--no-trace", "--min-duration=1s"])
def test_every_request_is_counted_whatever_the_trace_keeps(flowfs, sandbox, capture, options):
    store = sandbox.mkdir('a "b\\\n\udcff')
    run = start_job(flowfs, store, *capture, options, "--metrics", "m.prom", "--inject",
                    "op=rmdir,delay=40ms", umask=0o077)
    live = asked(flowfs, store)
    run.finish()
    last = samples(Path("m.prom").read_text())
    for found in live, last:
        assert value(found, "requests_total", op="write") == 200
        assert value(found, "transferred_bytes_total", op="write") == 2000
        assert value(found, "request_errors_total", op="write") == 0
        assert value(found, "request_errors_total", op="rmdir") == 1
        assert value(found, "request_duration_seconds_count", op="write") == 200
        assert value(found, "request_duration_seconds_bucket", op="rmdir", le="0.03") == 0
        assert value(found, "request_duration_seconds_bucket", op="rmdir", le="30.0") == 1
        assert 0.04 <= value(found, "request_duration_seconds_sum", op="rmdir") < 30
        assert value(found, "timeouts_total") == 0
        assert {key for sample in found for key in sample.labels} == {
            "directory", "job_id", "run", "op", "le"}
    assert (value(live, "running"), value(last, "running")) == (1, 0)
    assert Path("m.prom").stat().st_mode & 0o777 == 0o644
    assert not list(sandbox.path.glob(".flowfs*"))


def test_status_lists_each_run_once(flowfs, sandbox, store):
    a, b = sandbox.mkdir("a"), sandbox.mkdir("b")
    runs = [start_job(flowfs, store, "--shortcut"), start_job(flowfs, b, a)]
    counts = Counter(sample.labels["directory"] for sample in samples(
        flowfs("status", "--openmetrics", status=None).stdout, openmetrics)
        if sample.name == "flowfs_running")
    assert (counts[str(store)], counts[f"{a}:{b}"]) == (1, 1)
    for run in runs:
        run.finish()
    flowfs("status", "--openmetrics", store, status=1)
    flowfs("status", "--openmetrics", "--json", status=2)


@pytest.mark.parametrize("path, reason", [
    ("missing/m.prom", "No such file"), ("missing/", "No such file"),
    ("file/m.prom", "Not a directory"), ("file", "holds something else"),
    ("pipe", "not a regular file"), ("closed/m.prom", "Permission denied")])
def test_a_wrong_path_is_refused_at_the_start(user_flowfs, sandbox, user_store, path, reason):
    Path("file").write_text("precious")
    os.mkfifo("pipe")
    sandbox.mkdir("closed")
    run = user_flowfs.run(user_store, ["echo", "ran"], "--shortcut", "--metrics", path, status=125)
    [line] = run.stderr.splitlines()
    assert f"'{path}'" in line and reason in line
    assert not run.stdout and not run.trace_path.exists() and Path("file").read_text() == "precious"


def test_a_file_has_one_run_at_a_time(flowfs, sandbox, store):
    options = "--shortcut", "--metrics", "m.prom"
    first = start_job(flowfs, store, *options)
    assert "another run" in flowfs.run(store, ["true"], *options, status=125).stderr
    first.finish()
    assert in_file("m.prom", "requests_total", op="write") == 200
    flowfs.run(store, ["mkdir", store / "d"], *options)
    assert in_file("m.prom", "requests_total", op="mkdir") == 1

    flowfs.run(store, ["true"], "--metrics", "never.prom", "--trace", "missing/t", status=125)
    assert not Path("never.prom").exists()


def test_a_file_under_the_mount_does_not_pass_through_it(flowfs, store):
    run = flowfs.run(store, ["mkdir", store / "d"], "--metrics", store / "m.prom", "--inject",
                     "op=rename,hang")
    assert in_file(store / "m.prom", "running") == 0
    assert not run.trace.ops("create") and not run.trace.ops("rename")


@pytest.mark.parametrize("further", [False, True], ids=["from-the-start", "later"])
def test_a_hung_disk_holds_up_nothing(flowfs, store, freezable, further):
    if not further:
        freezable.hang()
    run = flowfs.start(store, system.python(faults.WRITER, store / "f"), "--timeout", "write=200ms",
                       "--metrics", freezable.path / "m.prom", "--inject", "op=write,hang")
    faults.read_until(run.process.stdout, "ready\n")
    if further:
        freezable.hang()
    assert value(asked(flowfs, store), "running") == 1
    with faults.within(faults.ENDING):
        run.finish(124, "\n")
    assert freezable.is_hung and "its disk does not answer" in run.stderr
    assert run.trace.select("timeout")


def test_a_full_disk_is_told_once_and_tried_again(flowfs, sandbox, store):
    disk = stores.tmpfs(sandbox, "64k")
    (disk / "ballast").write_bytes(bytes(64 << 10))
    run = start_job(flowfs, store, "--metrics", disk / "m.prom")
    (disk / "ballast").unlink()
    assert run.finish().stderr.count("No space left") == 1
    assert os.listdir(disk) == ["m.prom"]
    assert in_file(disk / "m.prom", "requests_total", op="write") == 200


@WAYS
def test_a_run_that_a_real_hang_ends_leaves_its_timeout(flowfs, freezable, capture):
    with freezable.hung():
        # A caller that cannot be killed keeps its pipes, so only the exit is waited for.
        run = flowfs.start(freezable.path, ["mkdir", freezable.path / "d"], *capture, "--metrics",
                           "m.prom", "--timeout", "mkdir=200ms", "--on-timeout", "abort")
        assert run.process.wait(PATIENCE) == 124
    last = samples(Path("m.prom").read_text())
    assert [value(last, name) for name in ("timeouts_total", "running", "requests_in_flight",
                                           "oldest_request_age_seconds")] == [1, 0, 0, 0]
    assert 0 <= (value(last, "update_timestamp_seconds")
                 - value(last, "last_timeout_timestamp_seconds")) < PATIENCE


def test_a_mount_keeps_its_file_until_it_is_unmounted(mount):
    mounted = mount("--metrics", "m.prom")
    (mounted / "d").mkdir()
    assert in_file("m.prom", "running") == 1
    mounted.unmount()
    assert (in_file("m.prom", "running"), in_file("m.prom", "requests_total", op="mkdir")) == (0, 1)


def test_a_wait_for_a_lock_is_no_hang(flowfs, store):
    holder = flowfs.sandbox.spawn("flock", store / "f", "sh", "-c", "echo ready; cat")
    faults.read_until(holder.stdout, "ready\n")
    run = flowfs.start(store, ["flock", store / "f", "true"])
    system.wait_until(lambda: '"wait": true' in flowfs("status", "--json", store,
                                                       status=None).stdout, "the wait")
    assert value(asked(flowfs, store), "oldest_request_age_seconds") == 0
    holder.communicate()
    run.finish()


@pytest.fixture
def scrape(sandbox):
    """Returns what Debian's node_exporter serves of the directory "metrics", as another user."""
    system.require("prometheus-node-exporter", "promtool", "ip", "nsenter", "setpriv")
    exporter = sandbox.spawn(
        "unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *system.AS_NOBODY,
        "prometheus-node-exporter", "--web.listen-address=127.0.0.1:9100",
        "--web.disable-exporter-metrics", "--collector.disable-defaults", "--collector.textfile",
        f"--collector.textfile.directory={sandbox.mkdir('metrics')}")
    faults.read_until(exporter.stderr, "Listening on")
    get = (r"exec 3<>/dev/tcp/127.0.0.1/9100; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3")

    def fetch():
        reply = system.run("nsenter", "--net", "--target", exporter.pid, "bash", "-c", get).stdout
        assert "\nnode_textfile_scrape_error 0\n" in reply
        return samples(reply.partition("\n\n")[2])
    return fetch


def check_alerts(rules, *cases):
    """Each case has samples that never change, and the alerts to expect some seconds later.

    promtool's clock starts at 0, so the samples' own time is moved there.
    """
    tests = []
    for found, expected in cases:
        now = value(found, "update_timestamp_seconds")
        series = [{"series": sample.name + "{%s}" % ",".join(
                       f"{key}={json.dumps(text)}" for key, text in sample.labels.items()),
                   "values": f"{sample.value - now * ('timestamp' in sample.name):f}+0x61"}
                  for sample in found if "op" not in sample.labels]
        tests.append({"interval": "1m", "input_series": series, "promql_expr_test": [
            {"expr": "count by (alertname) (ALERTS{alertstate='firing'})", "eval_time": f"{after}s",
             "exp_samples": [{"labels": f'{{alertname="Flowfs{name}"}}', "value": 1}
                             for name in names.split()]} for after, names in expected.items()]})
    Path("cases.yml").write_text(json.dumps({"rule_files": [str(rules)], "tests": tests}))
    system.run("promtool", "test", "rules", "cases.yml")


@WAYS
def test_node_exporter_serves_a_rehearsed_hang_and_the_rules_fire(flowfs, sandbox, store, scrape,
                                                                  capture):
    def of(directory, found):
        return [sample for sample in found if sample.labels.get("directory") == str(directory)]

    other = sandbox.mkdir("other")
    options = *capture, "--metrics", "metrics", "--on-timeout", "warn", "--timeout", "write=500ms"
    healthy = start_job(flowfs, other, "--shortcut", "--metrics", "metrics")
    run = flowfs.through("env", "SLURM_JOB_ID=77").start(
        store, system.python(faults.WRITER, store / "f"), *options, "--inject", "op=write,hang")
    faults.read_until(run.process.stdout, "ready\n")
    faults.proceed(run.process)
    system.wait_until(lambda: value(of(store, scrape()), "timeouts_total"), "the hang to be served")
    hung = of(store, scrape())
    assert value(hung, "requests_in_flight", job_id="77") == 1
    assert value(hung, "oldest_request_age_seconds") >= 0.5
    well = of(other, scrape())
    assert value(well, "requests_total", op="write") == 200

    os.kill(status(flowfs, other)["pid"], signal.SIGKILL)
    healthy.finish(125)
    flowfs("inject", store, "--clear")
    run.finish(None)
    served = scrape()
    system.run("promtool", "check", "metrics",
               input=max((path.read_text() for path in Path("metrics").iterdir()), key=len))

    # The shipped rules, as if the hang had gone on for another minute.
    later = [sample._replace(value=sample.value + 60 * ("oldest" in sample.name))
             for sample in hung]
    check_alerts(ROOT / "conf/flowfs-alerts.yml",
                 (hung, {0: "DeadlineMissed"}),
                 (later, {0: "DeadlineMissed RequestHangs",
                          300: "DeadlineMissed RequestHangs RunSilent", 900: "", 3600: ""}),
                 (of(store, served), {0: "DeadlineMissed", 600: "DeadlineMissed", 900: ""}),
                 (of(other, served), {0: "", 60: "", 300: "RunSilent", 900: ""}))
