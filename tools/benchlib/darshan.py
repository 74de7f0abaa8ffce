"""Darshan with its tracing, DXT, on. It is found by its darshan-parser on PATH."""
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

# Its own list would leave out /var, and so the usual place of the store.
EXCLUDED = "/etc/,/dev/,/usr/,/bin/,/boot/,/lib/,/opt/,/sbin/,/sys/,/proc/"
DEFAULT_FILES = 1024
DEFAULT_DXT_KIB = 2048


class Needs(NamedTuple):
    """What one process will ask Darshan to hold."""

    files: int = 0
    transfers: int = 0


def library() -> Path | None:
    parser = shutil.which("darshan-parser")
    found = parser and Path(parser).resolve().parent.parent / "lib/libdarshan.so"
    return found if found and found.exists() else None


def settings(logs: Path, needs: Needs) -> list[str]:
    """A command prefix. Darshan clears its memory at each start, so it gets only enough."""
    files, transfers = needs
    config = logs / "config"
    config.write_text(f"MAX_RECORDS {DEFAULT_FILES + files} POSIX\n"
                      f"MAX_RECORDS {DEFAULT_DXT_KIB + 5 * files + transfers // 8} DXT_POSIX\n"
                      f"MODMEM {4 + files // 1024}\nNAMEMEM {1 + files // 4096}\n")
    return ["env", f"LD_PRELOAD={library()}", "DXT_ENABLE_IO_TRACE=1",
            f"DARSHAN_EXCLUDE_DIRS={EXCLUDED}", f"DARSHAN_LOGPATH={logs}",
            f"DARSHAN_CONFIG_PATH={config}"]


def fault_in(logs: Path, store: Path, transfers: int) -> str | None:
    """A job with TRANSFERS to count has one log."""
    def parsed(parser: str, log: Path) -> bytes:
        return subprocess.run([parser, log], capture_output=True, check=False).stdout

    found = sorted(logs.glob("*.darshan"), key=lambda log: -log.stat().st_size)
    texts = (parsed("darshan-dxt-parser" if transfers else "darshan-parser", log) for log in found)
    text = next((text for text in texts if bytes(store) in text), None)
    if not text or b"incomplete data" in text:
        return "Darshan's log lacks files of the store"
    if transfers and (count := text.count(b" X_POSIX ")) != transfers:
        return f"Darshan recorded {count} of {transfers} transfers"
    return None
