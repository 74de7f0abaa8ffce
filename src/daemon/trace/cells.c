#include "daemon/trace/cells.h"

#include <string.h>

#include "base/util.h"

/* Up to so many of a kind keep their names. Of more, those with this share of the time or bytes. */
#define ALLOWANCE 256
#define BUSY_SHARE (1.0 / 400)

#define CELLS_PER_RANK 8
#define MOST_RANKS 1024
#define OTHER_SPANS "(others)"

size_t cell_pack(char *key, const struct cell_label *label)
{
	char *at = mempcpy(key, &label->head, sizeof(label->head));

	for (enum cell_text text = 0; text < TEXT_COUNT; text++)
		if (label->head.lengths[text])
			at = mempcpy(at, label->texts[text], label->head.lengths[text]);
	return (size_t)(at - key);
}

struct cell_label cell_unpack(const char *key)
{
	struct cell_label label;

	memcpy(&label.head, key, sizeof(label.head));
	key += sizeof(label.head);
	for (enum cell_text text = 0; text < TEXT_COUNT; key += label.head.lengths[text++])
		label.texts[text] = key;
	return label;
}

void inner_merge(struct record_inner *into, const struct record_inner *from)
{
#define ADD(name) into->name += from->name;
	INNER_COUNTS(ADD)
#undef ADD
}

void cell_merge(struct cell *into, const struct cell *from)
{
	into->first_ns = into->count ? MIN(into->first_ns, from->first_ns) : from->first_ns;
	into->last_ns = MAX(into->last_ns, from->last_ns);
	into->count += from->count;
	into->errors += from->errors;
	into->bytes += from->bytes;
	into->dur_ns += from->dur_ns;
	into->io_ns += from->io_ns;
	into->cpu_ns += from->cpu_ns;
	into->max_ns = MAX(into->max_ns, from->max_ns);
	into->log_sum += from->log_sum;
	into->sequence = MAX(into->sequence, from->sequence);
	inner_merge(&into->inner, &from->inner);
}

bool cells_add(struct intern *table, const struct cell_label *label, const struct cell *cell)
{
	char key[CELL_KEY_MAX];
	struct cell *kept = intern_get(table, key, cell_pack(key, label));

	if (kept)
		cell_merge(kept, cell);
	return kept;
}

/* 1 for "/f" and for "/". */
static size_t parent_length(const char *path, size_t length)
{
	const char *slash = memrchr(path, '/', length);

	return slash ? MAX((size_t)(slash - path), 1) : 0;
}

void cell_label_fold_file(struct cell_label *label)
{
	uint16_t *lengths = label->head.lengths;

	if (lengths[TEXT_PATH] && !(label->head.traits & CELL_DIRECTORY)) {
		lengths[TEXT_PATH] =
			(uint16_t)parent_length(label->texts[TEXT_PATH], lengths[TEXT_PATH]);
		label->head.traits |= CELL_DIRECTORY;
	}
	lengths[TEXT_NEW_PATH] = lengths[TEXT_DATASET] = lengths[TEXT_RANKS] = 0;
}

enum kind {
	KIND_FILE,
	KIND_DIRECTORY, /* with all below it */
	KIND_DESTINATION,
	KIND_DATASET,
	KIND_NAME,
	KIND_PROCESS,
	KIND_COMMAND,
	KIND_RANK,
	KIND_COUNT,
};

struct scale {
	struct intern shares[KIND_COUNT]; /* of doubles */
	size_t allowance;
	double least;
};

static void weigh(struct scale *scale, enum kind kind, const void *key, size_t length, double share)
{
	double *sum = length ? intern_get(&scale->shares[kind], key, length) : NULL;

	if (sum)
		*sum += share;
}

static bool stays(struct scale *scale, enum kind kind, const void *key, size_t length)
{
	if (length == 0 || scale->shares[kind].count <= scale->allowance)
		return true;

	const double *share = intern_find(&scale->shares[kind], key, length);
	return share && *share >= scale->least;
}

static void weigh_cell(struct scale *scale, const struct cell_label *label, double share)
{
	const struct cell_head *head = &label->head;
	const char *path = label->texts[TEXT_PATH];
	size_t length = head->lengths[TEXT_PATH];

	if (length && !(head->traits & CELL_DIRECTORY)) {
		weigh(scale, KIND_FILE, path, length, share);
		length = parent_length(path, length);
	}
	for (; length > 1; length = parent_length(path, length))
		weigh(scale, KIND_DIRECTORY, path, length, share);
	weigh(scale, KIND_DESTINATION, label->texts[TEXT_NEW_PATH], head->lengths[TEXT_NEW_PATH],
	      share);
	weigh(scale, KIND_DATASET, label->texts[TEXT_DATASET], head->lengths[TEXT_DATASET], share);
	weigh(scale, KIND_NAME, label->texts[TEXT_NAME], head->lengths[TEXT_NAME], share);
	weigh(scale, KIND_PROCESS, &head->pid, head->pid ? sizeof(head->pid) : 0, share);
	weigh(scale, KIND_COMMAND, head->comm, sizeof(head->comm), share);
	weigh(scale, KIND_RANK, &head->rank, head->rank == NO_RANK ? 0 : sizeof(head->rank), share);
}

