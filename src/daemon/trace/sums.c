#include "daemon/trace/sums.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/trace/feed.h"
#include "daemon/trace/inners.h"
#include "daemon/trace/stretch.h"

#define SHORTEST_STRETCH_NS (2 * NS_PER_S)
#define STRETCHES_PER_AGE 32
#define KEEP_EVERY_NS (5 * NS_PER_S)
#define MOST_MARKS 1000 /* that end a stretch */
#define MOST_WAITING (4 * MIB)

#define CROWDED_CELLS 2048 /* from then on a file has to earn its own */
#define MOST_CELLS 16384
#define EARNING_REQUESTS 16
#define MOST_CREDIT 256
#define EARNING_BYTES MIB
#define EARNING_NS (10 * NS_PER_MS)

#define RUNS 1024 /* these two are direct-mapped */
#define CANDIDATES 4096

#define TELLING_FLAGS (O_ACCMODE | O_DIRECT | O_SYNC | O_DSYNC)

/* A process's requests of one operation, for as long as they have the same label. */
struct run {
	struct cell cell; /* no count while it is free */
	char *key;
	size_t room;
};

struct sums {
	struct encoder encoder;
	int64_t started_ns;
	_Atomic int64_t due_ns;
	atomic_bool has_lines;
	atomic_bool has_inners; /* now or earlier */

	pthread_mutex_t lock; /* guards the rest. No lock is taken under it */
	int64_t ends_ns;      /* of the stretch; 0 while it is empty */
	bool has_news;        /* since the last advance */
	unsigned marks;
	struct stretch stretch;
	struct rates recent; /* those that the stretch lacks */
	struct rate_handles handles;
	struct follower *follower;
	struct inners inners;
	struct sum_lines lines;
	size_t taken;
	struct run runs[RUNS];
	struct candidate {
		uint32_t tag;
		uint32_t requests;
	} candidates[CANDIDATES];
};

struct sums *sums_new(const struct encoder *encoder)
{
	struct sums *sums = calloc(1, sizeof(*sums));

	if (!sums)
		return NULL;
	sums->encoder = *encoder;
	sums->started_ns = clock_now_ns();
	sums->due_ns = INT64_MAX;
	sums->stretch.cells = INTERN_OF(struct cell);
	pthread_mutex_init(&sums->lock, NULL);
	return sums;
}

void sums_free(struct sums *sums)
{
	if (!sums)
		return;
	for (size_t i = 0; i < RUNS; i++)
		free(sums->runs[i].key);
	stretch_free(&sums->stretch);
	rates_free(&sums->recent);
	rate_handles_free(&sums->handles);
	inners_free(&sums->inners);
	follower_free(sums->follower);
	free(sums->lines.bytes);
	pthread_mutex_destroy(&sums->lock);
	free(sums);
}

static bool earns_cell(struct sums *sums, const struct cell_label *label, const struct cell *cell)
{
	uint64_t hash = hash_bytes(0, label->texts[TEXT_PATH], label->head.lengths[TEXT_PATH]);
	struct candidate *candidate = &sums->candidates[hash % CANDIDATES];
	bool is_heavy = cell->bytes >= EARNING_BYTES || cell->dur_ns >= EARNING_NS;

	/* One that has earned its cell gives way only to many others. */
	if (candidate->tag != (uint32_t)(hash >> 32)) {
		if (candidate->requests > EARNING_REQUESTS && !is_heavy) {
			candidate->requests--;
			return false;
		}
		*candidate = (struct candidate){(uint32_t)(hash >> 32), 0};
	}
	candidate->requests =
		MIN(candidate->requests + (is_heavy ? MOST_CREDIT : cell->count), MOST_CREDIT);
	return candidate->requests >= EARNING_REQUESTS;
}

/* Without memory it goes to a cell that is there, so that at least the totals hold. */
static void keep(struct sums *sums, struct cell_label label, const struct cell *cell)
{
	struct intern *cells = &sums->stretch.cells;

	if (cells->count >= MOST_CELLS)
		cells_fold(cells, MOST_CELLS / 4);
	if (cells->count >= CROWDED_CELLS && label.head.op != CELL_SPAN &&
	    !earns_cell(sums, &label, cell))
		cell_label_fold_file(&label);
	if (cells_add(cells, &label, cell))
		return;
	for (size_t i = 0; i < cells->count; i++) {
		if (cell_unpack(intern_key(cells, intern_at(cells, i), NULL)).head.op ==
		    label.head.op) {
			cell_merge(intern_at(cells, i), cell);
			return;
		}
	}
}

static void end_run(struct sums *sums, struct run *run)
{
	if (run->cell.count)
		keep(sums, cell_unpack(run->key), &run->cell);
	run->cell = (struct cell){0};
}

