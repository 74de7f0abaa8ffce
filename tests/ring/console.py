"""A pytest plugin for the guest: names each test on the console, ahead of any warning it causes."""
from pathlib import Path


def pytest_runtest_logstart(nodeid: str) -> None:
    Path("/dev/kmsg").write_text(f"<4>test {nodeid}\n")
