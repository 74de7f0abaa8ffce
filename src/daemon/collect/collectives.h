/*
 * Which of this host's ranks are in a collective call of MPI-IO, and which have not come. Only the
 * readers of all hosts' traces know about the others.
 */
#pragma once

#include <jansson.h>
#include <pthread.h>

#include "base/intern.h"
#include "flowfs/record.h"

#define TOLD_SLOTS 64

struct spans;

/* One rank's view of a call. FAMILY is a hash of the file and its ranks. */
struct collective {
	uint64_t family;
	int64_t sequence;
	uint64_t id; /* the same for all who are in the same call */
};

struct collectives {
	pthread_mutex_t lock; /* guards the first. No lock is taken under it */
	struct intern ended;  /* of struct collective: the latest, by family and rank */

	/* These belong to the thread that keeps the deadlines. */
	uint64_t told[TOLD_SLOTS];
	uint64_t news[TOLD_SLOTS];
	size_t news_count;
};

#define COLLECTIVES_INIT                                                                           \
	((struct collectives){.lock = PTHREAD_MUTEX_INITIALIZER,                                   \
			      .ended = INTERN_OF(struct collective)})

/* False if the span is no such call. */
bool collective_of(const struct record_span *span, struct collective *collective);

/* Takes every span that has ended, with its rank. */
void collectives_note_end(struct collectives *collectives, const struct record_span *span);

/* A collective gets one message when it is slow, and one AGAIN at its deadline. */
bool collectives_is_first(const struct spans *spans, const struct collective *collective,
			  bool again);
void collectives_note_told(struct spans *spans, const struct collective *collective, bool again);

/* Those that were told of since the last call, as in spans_list_collectives(); or null. */
json_t *collectives_take_news(struct spans *spans);
void collectives_tell(struct spans *spans, const json_t *list);
