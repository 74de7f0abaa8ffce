/*
 * variables FILE [ROWS]: as datasets.c, with PnetCDF's variables "together" and "alone", and with
 * "other" for the remaining forms of a transfer.
 */
#include <pnetcdf.h>
#include <stdio.h>
#include <stdlib.h>

#define COLUMNS 64
#define CHECK(call) ((call) == NC_NOERR || MPI_Abort(MPI_COMM_WORLD, 1))

int main(int argc, char **argv)
{
	int rows = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 500, bytes = rows * COLUMNS * 8;
	int rank, size, file, dimensions[2], together, alone, other, request, status;
	double *data = calloc(rows * COLUMNS, sizeof(*data));

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
	CHECK(ncmpi_create(MPI_COMM_WORLD, argv[1], NC_CLOBBER, MPI_INFO_NULL, &file));
	CHECK(ncmpi_def_dim(file, "y", rows * size, &dimensions[0]));
	CHECK(ncmpi_def_dim(file, "x", COLUMNS, &dimensions[1]));
	CHECK(ncmpi_def_var(file, "other", NC_SHORT, 1, dimensions + 1, &other));
	CHECK(ncmpi_def_var(file, "together", NC_DOUBLE, 2, dimensions, &together));
	CHECK(ncmpi_def_var(file, "alone", NC_DOUBLE, 2, dimensions, &alone));
	CHECK(ncmpi_enddef(file));

	MPI_Offset start[] = {rank, 0}, count[] = {rows, COLUMNS}, stride[] = {size, 1};
	CHECK(ncmpi_put_vars_double_all(file, together, start, count, stride, data));
	CHECK(ncmpi_get_vars_all(file, together, start, count, stride, data, rows * COLUMNS,
				 MPI_DOUBLE));
	printf("%d together write 1 %d\n%d together read 1 %d\n", rank, bytes, rank, bytes);

	MPI_Offset at[] = {8 * rank, 8 * rank + 4}, lengths[] = {2, 3};
	CHECK(ncmpi_put_var1_double_all(file, other, at, data));
	CHECK(ncmpi_put_varn_double_all(file, other, 2, (MPI_Offset *[]){at, at + 1},
					(MPI_Offset *[]){lengths, lengths + 1}, data));
	CHECK(ncmpi_iput_vara_double(file, other, at, lengths, data, &request));
	CHECK(ncmpi_wait_all(file, 1, &request, &status));
	CHECK(ncmpi_get_var_short_all(file, other, calloc(COLUMNS, 2)));
	printf("%d other write 3 %d\n%d other read 1 %d\n", rank, 2 * (1 + 5 + 2), rank,
	       2 * COLUMNS);

	CHECK(ncmpi_begin_indep_data(file));
	for (count[0] = 1; start[0] < rows * size; start[0] += size)
		CHECK(ncmpi_put_vara_double(file, alone, start, count, data));
	CHECK(ncmpi_end_indep_data(file));
	printf("%d alone write %d %d\n", rank, rows, bytes);
	CHECK(ncmpi_close(file));
	fflush(stdout);
	return MPI_Finalize();
}