/* Spans hold requests, so each has its share of its own kind's time. */
static void weigh_all(struct scale *scale, const struct intern *table)
{
	struct cell totals[2] = {0};

	for (int pass = 0; pass < 2; pass++) {
		for (size_t i = 0; i < table->count; i++) {
			const struct cell *cell = intern_at(table, i);
			struct cell_label label = cell_unpack(intern_key(table, cell, NULL));
			struct cell *all = &totals[label.head.op == CELL_SPAN];

			if (pass == 0)
				cell_merge(all, cell);
			else
				weigh_cell(scale, &label,
					   MAX((double)cell->dur_ns / (double)MAX(all->dur_ns, 1),
					       (double)cell->bytes / (double)MAX(all->bytes, 1)));
		}
	}
}

static bool keeps_text(struct scale *scale, enum kind kind, const struct cell_label *label,
		       enum cell_text text)
{
	return stays(scale, kind, label->texts[text], label->head.lengths[text]);
}

static void fold_place(struct scale *scale, struct cell_label *label)
{
	struct cell_head *head = &label->head;

	if (head->traits & CELL_DIRECTORY || !keeps_text(scale, KIND_FILE, label, TEXT_PATH)) {
		cell_label_fold_file(label);
		while (head->lengths[TEXT_PATH] > 1 &&
		       !keeps_text(scale, KIND_DIRECTORY, label, TEXT_PATH))
			head->lengths[TEXT_PATH] = (uint16_t)parent_length(
				label->texts[TEXT_PATH], head->lengths[TEXT_PATH]);
	}
	if (!keeps_text(scale, KIND_DESTINATION, label, TEXT_NEW_PATH)) {
		head->lengths[TEXT_NEW_PATH] = 0;
		head->traits |= CELL_FOLDED;
	}
	if (!keeps_text(scale, KIND_DATASET, label, TEXT_DATASET)) {
		head->lengths[TEXT_DATASET] = 0;
		head->traits |= CELL_FOLDED;
	}
}

static void fold_label(struct scale *scale, struct cell_label *label)
{
	struct cell_head *head = &label->head;

	fold_place(scale, label);

	/* Libraries have few functions, and their names say what they are. */
	if (!head->lengths[TEXT_PATH] && !keeps_text(scale, KIND_NAME, label, TEXT_NAME)) {
		label->texts[TEXT_NAME] = OTHER_SPANS;
		head->lengths[TEXT_NAME] = strlen(OTHER_SPANS);
		head->lengths[TEXT_COMP] = 0;
		head->traits |= CELL_FOLDED;
	}
	if (head->pid && stays(scale, KIND_PROCESS, &head->pid, sizeof(head->pid)))
		return;
	head->traits |= head->pid ? CELL_FOLDED : 0;
	head->pid = 0;
	if (!stays(scale, KIND_COMMAND, head->comm, sizeof(head->comm)))
		memset(head->comm, 0, sizeof(head->comm));
	if (scale->least > 1)
		head->rank = NO_RANK;
}

static bool fold_once(struct scale *scale, const struct intern *table, struct intern *folded)
{
	for (size_t i = 0; i < table->count; i++) {
		const struct cell *cell = intern_at(table, i);
		struct cell_label label = cell_unpack(intern_key(table, cell, NULL));

		fold_label(scale, &label);
		if (!cells_add(folded, &label, cell))
			return false;
	}
	return true;
}

bool cells_fold_copy(const struct intern *table, size_t most, struct intern *folded)
{
	struct scale scale = {.allowance = ALLOWANCE, .least = BUSY_SHARE};
	bool done = false;

	if (table->count <= ALLOWANCE)
		return false;
	for (enum kind kind = 0; kind < KIND_COUNT; kind++)
		scale.shares[kind] = INTERN_OF(double);
	weigh_all(&scale, table);
	most += CELLS_PER_RANK * MIN(scale.shares[KIND_RANK].count, MOST_RANKS);

	/* No share passes 4, and then little but the operations is left. */
	while (!done && fold_once(&scale, table, folded)) {
		done = folded->count <= most || scale.least > 4;
		if (!done)
			intern_free(folded);
		scale.allowance /= 2;
		scale.least *= 2;
	}
	for (enum kind kind = 0; kind < KIND_COUNT; kind++)
		intern_free(&scale.shares[kind]);
	if (!done)
		intern_free(folded);
	return done;
}

void cells_fold(struct intern *table, size_t most)
{
	struct intern folded = INTERN_OF(struct cell);

	if (!cells_fold_copy(table, most, &folded))
		return;
	intern_free(table);
	*table = folded;
}
