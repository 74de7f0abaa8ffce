/* What the calls of MPI-IO, HDF5 and PnetCDF add up to, by dataset, and what they led to. */
#pragma once

#include "analysis/reader/calls.h"
#include "analysis/sums/tallies.h"

/* What lay within some calls. */
struct below {
	double calls; /* of a lower library */
	double call_bytes;
	double call_ns;
	double requests;
	double bytes_read;
	double bytes_written;
	double request_ns;
	double own_ns; /* the time that is in neither */
};

struct call_sum {
	struct tally totals; /* its requests are calls */
	struct below below;
	uint64_t collective;
	double repeated_ns; /* within another call of its layer */
};

enum call_kind {
	CALL_WRITE,
	CALL_READ,
	CALL_COLLECTIVE_WRITE,
	CALL_COLLECTIVE_READ,
	CALL_OTHER, /* no transfer */
	CALL_KINDS,
};

/* Calls that name no dataset have one with an empty name, and those past the limit no file. */
struct dataset {
	struct tally totals;
	struct call_sum kinds[CALL_KINDS];
	enum layer layer;
	const char *file;
	const char *name;
	int32_t rank;   /* one that made an independent transfer in a parallel file, or -1 */
	bool has_ranks; /* another did too */
	bool is_opened; /* by MPI-IO */
	bool is_shared; /* and by several ranks together */
};

struct layers {
	struct intern datasets;
	struct intern_guesses guesses;
	bool is_cut;
};

void layers_init(struct layers *layers);
void layers_free(struct layers *layers);

/* CALLS are one or more like ENTRY, whose layer is one of I/O. Null without memory. */
struct call_sum *layers_add(struct layers *layers, const struct entry *entry,
			    const struct tally *calls);
int layers_merge(struct layers *into, const struct layers *from);

struct tally tally_of_call(const struct entry *entry, int64_t start_ns, int64_t dur_ns);
void call_sum_merge(struct call_sum *into, const struct call_sum *from);

/* The calls of LAYER on FILE that name no dataset, or null. */
const struct dataset *layers_file(const struct layers *layers, enum layer layer, const char *file);

/* Sets "layers", "datasets" and "dataset_count". */
int layers_report(const struct layers *layers, enum sort_measure measure, json_t *report);