static bool has_label(const struct run *run, const struct cell_label *label)
{
	const char *at = run->key + sizeof(label->head);

	if (memcmp(run->key, &label->head, sizeof(label->head)) != 0)
		return false;
	for (enum cell_text text = 0; text < TEXT_COUNT; at += label->head.lengths[text++])
		if (label->head.lengths[text] &&
		    memcmp(at, label->texts[text], label->head.lengths[text]) != 0)
			return false;
	return true;
}

/* KIND tells the runs of one process apart. */
static void count(struct sums *sums, const struct cell_label *label, unsigned kind,
		  const struct cell *one)
{
	struct run *run = &sums->runs[((unsigned)label->head.pid * 37 + kind) % RUNS];

	if (!run->cell.count || !has_label(run, label)) {
		size_t length = sizeof(label->head);

		end_run(sums, run);
		for (enum cell_text text = 0; text < TEXT_COUNT; text++)
			length += label->head.lengths[text];
		if (!RESERVE(run->key, run->room, length)) {
			keep(sums, *label, one);
			return;
		}
		cell_pack(run->key, label);
	}
	cell_merge(&run->cell, one);
}

static bool note_news(struct sums *sums)
{
	if (sums->has_news)
		return false;

	int64_t now_ns = clock_now_ns();
	sums->has_news = true;
	if (!sums->ends_ns)
		sums->ends_ns = now_ns + MAX((now_ns - sums->started_ns) / STRETCHES_PER_AGE,
					     SHORTEST_STRETCH_NS);
	sums->due_ns = MIN(sums->ends_ns, now_ns + KEEP_EVERY_NS);
	return true;
}

static void set_text(struct cell_label *label, enum cell_text text, const char *bytes,
		     size_t length)
{
	label->texts[text] = bytes;
	label->head.lengths[text] = (uint16_t)length;
}

static void set_caller(struct cell_label *label, int32_t pid, int32_t rank, const char *comm)
{
	label->head.pid = pid;
	label->head.rank = rank;
	if (comm)
		memcpy(label->head.comm, comm, strnlen(comm, sizeof(label->head.comm)));
}

static struct cell_label label_request(enum sum_reason reason, const struct record_request *request,
				       const struct record_result *result)
{
	const char *path = request->path ?: request->new_path;
	struct cell_label label = {
		.head.op = request->op,
		.head.error = (int32_t)MIN(result->ret, 0),
		.head.flags = request->op == OP_OPEN || request->op == OP_CREATE
				      ? request->flags & TELLING_FLAGS
				      : 0,
		.head.traits = (result->via == VIA_SHORTCUT ? CELL_SHORTCUT : 0) |
			       (request->writeback ? CELL_WRITEBACK : 0) |
			       (request->mapped ? CELL_MAPPED : 0) |
			       (request->wait ? CELL_WAITS : 0) |
			       (request->injected ? CELL_INJECTED : 0) |
			       (reason == SUM_OVERFLOW ? CELL_OVERFLOW : 0),
	};

	set_caller(&label, request->pid, request->rank, request->comm);
	if (path)
		set_text(&label, TEXT_PATH, path, strnlen(path, RECORD_PATH_MAX));
	if (request->op == OP_COPY_FILE_RANGE && request->new_path)
		set_text(&label, TEXT_NEW_PATH, request->new_path,
			 strnlen(request->new_path, RECORD_PATH_MAX));
	return label;
}

static void follow(struct sums *sums, const struct record_request *request,
		   const struct record_result *result)
{
	struct access_piece piece;
	struct transfer transfer = {
		.file = request->open_flow || !request->path
				? request->open_flow
				: hash_bytes(0, request->path, strlen(request->path)),
		.writes = request->op == OP_WRITE,
		.tid = request->tid,
		.offset = request->has & HAS_OFFSET ? request->offset : -1,
		.size = (int64_t)MIN(request->size, INT64_MAX),
		.moved = result->ret,
		.io_ns = result->io_ns,
		.whole = result->via == VIA_SHORTCUT,
		.mapped = request->mapped,
	};

	sums->follower = sums->follower ?: follower_new();
	if (sums->follower && piece_of_transfer(&piece, &transfer))
		follower_take(sums->follower, &piece);
}

static void add_inner(struct sums *sums, uint64_t flow, const struct record_inner *more)
{
	atomic_store_explicit(&sums->has_inners, true, memory_order_relaxed);
	inners_add(&sums->inners, flow, more);
}

static void spread_out(struct sums *sums, enum op op, const struct cell *one)
{
	struct spread *spread = sums->stretch.spreads[op];

	if (!spread && !(spread = sums->stretch.spreads[op] = calloc(1, sizeof(*spread))))
		return;
	spread->min_ns = spread->count++ ? MIN(spread->min_ns, one->dur_ns) : one->dur_ns;
	spread->max_ns = MAX(spread->max_ns, one->dur_ns);
	spread->bytes += one->bytes;
	spread->dur_ns += one->dur_ns;
	spread->latency[histogram_bucket(one->dur_ns) / HISTOGRAM_COARSE]++;
}

