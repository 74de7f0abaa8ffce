"""Each of the C library's file calls leaves, under --shortcut, the records that a mount gives."""
import sys

import pytest

from harness import calls
from harness.shortcut import in_order

KEYS = """op cat path new_path new_offset target xattr offset size flags mode new_uid new_gid set
          cmd lock wait datasync deleted ret error""".split()
AT_EMPTY_PATH, AT_REMOVEDIR, FS_IOC_GETFLAGS = 0x1000, 0x200, 0x80086601


def sized(*cases):
    """Each with "#" as nothing, and as 64."""
    return [case.replace("#", bits) for case in cases for bits in ("", "64")]


# Each case is the operations that it must leave, and an expression for harness/calls.py.
FAMILIES = {
    "opens": sized(
        "open: open#('f', O_RDONLY)", "open: open#('f', O_WRONLY | O_APPEND | O_CLOEXEC)",
        "create: open#('new', O_WRONLY | O_CREAT, 0o640)",
        "create: openat#(at, 'new', O_RDWR | O_CREAT | O_EXCL, 0o600)",
        "open: openat#(at, 'f', O_RDWR | O_CREAT, 0o600)", "open: open#('l', O_RDONLY)",
        "open: __open#_2('f', O_RDWR)", "open: __openat#_2(at, 'g', O_RDWR | O_DSYNC)",
        "create: creat#('new', 0o604)", "open: fopen#('f', 'r+')", "create: fopen#('new', 'wx')",
        "create: fopen#('new', 'a')", "open: fopen#('f', 'w')",
        "open close open: freopen#('g', 'r', fopen('f', 'r'))",
    ) + ["close: close(fd)", "open close: fclose(fopen('f', 'r'))",
         "close: fclose(fdopen(fd, 'r'))"],
    "transfers": sized(
        "read: pread#(fd, out, 40, 2)", "write: pwrite#(fd, 'abc', 3, 20)",
        "read: preadv#(fd, parts, 2, 1)", "write: pwritev#(fd, parts, 2, 7)",
        "read: __pread#_chk(fd, out, 4, 3, 4)",
        "write: lseek#(fd, 4, SEEK_SET), write(fd, 'abc', 3)",
        "lseek: lseek#(fd, 3, SEEK_HOLE)", "lseek: lseek#(fd, 99, SEEK_DATA)",
        "fallocate: fallocate#(fd, 1, 5, 9000)", "fallocate: posix_fallocate#(fd, 0, 100)",
    ) + ["read read: read(fd, out, 4), __read_chk(fd, out, 9, 9)",
         "write read: writev(fd, parts, 2), readv(fd, parts, 2)",
         "read: preadv2(fd, parts, 2, -1, 0)", "read: preadv64v2(fd, parts, 2, 3, 0)",
         "write: pwritev2(fd, parts, 2, 3, 0)", "write: pwritev64v2(fd, parts, 2, -1, RWF_APPEND)",
         "write: dprintf(fd, '%d', 12345)", "write: splice(pipe[0], None, fd, place(3), 5, 0)",
         "copy_file_range: copy_file_range(fd, place(2), other, place(7), 5, 0)",
         "copy_file_range write: copy_file_range(fd, None, other, None, 5, 0), "
         "write(other, 'x', 1)",
         "fsync: fsync(fd)", "fsync: fdatasync(fd)", "fsyncdir: fsync(at)"],
    "attributes": sized(
        "stat: stat#('f', out)", "stat: lstat#('l', out)", "stat: fstat#(fd, out)",
        "stat: fstatat#(at, 'f', out, 0)", f"stat: fstatat#(fd, '', out, {AT_EMPTY_PATH})",
        "stat: __xstat#(0, 'f', out)", "stat: __lxstat#(0, 'l', out)",
        "stat: __fxstat#(0, fd, out)", "stat: __fxstatat#(0, at, 'g', out, 0)",
        "statfs: statfs#('f', out)", "statfs: fstatfs#(fd, out)", "statfs: statvfs#('e', out)",
        "statfs: fstatvfs#(at, out)", "truncate: truncate#('f', 3)",
        "truncate: ftruncate#(fd, 30)",
    ) + ["stat: statx(at, 'f', 0, 0x7ff, out)", "access: access('f', R_OK | W_OK)",
         "access: faccessat(at, 'f', X_OK, 0)", "chmod: chmod('f', 0o600)",
         "chmod: fchmod(fd, 0o755)", "chmod: fchmodat(at, 'f', 0o400, 0)",
         "chown: chown('f', 1, 2)", "chown: lchown('l', 3, -1)", "chown: fchown(fd, -1, 4)",
         "chown: fchownat(at, 'f', 5, 6, 0)", "utimens: utime('f', None)",
         "utimens: utimes('f', None)", "utimens: lutimes('l', None)", "utimens: futimes(fd, None)",
         "utimens: futimens(fd, None)", "utimens: futimesat(at, 'f', None)",
         "utimens: utimensat(at, 'f', None, 0)", f"ioctl: ioctl(fd, {FS_IOC_GETFLAGS}, out)",
         *(case.replace("#", form).replace("@", file) for form, file in [
             ("", "'f'"), ("l", "'g'"), ("f", "fd")] for case in [
                 "getxattr: #getxattr(@, 'user.k', out, 99)", "listxattr: #listxattr(@, out, 99)",
                 "getxattr: #getxattr(@, 'user.none', out, 99)",
                 "setxattr: #setxattr(@, 'user.new', 'abc', 3, XATTR_CREATE)",
                 "removexattr: #removexattr(@, 'user.k')"])],
    "names": [
        "mkdir: mkdir('new', 0o750)", "mkdir: mkdirat(at, 'new', 0o700)", "rmdir: rmdir('e')",
        "rmdir: rmdir('d')", f"rmdir: unlinkat(at, 'e', {AT_REMOVEDIR})", "rmdir: remove('e')",
        "unlink: unlink('l')", "unlink: unlinkat(at, 'f', 0)", "unlink: remove('g')",
        "unlink write: unlink('f'), write(fd, 'abc', 3)",
        "rename write: rename('f', 'd/new'), write(fd, 'abc', 3)",
        "rename write: rename('g', 'f'), write(fd, 'abc', 3)",
        "rename unlink: rename('d', 'moved'), unlinkat(at, 'f', 0)",
        "rename: renameat(at, 'f', at, 'e/new')", "rename: renameat2(at, 'f', at, 'new', 1)",
        "rename write write: renameat2(-100, 'f', -100, 'g', 2), write(fd, 'a', 1), "
        "write(other, 'bc', 2)",
        "link: link('f', 'new')", "link: linkat(at, 'g', at, 'e/new', 0)",
        "symlink: symlink('any/text', 'new')", "symlink: symlinkat('f', at, 'new')",
        "readlink: readlink('l', out, 99)", "readlink: readlinkat(at, 'l', out, 99)",
        "readlink: __readlink_chk('l', out, 99, 99)",
        "readlink: __readlinkat_chk(at, 'l', out, 99, 99)", "lookup: realpath('f', out)",
        "lookup: canonicalize_file_name('e')", "lookup: open('f', O_PATH)",
        "mknod: mknod('new', 0o10600, 0)", "mknod: mknodat(at, 'new', 0o140600, 0)",
        "mknod: mkfifo('new', 0o640)", "mknod: mkfifoat(at, 'new', 0o600)"],
    "directories": sized(
        "opendir readdir: readdir#(opendir('d'))", "readdir: readdir#(fdopendir(at))",
        "readdir: scandir#('d', out, None, None)", "readdir: scandirat#(at, 'e', out, None, None)",
        "stat: nftw#('e', visit, 9, 0)", "stat: ftw#('e', visit, 9)",
    ) + ["opendir: open('d', O_RDONLY | O_DIRECTORY)", "readdir: getdents64(at, out, 8192)",
         "opendir releasedir: closedir(opendir('e'))", "access: chdir('d'), ()"],
    "locks": sized(
        "setlk: fcntl#(fd, F_SETLK, lock(F_WRLCK, 2, 5))",
        "setlk setlk: fcntl#(fd, F_SETLKW, lock(F_RDLCK, 0, 0)), "
        "fcntl#(fd, F_SETLK, lock(F_UNLCK, 1, 1))",
        "getlk: fcntl#(fd, F_GETLK, lock(F_WRLCK, 3, 4))",
        "setlk: fcntl#(fd, F_OFD_SETLK, lock(F_WRLCK, 0, 1))", "setlk: lockf#(fd, 1, 4)",
    ) + ["flock flock: flock(fd, LOCK_EX), flock(fd, LOCK_UN)",
         "flock open flock: flock(fd, LOCK_SH), flock(open('f', O_RDONLY), LOCK_EX | LOCK_NB)"],
}


