#include "trace/pieces.h"

#include <fcntl.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>

#define STARTS(line, type) (strncmp(line, "{\"type\":\"" type "\"", sizeof(type) + 9) == 0)
#define PID_KEY ",\"pid\":"

struct known_caller {
	unsigned long pid;
	unsigned piece; /* the last that has the line */
	size_t length;
	char line[PIECES_CALLER_SIZE];
};

struct old_piece {
	STAILQ_ENTRY(old_piece) link;
	struct stat status;
	char name[NAME_MAX + 1];
};

struct pieces {
	uint64_t size;
	uint64_t full_at;
	unsigned keep;
	bool force;
	unsigned number;
	char stem[NAME_MAX + 1];
	STAILQ_HEAD(, old_piece) old;
	unsigned old_count;
	struct known_caller callers[PIECES_CALLERS];
	char repeated[PIECES_GROWTH];
};

struct pieces *pieces_new(const struct trace_settings *settings, const struct sink *first)
{
	struct pieces *pieces = calloc(1, sizeof(*pieces));
	if (!pieces)
		return NULL;

	pieces->size = pieces->full_at = settings->rotate_size;
	pieces->keep = settings->keep;
	pieces->force = settings->force;
	pieces->number = 1;
	memcpy(pieces->stem, first->stem, sizeof(pieces->stem));
	STAILQ_INIT(&pieces->old);
	return pieces;
}

static void forget_oldest(struct pieces *pieces)
{
	struct old_piece *oldest = STAILQ_FIRST(&pieces->old);

	STAILQ_REMOVE_HEAD(&pieces->old, link);
	pieces->old_count--;
	free(oldest);
}

void pieces_free(struct pieces *pieces)
{
	while (pieces && !STAILQ_EMPTY(&pieces->old))
		forget_oldest(pieces);
	free(pieces);
}

/* Returns how many bytes it put at OUT. The key cannot occur in a string, which escapes quotes. */
static size_t follow_caller(struct pieces *pieces, const char *line, size_t length, char *out)
{
	const char *key = memmem(line, length, PID_KEY, strlen(PID_KEY));
	if (!key)
		return 0;

	unsigned long pid = strtoul(key + strlen(PID_KEY), NULL, 10);
	struct known_caller *caller = &pieces->callers[pid % PIECES_CALLERS];
	if (STARTS(line, "process") && length <= sizeof(caller->line)) {
		caller->pid = pid;
		caller->piece = pieces->number;
		caller->length = length;
		memcpy(caller->line, line, length);
	}
	if (caller->pid != pid || caller->piece == pieces->number)
		return 0;
	caller->piece = pieces->number;
	memcpy(out, caller->line, caller->length);
	return caller->length;
}

size_t pieces_admit(struct pieces *pieces, char *lines, size_t length, struct record_totals *counts)
{
	size_t added = 0;

	for (const char *line = lines, *next; line < lines + length; line = next) {
		next = (const char *)rawmemchr(line, '\n') + 1;
		counts->ops += STARTS(line, "op");
		counts->timeouts += STARTS(line, "timeout");
		added += follow_caller(pieces, line, next - line, pieces->repeated + added);
	}
	if (added > 0) {
		memmove(lines + added, lines, length);
		memcpy(lines, pieces->repeated, added);
	}
	return length + added;
}

bool pieces_is_full(const struct pieces *pieces, const struct sink *sink)
{
	return (uint64_t)sink->whole_bytes >= pieces->full_at;
}

static void remember(struct pieces *pieces, const struct sink *sink)
{
	struct old_piece *piece = pieces->keep && sink->regular ? malloc(sizeof(*piece)) : NULL;

	if (!piece || fstat(sink->fd, &piece->status) < 0) {
		free(piece);
		return;
	}
	memcpy(piece->name, sink->name, sizeof(piece->name));
	STAILQ_INSERT_TAIL(&pieces->old, piece, link);
	pieces->old_count++;
}

/* The name may be another file's by now, and even the inode's number may have been used again. */
static void remove_oldest(struct pieces *pieces, int parent_fd)
{
	const struct old_piece *piece = STAILQ_FIRST(&pieces->old);
	struct stat now;

	if (fstatat(parent_fd, piece->name, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
	    now.st_ino == piece->status.st_ino && now.st_size == piece->status.st_size &&
	    now.st_mtime == piece->status.st_mtime)
		unlinkat(parent_fd, piece->name, 0);
	forget_oldest(pieces);
}

int pieces_advance(struct pieces *pieces, struct sink *sink, const char *footer, size_t length)
{
	unsigned number = pieces->number;
	struct sink next;
	int r;

	pieces->full_at = sink->whole_bytes + pieces->size;
	do
		r = sink_open_piece(&next, sink, pieces->stem, ++number, pieces->force);
	while (r == -EEXIST);
	if (r == 0)
		r = sink_write(sink, footer, length);
	if (r < 0) {
		sink_remove(&next);
		sink_close(&next);
		return r;
	}

	next.earlier_error = sink_sync(sink);
	remember(pieces, sink);
	sink_close(sink);
	*sink = next;
	pieces->number = number;
	pieces->full_at = pieces->size;
	while (!STAILQ_EMPTY(&pieces->old) && pieces->old_count >= pieces->keep)
		remove_oldest(pieces, sink->parent_fd);
	return 0;
}
