#include "analysis/sums/access.h"

#include "analysis/sums/tallies.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/pages.h"
#include "base/util.h"

/* More flows than a mount serves while a record waits in its worker's buffer. */
#define MOST_HELD (1 << 17)
#define BLOCK 256 /* of them: an empty one is passed in one step */
#define MOST_TIMED (1 << 16)

/* The shortcut's flows follow the order of calls only within a thread. */
struct timed_piece {
	int64_t ts_us;
	uint64_t number;
	struct access_piece piece;
};

struct file_access {
	struct follower *follower;
	uint64_t trace;
	uint64_t low; /* the flows that are held */
	uint64_t high;
	struct access_piece held[MOST_HELD];
	uint16_t held_in_block[MOST_HELD / BLOCK];
	uint64_t timed_number;
	size_t timed_count;
	bool has_threads; /* the shortcut's calls came from more than main threads */
	struct timed_piece timed[MOST_TIMED];
};

struct file_access *access_new(void)
{
	struct file_access *access = pages_new(sizeof(*access));

	if (access && (access->follower = follower_new()))
		return access;
	access_free(access);
	return NULL;
}

void access_free(struct file_access *access)
{
	if (access)
		follower_free(access->follower);
	pages_free(access, sizeof(*access));
}

static int by_time(const void *left, const void *right)
{
	const struct timed_piece *a = left, *b = right;

	return COMPARE(a->ts_us, b->ts_us) ?: COMPARE(a->number, b->number);
}

static void follow_earliest(struct file_access *access, size_t count)
{
	qsort(access->timed, access->timed_count, sizeof(*access->timed), by_time);
	for (size_t i = 0; i < count; i++)
		follower_take(access->follower, &access->timed[i].piece);
	access->timed_count -= count;
	memmove(access->timed, access->timed + count, access->timed_count * sizeof(*access->timed));
}

/* A thread's own records are in order already, so a job without threads is spared the sorting. */
static void add_by_time(struct file_access *access, const struct entry *entry,
			const struct access_piece *piece)
{
	access->has_threads |= entry->tid != entry->pid;
	if (!access->has_threads) {
		follower_take(access->follower, piece);
		return;
	}
	if (access->timed_count == MOST_TIMED)
		follow_earliest(access, MOST_TIMED * 3 / 4);
	access->timed[access->timed_count++] =
		(struct timed_piece){entry->ts_us, access->timed_number++, *piece};
}

static void advance_to(struct file_access *access, uint64_t low)
{
	for (uint64_t flow = access->low; flow < MIN(low, access->high); flow++) {
		struct access_piece *piece = &access->held[flow % MOST_HELD];
		uint16_t *count = &access->held_in_block[flow % MOST_HELD / BLOCK];

		if (*count == 0) {
			flow |= BLOCK - 1;
		} else if (piece->stream) {
			follower_take(access->follower, piece);
			piece->stream = 0;
			--*count;
		}
	}
	access->low = low;
}

const struct pattern *access_finish(struct file_access *access)
{
	advance_to(access, access->high);
	follow_earliest(access, access->timed_count);
	access->low = access->high = 0;
	follower_finish(access->follower);
	return follower_patterns(access->follower);
}

void access_merge(struct file_access *into, struct file_access *from)
{
	const struct pattern *part = access_finish(from);

	for (size_t i = 0; i < 2; i++)
		pattern_merge(&follower_patterns(into->follower)[i], &part[i]);
}

void access_add_spread(struct file_access *access, const struct entry *entry)
{
	const json_t *sizes = json_object_get(entry->json, "sizes");
	struct pattern part = {0};

#define READ(name) part.name = (uint64_t)json_amount(json_object_get(entry->json, #name));
	PATTERN_COUNTS(READ)
#undef READ
	for (size_t power = 0; power < MIN(json_array_size(sizes), COUNT_OF(part.sizes)); power++)
		part.sizes[power] = (uint64_t)json_amount(json_array_get(sizes, power));
	pattern_merge(&follower_patterns(access->follower)[entry->op == OP_WRITE], &part);
}

void access_add(struct file_access *access, const struct entry *entry)
{
	uint64_t file = entry->open_flow || !entry->path
				? entry->open_flow
				: hash_bytes(0, entry->path, entry->path_length);
	struct transfer transfer = {.file = file + (entry->trace * UINT32_MAX),
				    .writes = entry->op == OP_WRITE,
				    .tid = entry->tid,
				    .offset = entry->offset,
				    .size = entry->size,
				    .moved = entry->ret,
				    .io_ns = entry->io_ns,
				    .whole = entry->via == VIA_SHORTCUT,
				    .mapped = entry->mapped};
	struct access_piece piece;

	if (entry->offset < ENTRY_ABSENT || !piece_of_transfer(&piece, &transfer))
		return;
	if (entry->trace != access->trace)
		access_finish(access);
	access->trace = entry->trace;
	if (piece.whole) {
		add_by_time(access, entry, &piece);
		return;
	}
	if (entry->flow >= access->low + MOST_HELD)
		advance_to(access, entry->flow - MOST_HELD + 1);

	struct access_piece *place = &access->held[entry->flow % MOST_HELD];
	if (entry->flow < access->low || place->stream) {
		follower_take(access->follower, &piece);
		return;
	}
	*place = piece;
	access->held_in_block[entry->flow % MOST_HELD / BLOCK]++;
	access->high = MAX(access->high, entry->flow + 1);
}

json_t *pattern_to_json(const struct pattern *pattern)
{
	json_t *sizes = json_array();

	for (size_t power = 0; power < COUNT_OF(pattern->sizes) - 1; power++)
		if (pattern->sizes[power])
			json_array_append_new(sizes, json_pack("{s:I,s:I}", "up_to",
							       (json_int_t)1 << power, "count",
							       (json_int_t)pattern->sizes[power]));
	return json_pack(
		"{s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "transfers",
		amount_json(pattern->transfers), "sequential", amount_json(pattern->sequential),
		"strided", amount_json(pattern->strided), "random", amount_json(pattern->random),
		"small", amount_json(pattern->small), "whole_files",
		amount_json(pattern->whole_files), "misaligned", amount_json(pattern->misaligned),
		"small_ns", amount_json(pattern->small_ns), "misaligned_ns",
		amount_json(pattern->misaligned_ns), "random_ns", amount_json(pattern->random_ns),
		"sizes", sizes);
}
