/*
 * The sums by which findings compare ranks, hosts, processes and files with their peers. They hold
 * the store's time alone, and keep apart what is not alike.
 */
#pragma once

#include "analysis/reader/entry.h"
#include "base/intern.h"

/* Requests can be compared if all this is the same, but for the length. */
union likeness {
	struct {
		uint64_t length : 2; /* an enum length */
		uint64_t op : 8;
		uint64_t size : 6;       /* the bits in the number of bytes */
		uint64_t direct : 1;     /* the file was opened with O_DIRECT */
		uint64_t synced : 1;     /* or with O_SYNC or O_DSYNC */
		uint64_t background : 1; /* readahead or writeback */
		uint64_t failed : 1;
		uint64_t pause : 1;  /* not the request, but the time since the one before */
		uint64_t group : 43; /* of those that are peers */
	};
	uint64_t all;
};

enum length {
	LENGTH_SHORT,
	LENGTH_LONG,  /* a short freeze may explain it */
	LENGTH_STALL, /* long enough to be one */
	LENGTH_COUNT,
};

enum work {
	WORK_WRITE,
	WORK_READ,
	WORK_SYNC,
	WORK_META,
	WORK_PAUSE,
	WORK_COUNT,
};

/* Requests that are alike. */
struct request_class {
	union likeness likeness;
	uint64_t count;
	double ns;
	double squares;
	uint64_t log_sum; /* of histogram_bucket(): it gives the typical duration */
	int64_t first_ns; /* since the start of the set */
	int64_t last_ns;
};

struct request_classes {
	struct request_class *at;
	uint32_t count;
	uint32_t latest;
};

/* Ever wider sets of callers. */
enum circle {
	CIRCLE_PROCESS,
	CIRCLE_RANK,
	CIRCLE_HOST,
	CIRCLE_ALL,
};

#define PEER_DEPTHS 8

/* The directory at some depth that has most of a process's time in slow requests, if any has. */
struct directory_vote {
	struct peer_file *file; /* one that lies below it */
	size_t length;          /* of its part of that file's path, with the last slash */
	double lead_ns;
};

struct peer_process {
	struct peer_key {
		uint64_t mount;
		uint64_t step; /* a hash of the job, its step and its number of ranks */
		int32_t pid;
		int32_t rank;
		char comm[32];
	} key;
	const char *host; /* the same pointer for the same name */
	struct request_classes classes;
	struct request_classes pauses;
	int64_t since_ns; /* of its record, or 0; its first requests may count for what it replaced
			   */
	int64_t last_ns;
	uint64_t unsynced; /* bytes */

	struct peer_file *file; /* of its latest request */
	const char *path;
	size_t path_length;

	/* The file that has most of its time in slow requests, if any has, and its least lead. */
	struct peer_file *main_file;
	double main_lead_ns;
	struct directory_vote directories[PEER_DEPTHS];
	double slow_ns;

	/* By the time of its requests in them. */
	struct span_wait {
		uint64_t flow;
		double ns;
	} latest_span, longest_span;
};

struct peer_file {
	struct request_classes classes;
	uint64_t unsynced;
	struct peer_waiters {
		struct peer_process *one; /* that made a slow request of it */
		enum circle circle;       /* around that one, which holds all such */
	} waiters[WORK_PAUSE];
	bool direct; /* as it was last opened */
	bool synced;
	bool partial; /* it is known only from a slow request on */
};

struct peers {
	int64_t origin_us;
	struct intern hosts;
	struct intern identities; /* by mount and pid */
	struct intern processes;
	struct intern files;
	struct intern spans;               /* of struct valued_span */
	struct request_class latest;       /* of the last request; no count if it was left out */
	struct peer_process *recent[1024]; /* direct-mapped */
};

struct peers *peers_new(int64_t origin_us);
void peers_free(struct peers *peers);

/* Takes records of every type. */
int peers_add(struct peers *peers, const struct entry *entry);

/* The two must have seen different mounts. */
int peers_merge(struct peers *into, struct peers *from);

enum work work_of(union likeness likeness);

int classes_merge(struct request_classes *into, const struct request_classes *from);
void class_merge(struct request_class *into, const struct request_class *from);
double class_typical_ns(const struct request_class *alike);
