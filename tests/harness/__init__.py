"""What the tests stand on. Tests reach most of it through the fixtures in conftest.py."""
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KIB = 1 << 10
MIB = 1 << 20

# How long to wait for something that should be prompt, on a busy machine under sanitizers.
PATIENCE = 20.0