bool sums_add_request(struct sums *sums, enum sum_reason reason,
		      const struct record_request *request, const struct record_result *result)
{
	enum op op = request->op;
	int64_t dur_ns = MAX(result->dur_ns, 0), io_ns = MIN(MAX(result->io_ns, 0), dur_ns);
	const struct cell one = {
		.count = 1,
		.errors = result->ret < 0,
		.bytes = op_table[op].moves != MOVES_NOTHING ? (uint64_t)MAX(result->ret, 0) : 0,
		.dur_ns = dur_ns,
		.io_ns = io_ns,
		.cpu_ns = MAX(result->cpu_ns, 0),
		.max_ns = dur_ns,
		.log_sum = histogram_bucket(io_ns),
		.first_ns = request->start_ns,
		.last_ns = request->start_ns + dur_ns,
	};
	const struct tally timed = {.requests = reason != SUM_RECORDED,
				    .bytes_read = one.bytes,
				    .first_ns = one.first_ns,
				    .last_ns = one.last_ns};
	struct cell_label label = label_request(reason, request, result);

	pthread_mutex_lock(&sums->lock);
	rates_note(&sums->recent, &sums->handles, op,
		   op == OP_OPEN || op == OP_CREATE ? request->flow : request->open_flow, &timed);
	if (op == OP_READ || (op == OP_WRITE && !request->writeback))
		follow(sums, request, result);
	if (reason != SUM_RECORDED) {
		count(sums, &label, op, &one);
		spread_out(sums, op, &one);
		if (request->span)
			add_inner(sums, request->span,
				  &(struct record_inner){.requests = 1,
							 .read = op_reads(op) ? one.bytes : 0,
							 .written = op == OP_READ ? 0 : one.bytes,
							 .ns = (uint64_t)dur_ns});
	}
	bool is_first = note_news(sums);
	pthread_mutex_unlock(&sums->lock);
	return is_first;
}

static bool has_key(const struct record_value *value, const char *key)
{
	return text_equals(value->key, value->key_length, key);
}

static void take_value(struct cell_label *label, struct cell *one, const struct record_value *value)
{
	if (value->text && has_key(value, "file"))
		set_text(label, TEXT_PATH, value->text, value->text_length);
	else if (value->text && has_key(value, "dataset"))
		set_text(label, TEXT_DATASET, value->text, value->text_length);
	else if (value->text && has_key(value, "ranks"))
		set_text(label, TEXT_RANKS, value->text, value->text_length);
	else if (value->text && has_key(value, "access"))
		label->head.traits |=
			value->text_length && *value->text == 'r' ? CELL_READS : CELL_WRITES;
	else if (!value->text && has_key(value, "collective"))
		label->head.traits |= value->number ? CELL_COLLECTIVE : CELL_INDEPENDENT;
	else if (!value->text && has_key(value, "bytes"))
		one->bytes = (uint64_t)MAX(value->number, 0);
	else if (!value->text && has_key(value, "sequence"))
		one->sequence = value->number;
	else if (!value->text && has_key(value, "failed"))
		one->errors = value->number > 0;
}

/* The values of a program's own spans are lost, since each could need a cell. */
bool sums_add_span(struct sums *sums, enum sum_reason reason, const struct record_span *span)
{
	struct cell_label label = {.head.op = CELL_SPAN,
				   .head.traits = reason == SUM_OVERFLOW ? CELL_OVERFLOW : 0};
	struct cell one = {.count = 1,
			   .dur_ns = span->dur_ns,
			   .cpu_ns = MAX(span->cpu_ns, 0),
			   .max_ns = span->dur_ns,
			   .first_ns = span->start_ns,
			   .last_ns = span->start_ns + span->dur_ns,
			   .inner = span->inner};
	bool is_call = span_is_library_call(span);

	set_caller(&label, span->pid, span->rank, span->comm);
	set_text(&label, TEXT_NAME, span->name, strlen(span->name));
	set_text(&label, TEXT_COMP, span->comp, strlen(span->comp));
	for (unsigned i = 0; is_call && i < span->value_count; i++)
		take_value(&label, &one, &span->values[i]);
	one.inner.ns = MIN(one.inner.ns, (uint64_t)span->dur_ns);

	struct record_inner to_outer = one.inner;
	if (is_call) {
		to_outer.calls = 1;
		to_outer.call_bytes = one.bytes;
		to_outer.call_ns = (uint64_t)span->dur_ns;
		to_outer.library_ns = to_outer.call_ns - one.inner.ns;
	}

	unsigned kind = (unsigned)hash_bytes(0, span->name, label.head.lengths[TEXT_NAME]);
	pthread_mutex_lock(&sums->lock);
	count(sums, &label, kind, &one);
	if (span->span && (to_outer.requests || to_outer.calls))
		add_inner(sums, span->span, &to_outer);
	bool is_first = note_news(sums);
	pthread_mutex_unlock(&sums->lock);
	return is_first;
}

