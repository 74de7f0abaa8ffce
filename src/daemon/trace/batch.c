#include "daemon/trace/batch.h"

#include <string.h>

#include "base/util.h"

/* Tags lie at any address. */
static struct line_tag tag_at(const char *at)
{
	struct line_tag tag;

	memcpy(&tag, at, sizeof(tag));
	return tag;
}

static const char *line_after(const char *at)
{
	return at + sizeof(struct line_tag) + tag_at(at).length;
}

static int compare(const void *left, const void *right)
{
	/* The records of one request share its time. */
	static const int stages[RECORD_TYPE_COUNT] = {[RECORD_SLOW] = 1,
						      [RECORD_TIMEOUT] = 2,
						      [RECORD_OP] = 3,
						      [RECORD_LATE] = 4,
						      [RECORD_SUM] = 5};
	const char *first = *(const char *const *)left;
	const char *second = *(const char *const *)right;
	struct line_tag a = tag_at(first);
	struct line_tag b = tag_at(second);

	if (a.ts_us != b.ts_us)
		return a.ts_us < b.ts_us ? -1 : 1;
	if (stages[a.type] != stages[b.type])
		return stages[a.type] - stages[b.type];
	return COMPARE(first, second);
}

/* The lines by time, with a null after the last. Null if they are in order, or without memory. */
static const char **sort(const char *tagged, size_t length)
{
	size_t count = 0;
	bool in_order = true;

	for (const char *at = tagged, *before = at; at < tagged + length;
	     before = at, at = line_after(at), count++)
		in_order = in_order && compare(&before, &at) <= 0;

	const char **lines = in_order ? NULL : calloc(count + 1, sizeof(*lines));
	if (!lines)
		return NULL;
	for (size_t i = 0; i < count; i++, tagged = line_after(tagged))
		lines[i] = tagged;
	qsort(lines, count, sizeof(*lines), compare);
	return lines;
}

static char *put_line(struct feeds *feeds, char *out, const char *at, struct record_totals *counts)
{
	struct line_tag tag = tag_at(at);
	struct known_caller *caller = &feeds->callers[(uint32_t)tag.pid % TRACE_CALLERS];

	if (tag.pid != 0 && caller->process.pid == tag.pid && caller->file != feeds->file) {
		caller->file = feeds->file;
		if (tag.type != RECORD_PROCESS)
			out += encode_process(out, &feeds->encoder, &caller->process,
					      MAX(caller->since_ns, feeds->started_ns));
	}
	counts->ops += tag.type == RECORD_OP;
	counts->timeouts += tag.type == RECORD_TIMEOUT;
	return mempcpy(out, at + sizeof(tag), tag.length);
}

size_t batch_compose(struct feeds *feeds, char *out, const char *tagged, size_t length,
		     struct record_totals *counts)
{
	/* On a quiet mount a file's write could come before its create. A busy one is spared this.
	 */
	AUTO_FREE const char **sorted = length < BATCH_BYTES ? sort(tagged, length) : NULL;
	char *end = out;

	pthread_mutex_lock(&feeds->callers_lock);
	for (size_t i = 0; sorted && sorted[i]; i++)
		end = put_line(feeds, end, sorted[i], counts);
	for (const char *at = tagged; !sorted && at < tagged + length; at = line_after(at))
		end = put_line(feeds, end, at, counts);
	pthread_mutex_unlock(&feeds->callers_lock);
	return (size_t)(end - out);
}
