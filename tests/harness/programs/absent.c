/*
 * absent FILE RANK [SECONDS [STRIDE]]: RANK skips the second of two collective writes, and the job
 * never ends. With SECONDS above 0 it only comes that late. Every STRIDE-th rank opens the file.
 */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

#define PIECE 4096
#define PIECES 16

int main(int argc, char **argv)
{
	static char data[PIECES * PIECE];
	double seconds = argc > 3 ? strtod(argv[3], NULL) : 0;
	int stride = argc > 4 ? (int)strtol(argv[4], NULL, 10) : 1, rank, size;
	MPI_Datatype interleaved;
	MPI_Comm some;
	MPI_File file;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Comm_split(MPI_COMM_WORLD, rank % stride ? MPI_UNDEFINED : 0, rank, &some);
	MPI_Type_vector(PIECES, PIECE, size * PIECE, MPI_BYTE, &interleaved);
	MPI_Type_commit(&interleaved);
	if (some != MPI_COMM_NULL) {
		MPI_File_open(some, argv[1], MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
		MPI_File_set_view(file, rank * PIECE, MPI_BYTE, interleaved, "native",
				  MPI_INFO_NULL);
		MPI_File_write_all(file, data, sizeof(data), MPI_BYTE, MPI_STATUS_IGNORE);
		if (rank == (int)strtol(argv[2], NULL, 10))
			usleep((useconds_t)(seconds * 1e6));
		if (rank != (int)strtol(argv[2], NULL, 10) || seconds > 0)
			MPI_File_write_all(file, data, sizeof(data), MPI_BYTE, MPI_STATUS_IGNORE);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (some != MPI_COMM_NULL)
		MPI_File_close(&file);
	return MPI_Finalize();
}
