/* How far each of some ranks, hosts, processes or files is behind the others, at like requests. */
#pragma once

#include "analysis/sums/peers.h"

/* One member's requests of one likeness, beside the median member's. */
struct lag_row {
	struct request_class alike;
	uint32_t member;
	bool partial;   /* it has no say in what is usual */
	uint32_t peers; /* that have such a row, with this one */
	struct usual {
		double typical_ns;
		double mean_ns;
		double count;
		double span_ns;
		double last_ns;
	} usual;
};

struct comparison {
	struct lag_row *rows; /* by member and likeness, once it is settled */
	size_t count;
	size_t room;
	bool failed; /* for lack of memory */
};

struct lag {
	enum work work;
	double lost_ns; /* 0 if it is not behind */
	double took_ns; /* in the rows in which it is behind */
	uint64_t count;
	bool steady;   /* not some of those requests were slow, but most */
	bool holds_up; /* it was not done before its peers */
	bool one_op;
	struct lag_row worst;
};

/* Only rows of one GROUP are compared. */
void comparison_add(struct comparison *comparison, uint32_t member, uint64_t group,
		    const struct request_classes *classes, bool partial);

/* Joins the rows of each member and likeness, and leaves out the time lost in stalls. */
void comparison_settle(struct comparison *comparison);

/* Settles it, and sets what is usual. */
void comparison_compare(struct comparison *comparison);
void comparison_free(struct comparison *comparison);

/* The rows of MEMBER. */
struct lag_row *comparison_rows(const struct comparison *comparison, uint32_t member,
				size_t *count);

/* Whatever their lengths and groups. */
bool classes_are_alike(const struct request_class *a, const struct request_class *b);

/* Takes the requests of PARTS out of the ROWS that they are like. */
void rows_subtract(struct lag_row *rows, size_t count, const struct lag_row *parts,
		   size_t part_count);

/* Whether its typical request is much slower than is usual. */
bool row_is_steadily_slow(const struct lag_row *row);

/* The worst lag in those of one member's ROWS that have LEAST_PEERS and a bit in WORKS. */
struct lag lag_of(const struct lag_row *rows, size_t count, uint32_t least_peers, unsigned works);
