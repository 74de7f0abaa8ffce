#include "base/own_time.h"

#define HANDLE_SLOTS 8191

/* A file that streams may lose its CPU for longer than one that gets a line now and then. */
#define SHORT_PAUSE_NS (10 * NS_PER_MS)
#define LONG_PAUSE_NS (100 * NS_PER_MS)
#define STREAM_BYTES MIB

/* More than come between two steps of one loop. */
#define OTHER_WORK_REQUESTS 50

struct interval {
	int64_t first_ns;
	int64_t last_ns; /* 0 if there is none */
};

/* Records are out of order, so an open or a close may be read before or after the transfers. */
struct rate_handle {
	uint64_t opening;
	uint64_t bytes;
	struct interval open;
	struct interval close;
	struct interval latest[DIRECTIONS]; /* without a pause */
};

void rates_free(struct rates *rates)
{
	for (enum io_direction direction = 0; direction < DIRECTIONS; direction++)
		spells_free(&rates->directions[direction]);
	for (size_t i = 0; i < COUNT_OF(rates->ops); i++)
		spells_free(&rates->ops[i]);
}

void rate_handles_free(struct rate_handles *handles)
{
	free(handles->slots);
	handles->slots = NULL;
}

/* Adds TIME, and the way to it from the file's other requests unless that is a pause. */
static int spend(struct rates *rates, struct rate_handle *handle, enum io_direction direction,
		 struct interval time)
{
	struct interval *latest = &handle->latest[direction];
	int64_t from_ns = MIN(time.last_ns, latest->last_ns);
	int64_t to_ns = MAX(time.first_ns, latest->first_ns);
	struct spell spell = {.first_ns = time.first_ns, .last_ns = time.last_ns};

	if (time.last_ns == 0)
		return 0;
	if (latest->last_ns &&
	    to_ns - from_ns <= (handle->bytes < STREAM_BYTES ? SHORT_PAUSE_NS : LONG_PAUSE_NS)) {
		spell.first_ns = MIN(time.first_ns, from_ns);
		spell.last_ns = MAX(time.last_ns, to_ns);
		time.first_ns = MIN(time.first_ns, latest->first_ns);
		time.last_ns = MAX(time.last_ns, latest->last_ns);
	}
	*latest = time;
	return spells_add(&rates->directions[direction], spell);
}

static int transfer(struct rates *rates, struct rate_handle *handle, enum io_direction direction,
		    struct interval time)
{
	if (handle->latest[direction].last_ns)
		return spend(rates, handle, direction, time);
	return spend(rates, handle, direction, handle->open)
		       ?: spend(rates, handle, direction, time)
		       ?: spend(rates, handle, direction, handle->close);
}

/* A file that was both read and written is closed for the sake of its writes. */
static int open_or_close(struct rates *rates, struct rate_handle *handle, bool opens,
			 struct interval time)
{
	bool wrote = handle->latest[DIRECTION_WRITE].last_ns;

	*(opens ? &handle->open : &handle->close) = time;
	if (handle->latest[DIRECTION_READ].last_ns && (opens || !wrote) &&
	    spend(rates, handle, DIRECTION_READ, time) < 0)
		return -ENOMEM;
	return wrote ? spend(rates, handle, DIRECTION_WRITE, time) : 0;
}

static int add_to_file(struct rates *rates, struct rate_handles *handles, int op, uint64_t opening,
		       uint64_t bytes, struct interval time)
{
	bool opens = op == OP_OPEN || op == OP_CREATE;
	struct rate_handle unknown, *handle = &unknown;

	if (!handles->slots && !(handles->slots = calloc(HANDLE_SLOTS, sizeof(*handles->slots))))
		return -ENOMEM;
	if (opening)
		handle = &handles->slots[opening % HANDLE_SLOTS];
	if (!opening || handle->opening != opening)
		*handle = (struct rate_handle){.opening = opening};
	if (opens || op == OP_CLOSE)
		return open_or_close(rates, handle, opens, time);

	handle->bytes += bytes;
	for (enum io_direction direction = 0; direction < DIRECTIONS; direction++)
		if (op_serves(op, direction) && transfer(rates, handle, direction, time) < 0)
			return -ENOMEM;
	return 0;
}

