/* A thread's registers, mappings and stack, read without stopping it. Any of this may hang. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/util.h"

#define CAPTURE_BYTES (64 * KIB)
#define CAPTURE_GROUPS 256

/* Those that unwinding needs. One that is 0 is not known. */
struct registers {
	uint64_t pc;
	uint64_t sp;
	uint64_t fp;
	uint64_t lr; /* where the machine has one */
};

struct region {
	uint64_t start;
	uint64_t end;
	uint64_t offset;
	dev_t device;
	uint64_t inode;
	bool is_code;
	bool is_constant; /* it can be read, and not written */
	bool is_deleted;
	const char *path; /* may be empty, or like "[vdso]" */
};

struct excerpt {
	uint64_t start;
	size_t size;
	unsigned char bytes[CAPTURE_BYTES];
};

struct capture {
	pid_t pid;
	pid_t tid;
	uid_t uid;
	gid_t gid;
	gid_t groups[CAPTURE_GROUPS];
	size_t group_count;

	long call; /* -1 outside a system call */
	uint64_t argument;
	bool was_running;
	struct registers registers;
	int memory_fd;
	char *maps;
	struct region *regions;
	size_t region_count;
	struct excerpt top;    /* of the stack, as it was with the registers */
	struct excerpt deeper; /* read when it is needed */
};

/* Finds the thread's process and owner. It never waits. */
bool capture_identify(struct capture *capture, pid_t tid);

/* Returns null, or why there is no stack. Either way capture_release() follows. */
const char *capture_thread(struct capture *capture);
void capture_release(struct capture *capture);

/* The part of that which reads the mappings. */
bool capture_regions(struct capture *capture);

/* Null if nothing is mapped there. */
const struct region *capture_region(const struct capture *capture, uint64_t address);

/* A word of a stack. It touches no page that is a file's. */
bool capture_word(struct capture *capture, uint64_t address, uint64_t *word);
