/*
 * mpiio FILE OTHER: every form of a transfer on FILE, a few calls that fail, and a write to OTHER.
 * Rank 0 prints "NAME BYTES" for each transfer on FILE, and what the failures leave behind.
 */
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows no requests of files
#include <errno.h>
#include <mpi.h>
#include <stdio.h>

static int rank, handled;

static void note_error(MPI_File *file, int *code, ...)
{
	handled++;
}

#define DO(name, bytes, ...)                                                                       \
	if (name(file, __VA_ARGS__) != MPI_SUCCESS)                                                \
		MPI_Abort(MPI_COMM_WORLD, 1);                                                      \
	else if (rank == 0)                                                                        \
	printf("%s %d\n", #name + (#name[0] == 'P'), bytes)

#define WAIT MPI_Wait(&request, MPI_STATUS_IGNORE)
#define ALL_FORMS(way)                                                                             \
	DO(MPI_File_##way, 4, data, 1, MPI_INT, MPI_STATUS_IGNORE);                                \
	DO(PMPI_File_##way##_at, 8, 0, data, 2, MPI_INT, &status);                                 \
	DO(MPI_File_##way##_all, 12, data, 3, MPI_INT, MPI_STATUS_IGNORE);                         \
	DO(MPI_File_##way##_at_all, 32, 0, data, 4, MPI_DOUBLE, MPI_STATUS_IGNORE);                \
	DO(MPI_File_##way##_shared, 5, data, 5, MPI_BYTE, &status);                                \
	DO(MPI_File_##way##_ordered, 6, data, 6, MPI_BYTE, &status);                               \
	DO(MPI_File_i##way##_at, 7, 0, data, 7, MPI_BYTE, &request);                               \
	WAIT;                                                                                      \
	DO(MPI_File_i##way##_all, 8, data, 8, MPI_BYTE, &request);                                 \
	WAIT;                                                                                      \
	DO(MPI_File_##way##_at_all_begin, 9, 0, data, 9, MPI_BYTE);                                \
	MPI_File_##way##_at_all_end(file, data, &status)

int main(int argc, char **argv)
{
	static char data[1000];
	const int mode = MPI_MODE_CREATE | MPI_MODE_RDWR;
	MPI_Errhandler handler;
	MPI_Request request;
	MPI_Status status;
	MPI_Comm backwards;
	MPI_File file;
	int result, kind;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_File_open(MPI_COMM_WORLD, argv[1], mode, MPI_INFO_NULL, &file);
	MPI_File_set_size(file, sizeof(data));
	ALL_FORMS(write);
	ALL_FORMS(read);
	DO(MPI_File_read_at, 10, sizeof(data) - 10, data, 100, MPI_INT, MPI_STATUS_IGNORE);
#if MPI_VERSION >= 4
	DO(MPI_File_write_at_all_c, 44, 0, data, 11, MPI_INT, &status);
#endif

	MPI_File_create_errhandler(note_error, &handler);
	MPI_File_set_errhandler(file, handler);
	errno = EDOM;
	result = MPI_File_write(file, data, 1, MPI_DATATYPE_NULL, &status);
	MPI_Error_class(result, &kind);
	if (rank == 0)
		printf("MPI_File_write 0\n# %d %d %d\n", kind, handled, errno);
	MPI_File_close(&file);

	MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &backwards);
	MPI_File_open(backwards, argv[1], mode, MPI_INFO_NULL, &file);
	MPI_File_close(&file);
	MPI_File_open(MPI_COMM_WORLD, argv[1], mode, MPI_INFO_NULL, &file);
	MPI_File_close(&file);
	MPI_File_open(MPI_COMM_WORLD, argv[2], mode, MPI_INFO_NULL, &file);
	MPI_File_write_all(file, data, 1, MPI_INT, &status);
	MPI_File_close(&file);
	return MPI_Finalize();
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
