"""Makes calls of the C library: `calls.py DIRECTORY EXPRESSION...`, each in DIRECTORY/NUMBER.

In an expression, a name that is not defined here is a C function. The calls lie between two that
look for the names "begin" and "end". Each directory, and "d" in it, has what lay_out() makes.
"""
import ctypes
import fcntl
import os
import struct
import sys
from pathlib import Path
from typing import Any, Callable

libc = ctypes.CDLL(None)
libc.dlvsym.restype = ctypes.c_void_p
FIRST_VERSIONS = (b"GLIBC_2.2.5", b"GLIBC_2.4", b"GLIBC_2.17")


def lay_out(directory: Path) -> None:
    for place in directory, directory / "d":
        (place / "e").mkdir(parents=True)
        (place / "l").symlink_to("f")
        for name in "f", "g":
            (place / name).write_text("0123456789")
            os.setxattr(place / name, "user.k", b"value")


def function(name: str) -> Callable[..., int]:
    """One that only old programs can link to is found by its version, as they find it."""
    found: Any
    if hasattr(libc, name):
        found = libc[name]
    else:
        found = ctypes.CFUNCTYPE(ctypes.c_long)(next(filter(None, (
            libc.dlvsym(None, name.encode(), version) for version in FIRST_VERSIONS))))
    found.restype = ctypes.c_long
    return lambda *values: int(found(*(
        ctypes.c_long(value) if isinstance(value, int)
        else ctypes.create_string_buffer(value.encode()) if isinstance(value, str) else value
        for value in values)))


class Names(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        if name.isupper():
            return getattr(os if hasattr(os, name) else fcntl, name)
        return function(name)


def main(top: str, *expressions: str) -> None:
    out = ctypes.create_string_buffer(8192)
    address = ctypes.addressof(out)
    visitor = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
    for number, expression in enumerate(expressions):
        os.chdir(f"{top}/{number}")
        fds = dict(fd=os.open("f", os.O_RDWR), other=os.open("g", os.O_WRONLY),
                   at=os.open("d", os.O_DIRECTORY))
        pipe = os.pipe()
        os.write(pipe[1], b"piped")
        names = Names(
            fds, out=out, pipe=pipe, visit=visitor,
            parts=struct.pack("PNPN", address, 2, address, 3),
            place=lambda offset: ctypes.byref(ctypes.c_long(offset)),
            lock=lambda kind, start, size: ctypes.create_string_buffer(
                struct.pack("hhqqq", kind, os.SEEK_SET, start, size, 0)))
        os.access("begin", os.F_OK)
        eval(expression, {}, names)
        os.access("end", os.F_OK)
        os.closerange(3, 100)


if __name__ == "__main__":
    os.umask(0)
    main(*sys.argv[1:])
