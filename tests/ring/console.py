"""A pytest plugin for a guest that may not live to give the final report."""
from pathlib import Path
from typing import Any


def pytest_runtest_logstart(nodeid: str) -> None:
    """Names each test on the kernel's console, ahead of any warning that it causes."""
    Path("/dev/kmsg").write_text(f"<4>test {nodeid}\n")


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed:
        print(f"\n{report.nodeid}:\n{report.longreprtext[-2000:]}", flush=True)
