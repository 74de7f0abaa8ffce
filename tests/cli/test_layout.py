"""tools/check-includes, on a small tree of its own."""
import pytest

from harness import ROOT, system

FOLDERS = "base", "library", "daemon/trace", "daemon/life", "analysis/reader"


@pytest.mark.parametrize("file, header, objection", [
    ("daemon/life/a.c", "daemon/trace/b.h", None),
    ("daemon/life/a.c", "library/protocol.h", None),
    ("daemon/trace/a.h", "daemon/life/b.h", "is not above it"),
    ("daemon/life/a.c", "library/b.h", "another wing"),
    ("analysis/reader/a.c", "daemon/trace/b.h", "another wing"),
    ("library/a.c", "daemon/life/b.h", "is not above it"),
    ("daemon/new/a.c", "base/b.h", "does not list its folder")])
def test_an_include_must_go_up_the_table_and_stay_in_its_wing(tmp_path, file, header, objection):
    for name, text in (("docs/architecture.md", "".join(f"| `src/{f}` | |\n" for f in FOLDERS)),
                       (f"src/{file}", f'#include "{header}"\n')):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    result = system.run(ROOT / "tools/check-includes", tmp_path, status=1 if objection else 0)
    assert (objection or "") in result.stderr
