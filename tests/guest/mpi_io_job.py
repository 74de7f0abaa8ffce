"""An MPI-IO job for Open MPI. Usage, under mpirun: mpi_io_job.py PIECE PIECES ROUNDS FILE...

Ranks write alternate pieces of each file, and check the size and the next rank's pieces. Of every
three rounds, the first makes the file anew, the second truncates it, and the third writes through
a strided view. In a name, RANK stands for the rank, so that each can have a client of its own.
"""
import os
import sys
from ctypes import (CDLL, RTLD_GLOBAL, addressof, byref, c_char, c_longlong, c_void_p,
                    create_string_buffer)

CREATE, READ_WRITE = 1, 8
RANK, RANKS = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
PIECE, PIECES, ROUNDS = map(int, sys.argv[1:4])
LIBRARY = CDLL("libmpi.so.40", RTLD_GLOBAL)
WORLD, BYTE, NO_INFO = (c_void_p(addressof(c_char.in_dll(LIBRARY, f"ompi_mpi_{name}")))
                        for name in ("comm_world", "byte", "info_null"))


def mpi(name: str, *arguments: object) -> None:
    if error := LIBRARY[f"MPI_{name}"](*arguments):
        sys.exit(f"MPI_{name} failed with {error}")


def content(number: int, rank: int) -> bytes:
    return bytes([ord("a") + (number * RANKS + rank) % 26]) * PIECE


def place(piece: int, rank: int) -> c_longlong:
    return c_longlong((piece * RANKS + rank) * PIECE)


def write_strided(file: c_void_p, data: bytes) -> None:
    stripes = c_void_p()
    mpi("Type_vector", PIECES, PIECE, PIECE * RANKS, BYTE, byref(stripes))
    mpi("Type_commit", byref(stripes))
    mpi("File_set_view", file, place(0, RANK), BYTE, stripes, b"native", NO_INFO)
    # In turn, since an NFS client may take 30 s to learn that a lock has become free.
    for rank in range(RANKS):
        if rank == RANK:
            mpi("File_write", file, data * PIECES, PIECE * PIECES, BYTE, None)
        mpi("Barrier", WORLD)
    mpi("File_set_view", file, c_longlong(0), BYTE, BYTE, b"native", NO_INFO)


def check(file: c_void_p, path: str, number: int) -> None:
    size, other, buffer = c_longlong(), (RANK + 1) % RANKS, create_string_buffer(PIECE)
    mpi("File_get_size", file, byref(size))
    # Not in a job of one round: with its own NFS driver, OMPIO takes the size from the cache.
    if ROUNDS > 1 and size.value != place(PIECES, 0).value:
        sys.exit(f"incorrect size of {path} in round {number}: {size.value}")
    for piece in range(PIECES):
        mpi("File_read_at", file, place(piece, other), buffer, PIECE, BYTE, None)
        if buffer.raw != content(number, other):
            sys.exit(f"incorrect data in {path} in round {number}, piece {piece}")


def one_round(path: str, number: int) -> None:
    file = c_void_p()
    if number and number % 3 == 0 and RANK == 0:
        mpi("File_delete", path.encode(), NO_INFO)
    mpi("Barrier", WORLD)
    mpi("File_open", WORLD, path.encode(), CREATE | READ_WRITE, NO_INFO, byref(file))
    if number % 3 == 1:
        mpi("File_set_size", file, c_longlong(0))
        mpi("Barrier", WORLD)
    if number % 3 == 2:
        write_strided(file, content(number, RANK))
    else:
        for piece in range(PIECES):
            mpi("File_write_at", file, place(piece, RANK), content(number, RANK), PIECE, BYTE, None)
    mpi("File_sync", file)
    mpi("Barrier", WORLD)
    mpi("File_sync", file)
    check(file, path, number)
    mpi("File_close", byref(file))


def main() -> None:
    mpi("Init", None, None)
    for path in sys.argv[4:]:
        for number in range(ROUNDS):
            one_round(path.replace("RANK", str(RANK)), number)
    mpi("Finalize")


if __name__ == "__main__":
    main()
