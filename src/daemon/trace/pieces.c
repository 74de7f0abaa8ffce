#include "daemon/trace/pieces.h"

#include <fcntl.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>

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