def records_by_case(flowfs, name, expressions, *options):
    store = flowfs.sandbox.mkdir(name)
    for number in range(len(expressions)):
        calls.lay_out(store / str(number))
    trace = flowfs.run(store, [sys.executable, "-BSP", calls.__file__, store, *expressions],
                       *options).trace
    assert not trace.select("unseen")
    cases, inside = [], False
    for record in in_order(trace):
        if record["path"].endswith(("/begin", "/end")):
            cases += [[]] * (not inside and record["path"].endswith("/begin"))
            inside = record["path"].endswith("/begin")
        elif inside:
            # How many bytes of entries it got, only the C library knows.
            keys = KEYS[:3] + ["error"] if record["op"] == "readdir" else KEYS
            cases[-1].append({key: record[key] for key in keys if key in record})
    assert len(cases) == len(expressions)
    return cases


@pytest.mark.parametrize("family", FAMILIES)
def test_the_records_are_those_of_a_mount(flowfs, family):
    ops, expressions = zip(*(case.split(": ", 1) for case in FAMILIES[family]))
    differences = []
    for wanted, expression, mounted, observed in zip(
            ops, expressions, records_by_case(flowfs, "mounted", expressions),
            records_by_case(flowfs, "observed", expressions, "--shortcut")):
        if [record["op"] for record in observed] != wanted.split():
            differences.append(f"{expression}: not {wanted}, but {observed}")
        differences += [
            f"{expression}: {record} is not in {[r for r in mounted if r['op'] == record['op']]}"
            for record in observed if record not in mounted]
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize("expression, records", [
    *((case, [("create", "/0/t-", 0)]) for case in sized(
        "mkstemp#('t-XXXXXX')", "mkstemps#('t-XXXXXX.c', 2)", "mkostemp#('t-XXXXXX', O_APPEND)",
        "mkostemps#('t-XXXXXX.c', 2, O_CLOEXEC)")[::3]),
    ("mkdtemp('t-XXXXXX')", [("mkdir", "/0/t-", 0)]),
    ("write(open('e', O_TMPFILE | O_RDWR, 0o600), 'abc', 3)",
     [("tmpfile", "/0/e", 0), ("write", "/0/e", 3)]),
    ("stat('none', out), open('none/f', O_RDONLY), unlink('e/none'), mkdir('e', 0)",
     [("stat", "/0/none", -2), ("open", "/0/none/f", -2), ("unlink", "/0/e/none", -2),
      ("mkdir", "/0/e", -17)]),
    ("sendfile(pipe[1], fd, None, 4), splice(fd, None, pipe[1], None, 99, 0), "
     "sendfile64(other, fd, place(0), 3)",
     [("read", "/0/f", 4), ("read", "/0/f", 6), ("copy_file_range", "/0/f", 3)]),
    ("syncfs(fd), sync_file_range(fd, 0, 0, 0), flock(at, LOCK_EX), eaccess('f', R_OK)",
     [("fsync", "/0/f", 0), ("fsync", "/0/f", 0), ("flock", "/0/d", 0), ("access", "/0/f", 0)]),
    ("glob('d/*', 0, None, out)", [("readdir", "/0/d", 0)]),
    ("stat(None, out), open(1, O_RDONLY), open('', O_RDONLY), rename(None, None), close(-1)", []),
], ids=lambda value: value[:20] if isinstance(value, str) else "")
def test_calls_that_a_mount_shows_otherwise_or_not_at_all(flowfs, sandbox, expression, records):
    found, = records_by_case(flowfs, "store", [expression], "--shortcut")
    assert [(r["op"], r["path"][:len(start)], r.get("ret", 0))
            for r, (_, start, _) in zip(found, records, strict=True)] == records
    if "XXXXXX" in expression:
        assert (sandbox.path / f"store{found[0]['path']}").exists()
