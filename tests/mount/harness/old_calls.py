"""Runs a command, as root, with every system call that is newer than Linux 4.18 refused."""
import ctypes
import errno
import os
import struct
import sys

PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2
LOAD_WORD, JUMP_IF_AT_LEAST, RETURN = 0x20, 0x35, 0x06
SECCOMP_RET_ERRNO, SECCOMP_RET_ALLOW = 0x00050000, 0x7FFF0000
FIRST_NEW_CALL = 424

FILTER = [
    (LOAD_WORD, 0, 0, 0),
    (JUMP_IF_AT_LEAST, 0, 1, FIRST_NEW_CALL),
    (RETURN, 0, 0, SECCOMP_RET_ERRNO | errno.ENOSYS),
    (RETURN, 0, 0, SECCOMP_RET_ALLOW),
]


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in FILTER))
    program = struct.pack("HP", len(FILTER), ctypes.addressof(code))
    # Without NO_NEW_PRIVS, which only root may omit, so that fusermount3 stays setuid.
    if libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0):
        sys.exit(f"seccomp: {os.strerror(ctypes.get_errno())}")
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
