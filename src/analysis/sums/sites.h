/* Where records come from: each mount's stores and zone, and each process's job. */
#pragma once

#include "analysis/reader/entry.h"
#include "base/intern.h"

struct site {
	uint64_t mount;
	json_t *header; /* only the keys that are needed here; or null */
	json_t *job;    /* "job" and "step" of its latest process that had one; or null */
	int64_t end_us; /* the last that was heard of it */
};

struct sites {
	struct intern mounts; /* of struct site */
	struct intern jobs;   /* of json_t *, by mount and pid */
	struct site *latest;
};

void sites_init(struct sites *sites);
void sites_free(struct sites *sites);

/* Takes records of every type. */
int sites_add(struct sites *sites, const struct entry *entry);
int sites_merge(struct sites *into, const struct sites *from);

/* Of a mount whose records were added. */
const struct site *sites_find(struct sites *sites, uint64_t mount);

/* An object with "job" and "step", or null. */
const json_t *sites_job(struct sites *sites, uint64_t mount, int64_t pid);

/*
 * The store of a request's or blocked thread's RECORD, as a new object with "path" and "fs_type";
 * null if it is unknown, or not a traced one. Sets the record's "store_path".
 */
json_t *site_locate(const struct site *site, json_t *record);

/* Whether a daemon that ran all the time would have called a request of this length slow. */
bool site_would_report(const struct site *site, int64_t dur_ns);

/* The date and time in the mount's zone, or in ours if its trace does not say. */
json_t *site_date(const struct site *site, int64_t time_us);
