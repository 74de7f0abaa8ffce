/* What became of one collective: the work of collectives.c, which roll_words.c puts into words. */
#pragma once

#include "analysis/sums/attendance.h"

/* Of the missing, the likeliest cause comes first. */
enum seat_state {
	SEAT_HELD, /* absent, and waiting for the store */
	SEAT_ABSENT,
	SEAT_IN_MPI, /* absent, and perhaps itself waiting for another */
	SEAT_VICTIM, /* absent, since it waits in another collective */
	SEAT_UNSURE, /* the record of its call may be missing */
	SEAT_UNTRACED,
	SEAT_WAITING,
	SEAT_LEFT,
};

struct seat {
	int32_t rank;
	enum seat_state state;
	const struct member *member; /* null if it is untraced */
	const struct visit *visit;
	const struct activity *activity; /* what it did while others waited; or null */
};

struct roll {
	const struct collective *collective;
	const struct collective *within; /* the call of HDF5 or PnetCDF that made it */
	struct seat *seats;
	size_t count;
	size_t entered;
	size_t waiting;
	int64_t start_us;
	int64_t end_us;          /* of the wait */
	const struct seat *late; /* or one that entered, and is held by the store */
	bool is_guessed;         /* its ranks are all of the job's, for want of better */
	bool is_outer;           /* another roll tells of it */
	bool is_behind;          /* another is its cause */
};

/* Each gives a member of the report's list. */
json_t *roll_stuck_json(const struct roll *roll);
json_t *roll_late_json(const struct roll *roll);
