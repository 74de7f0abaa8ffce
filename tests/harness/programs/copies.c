/*
 * As a program, with no HDF5 of its own: says what it finds by probing, and then loads each plugin
 * that is named, privately, and calls it. As such a plugin: writes to a file, and makes a mistake.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#ifdef PLUGIN
#include <hdf5.h>

void use(const char *name)
{
	static hid_t dataset, file;
	int data[PLUGIN] = {0};

	if (!file) {
		file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
		dataset = H5Dcreate2(file, "x", H5T_NATIVE_INT,
				     H5Screate_simple(1, (hsize_t[]){PLUGIN}, NULL), H5P_DEFAULT,
				     H5P_DEFAULT, H5P_DEFAULT);
	}
	H5Dwrite(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, data);
	printf("%d", (int)H5Eget_num(H5E_DEFAULT));
	errno = EDOM;
	printf(" %d", H5Dwrite(dataset, -1, H5S_ALL, H5S_ALL, H5P_DEFAULT, data));
	printf(" %d %d", errno, (int)H5Eget_num(H5E_DEFAULT));
	printf(" %d", H5Dread(-1, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, data));
	printf(" %d", (int)H5Dopen2(file, NULL, H5P_DEFAULT));
	printf(" %d", (int)H5Fopen("missing", H5F_ACC_RDONLY, H5P_DEFAULT));
	printf(" %d %d\n", errno, (int)H5Eget_num(H5E_DEFAULT));
}
#else
__attribute__((weak)) int MPI_File_open(), MPI_Barrier(), H5Fopen(), ncmpi_open();

int main(int argc, char **argv)
{
	for (int i = 0; i < 2 * (argc - 2); i++) {
		const char *path = argv[2 + i % (argc - 2)];
		void *plugin = dlopen(path, strcmp(argv[1], "lazy") == 0 ? RTLD_LAZY : RTLD_NOW);

		((void (*)(const char *))dlsym(plugin, "use"))(strrchr(path, '/') + 1);
	}
	printf("found: %d\n", MPI_File_open || MPI_Barrier || H5Fopen || ncmpi_open ||
				      dlsym(RTLD_DEFAULT, "PMPI_File_open") ||
				      dlsym(RTLD_DEFAULT, "H5Dwrite"));
	return 0;
}
#endif