struct record_inner sums_take_inner(struct sums *sums, uint64_t flow)
{
	if (!sums->has_inners)
		return (struct record_inner){0};
	pthread_mutex_lock(&sums->lock);
	struct record_inner inner = inners_take(&sums->inners, flow);
	pthread_mutex_unlock(&sums->lock);
	return inner;
}

/* Brings the stretch up to date. Loops are found now, while the spells are still apart. */
static void gather(struct sums *sums)
{
	struct rates *rates = &sums->stretch.rates;

	for (size_t i = 0; i < RUNS; i++)
		end_run(sums, &sums->runs[i]);
	rates_finish(&sums->recent);
	rates_merge(rates, &sums->recent);
	rates_free(&sums->recent);
	sums->recent = (struct rates){0};
	for (size_t i = 0; sums->follower && i < COUNT_OF(sums->stretch.patterns); i++) {
		pattern_merge(&sums->stretch.patterns[i], &follower_patterns(sums->follower)[i]);
		follower_patterns(sums->follower)[i] = (struct pattern){0};
	}
}

/* While the trace takes nothing, the stretch goes on. */
static void end_stretch(struct sums *sums, bool is_last)
{
	gather(sums);
	sums->has_news = false;
	if ((!is_last && sums->lines.length > MOST_WAITING) ||
	    !stretch_encode(&sums->stretch, &sums->encoder, &sums->lines)) {
		sums->due_ns = is_last ? INT64_MAX : clock_now_ns() + SHORTEST_STRETCH_NS;
		return;
	}
	stretch_free(&sums->stretch);
	sums->ends_ns = 0;
	sums->due_ns = INT64_MAX;
	sums->has_lines = sums->lines.length > 0;
}

void sums_cut(struct sums *sums, int64_t time_ns)
{
	pthread_mutex_lock(&sums->lock);
	if (!time_ns && sums->follower)
		follower_finish(sums->follower);
	if (!time_ns || !sums->ends_ns || sums->marks++ < MOST_MARKS)
		end_stretch(sums, !time_ns);
	if (!sums->ends_ns)
		sums->stretch.not_before_ns = time_ns;
	pthread_mutex_unlock(&sums->lock);
}

/* Leaves only the text. */
static size_t strip(struct sum_lines *lines)
{
	size_t length = 0;

	for (size_t at = sizeof(uint64_t); at < lines->length; at += sizeof(uint64_t)) {
		struct line_tag tag;

		memcpy(&tag, lines->bytes + at, TAG_SIZE);
		memmove(lines->bytes + length, lines->bytes + at + TAG_SIZE, tag.length);
		length += tag.length;
		at += TAG_SIZE + tag.length;
	}
	return length;
}

char *sums_advance(struct sums *sums, bool can_keep, size_t *length)
{
	struct sum_lines so_far = {0};

	pthread_mutex_lock(&sums->lock);
	if (!can_keep || clock_now_ns() >= sums->ends_ns) {
		end_stretch(sums, false);
	} else {
		gather(sums);
		sums->has_news = false;
		sums->due_ns = sums->ends_ns;
		stretch_encode(&sums->stretch, &sums->encoder, &so_far);
	}
	pthread_mutex_unlock(&sums->lock);
	*length = strip(&so_far);
	return so_far.bytes;
}

int64_t sums_due_ns(const struct sums *sums)
{
	return sums->due_ns;
}

bool sums_have_lines(const struct sums *sums)
{
	return sums->has_lines;
}

size_t sums_take(struct sums *sums, char *out, size_t enough, uint64_t *requests)
{
	struct sum_lines *lines = &sums->lines;
	size_t length = 0;

	pthread_mutex_lock(&sums->lock);
	while (sums->taken < lines->length && length < enough) {
		const char *at = lines->bytes + sums->taken;
		struct line_tag tag;
		uint64_t count;

		memcpy(&count, at, sizeof(count));
		memcpy(&tag, at + sizeof(count), TAG_SIZE);
		memcpy(out + length, at + sizeof(count), TAG_SIZE + tag.length);
		length += TAG_SIZE + tag.length;
		sums->taken += sizeof(count) + TAG_SIZE + tag.length;
		*requests += count;
	}
	if (sums->taken == lines->length) {
		free(lines->bytes);
		*lines = (struct sum_lines){0};
		sums->taken = 0;
		sums->has_lines = false;
	}
	pthread_mutex_unlock(&sums->lock);
	return length;
}
