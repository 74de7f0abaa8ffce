/* secrets DIR: has the word "zebra" wherever a program can put a name. Its last write may hang. */
#include <fcntl.h>
#include <flowfs/span.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define SECRET_NUMBER 987654321987

static int zebra_writes(const char *name, int count)
{
	static const char block[100];
	int fd = open(name, O_WRONLY | O_CREAT, 0600), failed = fd < 0;

	for (int i = 0; i < count; i++)
		failed |= write(fd, block, sizeof(block)) < 0;
	return close(fd) || failed;
}

static int zebra_names(void)
{
	setxattr("zebra/zebra file", "user.zebra", "1", 1, 0);
	setxattr("zebra/zebra file", "user.zebra\xff", "1", 1, 0);
	return symlink("../zebra/zebra\xff", "zebra/zebra link") ||
	       rename("zebra/zebra\xff", "zebra/zebra\xfd") || !access("zebra/no zebra", F_OK);
}

int main(int argc, char **argv)
{
	if (argc < 2 || chdir(argv[1]) < 0 || mkdir("zebra", 0700) < 0)
		return 1;
	flowfs_begin("zebra", "zebra \"span\"\xff");
	flowfs_int("zebra\xff", SECRET_NUMBER);
	flowfs_text("zebra", "a zebra");
	flowfs_text("file", "/zebra");
	flowfs_int("bytes", SECRET_NUMBER);
	flowfs_link_begin("zebra link", SECRET_NUMBER);
	int failed = zebra_writes("zebra/zebra file", 200) || zebra_writes("zebra/zebra\xff", 2) ||
		     zebra_writes("zebra/zebra\xfe", 3) || zebra_names();
	flowfs_end();

	/* It poses as a library's call. */
	flowfs_begin("hdf5", "H5zebra");
	flowfs_text("dataset", "zebra");
	flowfs_end();

	flowfs_begin("io", "zebra waits");
	flowfs_deadline(0.1);
	zebra_writes("zebra/hung zebra", 1);
	flowfs_end();
	return failed;
}
