/*
 * Prints the nanoseconds that the wrapper adds to a call, in each of many bursts. What dlsym()
 * gives is not wrapped, so each burst is timed both ways. The calls make no request.
 */
#include <dlfcn.h>
#include <hdf5.h>
#include <pnetcdf.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define BURST 500 /* so few that the daemon keeps up: a span that is dropped may cost less */
#define BURSTS 100

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

#define BURST_NS(call)                                                                             \
	({                                                                                         \
		double start_ns = now_ns();                                                        \
		for (int i = 0; i < BURST; i++)                                                    \
			(call);                                                                    \
		(now_ns() - start_ns) / BURST;                                                     \
	})

#define MEASURE(name, ...)                                                                         \
	for (int burst = 0; burst < BURSTS; burst++) {                                             \
		__typeof__(name) *plain = dlsym(RTLD_DEFAULT, #name);                              \
		usleep(5000);                                                                      \
		BURST_NS(plain(__VA_ARGS__));                                                      \
		double wrapped_ns = BURST_NS(name(__VA_ARGS__));                                   \
		printf(#name " %f\n", wrapped_ns - BURST_NS(plain(__VA_ARGS__)));                  \
	}

int main(int argc, char **argv)
{
	int data = 0, variables, dimension, variable;
	MPI_File file;

	MPI_Init(&argc, &argv);
	if (argc < 2 || chdir(argv[1]) < 0)
		return 1;
	MEASURE(MPI_Barrier, MPI_COMM_SELF);

	MPI_File_open(MPI_COMM_SELF, "./mpiio", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL,
		      &file);
	MEASURE(MPI_File_write_at, file, 0, &data, 0, MPI_INT, MPI_STATUS_IGNORE);
	MEASURE(MPI_File_read_at_all, file, 0, &data, 0, MPI_INT, MPI_STATUS_IGNORE);
	MPI_File_close(&file);

	hid_t hdf5 = H5Fcreate("hdf5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
	hid_t space = H5Screate_simple(1, (hsize_t[]){1}, NULL);
	hid_t dataset =
		H5Dcreate2(hdf5, "x", H5T_NATIVE_INT, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
	MEASURE(H5Dread, dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, &data);
	H5Dclose(dataset);
	H5Fclose(hdf5);

	hid_t access = H5Pcreate(H5P_FILE_ACCESS), transfer = H5Pcreate(H5P_DATASET_XFER);
	H5Pset_fapl_mpio(access, MPI_COMM_SELF, MPI_INFO_NULL);
	hdf5 = H5Fcreate("./parallel", H5F_ACC_TRUNC, H5P_DEFAULT, access);
	dataset =
		H5Dcreate2(hdf5, "x", H5T_NATIVE_INT, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
	H5Sselect_none(space);
	MEASURE(H5Dwrite, dataset, H5T_NATIVE_INT, space, space, transfer, &data);
	H5Dclose(dataset);
	H5Fclose(hdf5);

	MPI_Offset none = 0;
	ncmpi_create(MPI_COMM_SELF, "./pnetcdf", NC_CLOBBER, MPI_INFO_NULL, &variables);
	ncmpi_def_dim(variables, "x", 1, &dimension);
	ncmpi_def_var(variables, "v", NC_INT, 1, &dimension, &variable);
	ncmpi_enddef(variables);
	ncmpi_begin_indep_data(variables);
	MEASURE(ncmpi_put_vara_int, variables, variable, &none, &none, &data);
	ncmpi_close(variables);
	return MPI_Finalize();
}
