/* Makes a read or write on the store itself, and notes it for the daemon. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

struct attempt {
	int fd;
	bool writes;
	const struct iovec *parts;
	int count;
	bool is_vector;  /* PARTS is the program's, and may point anywhere */
	bool positioned; /* at OFFSET, and not at the descriptor's own */
	off_t offset;
	int flags; /* RWF_* */
};

/* False if it has to go through the mount. Otherwise *RESULT and errno are as from the C library.
 */
bool transfer_try(const struct attempt *attempt, ssize_t *result);

/* Some calls stop at the size that the kernel last saw. Has it look again if that is below END. */
void transfer_reach(int fd, uint64_t end);

/* Sends all transfers of the file through the mount from now on, and refreshes its size. */
void transfer_recall(int fd);

/* Before the program sets it. */
void transfer_note_handler(int number, void (*handler)(int));
