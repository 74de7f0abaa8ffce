"""Runs a command with some system calls refused by seccomp. Usage: refusing.py WHICH COMMAND...

uring: io_uring_setup, as container runtimes do.
perf: perf_event_open, likewise. This one needs root.
new: every call that is newer than Linux 4.18. This one needs root.
"""
import ctypes
import errno
import os
import struct
import sys

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
LOAD_WORD, JUMP_IF_EQUAL, JUMP_IF_AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
SECCOMP_RET_ERRNO, SECCOMP_RET_ALLOW = 0x00050000, 0x7FFF0000
SYS_IO_URING_SETUP, FIRST_NEW_CALL = 425, 424
SYS_PERF_EVENT_OPEN = {"x86_64": 298, "ppc64le": 319, "s390x": 331}.get(os.uname().machine, 241)

REFUSALS = {
    "perf": (JUMP_IF_EQUAL, SYS_PERF_EVENT_OPEN, errno.EPERM),
    "uring": (JUMP_IF_EQUAL, SYS_IO_URING_SETUP, errno.EPERM),
    "new": (JUMP_IF_AT_LEAST, FIRST_NEW_CALL, errno.ENOSYS),
}


def main() -> None:
    which, *command = sys.argv[1:]
    jump, call, error = REFUSALS[which]
    rows = [
        (LOAD_WORD, 0, 0, 0),
        (jump, 0, 1, call),
        (RETURN, 0, 0, SECCOMP_RET_ERRNO | error),
        (RETURN, 0, 0, SECCOMP_RET_ALLOW),
    ]
    libc = ctypes.CDLL(None, use_errno=True)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in rows))
    program = struct.pack("HP", len(rows), ctypes.addressof(code))
    # Only root may omit NO_NEW_PRIVS. On an old kernel, fusermount3 has to stay setuid.
    if ((which == "uring" and libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
            or libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0)):
        sys.exit(f"seccomp: {os.strerror(ctypes.get_errno())}")
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
