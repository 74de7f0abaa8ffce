/* What a trace of the shortcut cannot hold. Each kind is recorded once for a program and file. */
#include <signal.h>

#include "base/text.h"
#include "daemon/collect/state.h"
#include "daemon/trace/spans.h"

/* Past the first limit files are no longer told apart, and past the second nor are programs. */
#define MOST_WITH_PATHS 100
#define MOST_WITH_NAMES 1000

struct key {
	char reason;
	char comm[16];
	char path[CALL_PATH_MAX];
};

static void record(struct spans *spans, struct unseen_note *note)
{
	const struct key *key = (const void *)intern_key(&spans->unseen, note, NULL);
	struct trace_feed *feed = trace_feed_new(spans->monitor->tracer, true);

	note->recording = tracer_recordings(spans->monitor->tracer);
	note->record.path = *key->path ? key->path : NULL;
	if (feed)
		trace_unseen(feed, &note->record);
	trace_feed_free(feed);
}

void unseen_add(struct spans *spans, const struct record_unseen *unseen)
{
	struct key key = {.reason = (char)unseen->reason};

	pthread_mutex_lock(&spans->notes_lock);
	if (spans->unseen.count < MOST_WITH_NAMES)
		memcpy(key.comm, unseen->comm, strnlen(unseen->comm, sizeof(key.comm)));
	if (spans->unseen.count < MOST_WITH_PATHS && unseen->path)
		text_append(key.path, sizeof(key.path), "%s", unseen->path);

	struct unseen_note *note =
		intern_get(&spans->unseen, &key, offsetof(struct key, path) + strlen(key.path) + 1);
	if (note)
		note->record = *unseen;
	if (note && note->recording != tracer_recordings(spans->monitor->tracer))
		record(spans, note);
	pthread_mutex_unlock(&spans->notes_lock);
}

void unseen_repeat(struct spans *spans)
{
	pthread_mutex_lock(&spans->notes_lock);
	for (size_t i = 0; i < spans->unseen.count; i++) {
		struct unseen_note *note = intern_at(&spans->unseen, i);

		if (note->recording == tracer_recordings(spans->monitor->tracer) ||
		    (kill(note->record.pid, 0) < 0 && errno == ESRCH))
			continue;
		note->record.time_ns = clock_now_ns();
		record(spans, note);
	}
	pthread_mutex_unlock(&spans->notes_lock);
}

size_t spans_count_unseen(struct spans *spans)
{
	if (!spans)
		return 0;
	pthread_mutex_lock(&spans->notes_lock);
	size_t count = spans->unseen.count;
	pthread_mutex_unlock(&spans->notes_lock);
	return count;
}