int rates_note(struct rates *rates, struct rate_handles *handles, int op, uint64_t opening,
	       const struct tally *one)
{
	const struct interval time = {one->first_ns, MAX(one->last_ns, one->first_ns + 1)};

	rates->bytes[DIRECTION_READ] += (double)one->bytes_read;
	rates->bytes[DIRECTION_WRITE] += (double)one->bytes_written;
	if ((op_serves(op, DIRECTION_READ) || op_serves(op, DIRECTION_WRITE) || op == OP_OPEN ||
	     op == OP_CREATE || op == OP_CLOSE) &&
	    add_to_file(rates, handles, op, opening, tally_op_bytes(one), time) < 0)
		return -ENOMEM;
	return spells_add(&rates->ops[op < 0 ? OP_COUNT : op],
			  (struct spell){time.first_ns, time.last_ns, .requests = one->requests});
}

int rates_merge(struct rates *into, const struct rates *from)
{
	for (enum io_direction direction = 0; direction < DIRECTIONS; direction++) {
		into->bytes[direction] += from->bytes[direction];
		if (spells_merge(&into->directions[direction], &from->directions[direction]) < 0)
			return -ENOMEM;
	}
	for (size_t i = 0; i < COUNT_OF(into->ops); i++)
		if (spells_merge(&into->ops[i], &from->ops[i]) < 0)
			return -ENOMEM;
	return 0;
}

/* A create's loop also holds the write, the sync and the close of each file. */
static bool is_same_loop(const struct rates *rates, const struct spells *all,
			 const struct spell *before, const struct spell *after)
{
	int64_t from_ns = before->last_ns, to_ns = after->first_ns;
	uint64_t others = 0;

	if (before->idle_ns || after->idle_ns ||
	    to_ns - from_ns - spells_between(all, from_ns, to_ns) > LONG_PAUSE_NS)
		return false;
	for (size_t i = 0; i < COUNT_OF(rates->ops) && others < OTHER_WORK_REQUESTS; i++)
		others += spells_requests(&rates->ops[i], from_ns, to_ns);
	return others < OTHER_WORK_REQUESTS;
}

static int find_loops(const struct rates *rates, const struct spells *all, const struct spells *op,
		      struct spells *loops)
{
	for (size_t i = 0; i < op->count; i++) {
		struct spell spell = op->list[i];

		if (i > 0 && is_same_loop(rates, all, &op->list[i - 1], &spell))
			spell.first_ns = op->list[i - 1].last_ns;
		if (spells_add(loops, spell) < 0)
			return -ENOMEM;
	}
	return 0;
}

int rates_finish(struct rates *rates)
{
	CLEANUP(spells_free) struct spells all = {0};
	struct spells loops[COUNT_OF(rates->ops)] = {0};
	int r = 0;

	if (rates->is_finished)
		return 0;
	rates->is_finished = true;
	for (enum io_direction direction = 0; direction < DIRECTIONS; direction++)
		spells_settle(&rates->directions[direction]);
	for (size_t i = 0; i < COUNT_OF(loops) && r == 0; i++) {
		spells_settle(&rates->ops[i]);
		r = spells_merge(&all, &rates->ops[i]);
	}
	spells_settle(&all);
	for (size_t i = 0; i < COUNT_OF(loops) && r == 0; i++)
		r = find_loops(rates, &all, &rates->ops[i], &loops[i]);
	for (size_t i = 0; i < COUNT_OF(loops); i++) {
		spells_free(&rates->ops[i]);
		rates->ops[i] = loops[i];
	}
	return r;
}

const struct spells *rates_of_op(const struct rates *rates, int op)
{
	return &rates->ops[op < 0 ? OP_COUNT : op];
}
