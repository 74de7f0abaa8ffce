/*
 * datasets FILE [ROWS]: the ranks write /fields/together in one collective call each, and
 * /fields/alone row by row, independently. Then they read the first back. Each prints its own
 * count: "RANK DATASET ACCESS CALLS BYTES".
 */
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>

#define COLUMNS 64

static int rank, size;
static hsize_t rows;
static double *data;

static void move(hid_t dataset, const char *name, hsize_t step, hid_t how, int writes)
{
	hsize_t count[] = {step, COLUMNS}, stride[] = {size, 1}, calls = 0;
	hid_t memory = H5Screate_simple(2, count, NULL), space = H5Dget_space(dataset);

	for (hsize_t row = 0; row < rows; row += step, calls++) {
		H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){row * size + rank, 0},
				    stride, count, NULL);
		if ((writes ? H5Dwrite(dataset, H5T_NATIVE_DOUBLE, memory, space, how, data)
			    : H5Dread(dataset, H5T_NATIVE_DOUBLE, memory, space, how, data)) < 0)
			MPI_Abort(MPI_COMM_WORLD, 1);
	}
	printf("%d /fields/%s %s %d %d\n", rank, name, writes ? "write" : "read", (int)calls,
	       (int)(rows * COLUMNS * sizeof(*data)));
	H5Sclose(memory);
	H5Sclose(space);
}

int main(int argc, char **argv)
{
	/* Open MPI would choose not to gather for so few ranks, and both datasets would be at
	 * fault. */
	setenv("OMPI_MCA_fcoll", "vulcan", 0);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
	rows = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 500;
	data = calloc(rows * COLUMNS, sizeof(*data));

	hid_t access = H5Pcreate(H5P_FILE_ACCESS), transfer = H5Pcreate(H5P_DATASET_XFER);
	H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
	H5Pset_all_coll_metadata_ops(access, 1);
	H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);

	hid_t file = H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, access);
	hid_t group = H5Gcreate2(file, "fields", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
	hid_t space = H5Screate_simple(2, (hsize_t[]){rows * size, COLUMNS}, NULL);
	hid_t together = H5Dcreate2(group, "together", H5T_NATIVE_DOUBLE, space, H5P_DEFAULT,
				    H5P_DEFAULT, H5P_DEFAULT);
	hid_t alone = H5Dcreate2(file, "/fields/alone", H5T_NATIVE_DOUBLE, space, H5P_DEFAULT,
				 H5P_DEFAULT, H5P_DEFAULT);
	move(together, "together", rows, transfer, 1);
	H5Pset_dxpl_mpio(transfer, H5FD_MPIO_INDEPENDENT);
	move(alone, "alone", 1, transfer, 1);
	H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
	move(together, "together", rows, H5Pcopy(transfer), 0);
	H5Dclose(together);
	H5Dclose(alone);
	H5Gclose(group);
	H5Fclose(file);
	fflush(stdout);
	return MPI_Finalize();
}
