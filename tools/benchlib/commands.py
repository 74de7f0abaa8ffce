"""Runs what is measured."""
import subprocess

LIMIT_SECONDS = 600


def output_of(*command: object) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                            stdin=subprocess.DEVNULL, timeout=LIMIT_SECONDS)
    if result.returncode:
        raise SystemExit(f"bench: {result.args} failed:\n{result.stdout}{result.stderr}")
    return result.stdout
