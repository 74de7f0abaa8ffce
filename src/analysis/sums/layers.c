#include "analysis/sums/layers.h"

#include "base/ranks.h"

#define MOST_DATASETS 20000
#define LISTED_DATASETS 10000

/* The layer, the file, a terminator and the name. */
struct dataset_key {
	size_t length;
	char bytes[2 * (SPAN_TEXT_MAX + 1)];
};

static void make_key(struct dataset_key *key, enum layer layer, const char *file, const char *name)
{
	char *at = key->bytes;

	*at++ = (char)layer;
	at = mempcpy(at, file, strnlen(file, SPAN_TEXT_MAX));
	*at++ = '\0';
	at = mempcpy(at, name, strnlen(name, SPAN_TEXT_MAX));
	key->length = at - key->bytes;
}

void layers_init(struct layers *layers)
{
	layers->datasets = INTERN_OF(struct dataset);
}

void layers_free(struct layers *layers)
{
	intern_free(&layers->datasets);
}

static struct dataset *dataset_of(struct layers *layers, uint32_t asker, enum layer layer,
				  const char *file, const char *name)
{
	struct dataset_key key;

	make_key(&key, layer, file, name);
	if (layers->datasets.count >= MOST_DATASETS &&
	    !intern_has(&layers->datasets, key.bytes, key.length)) {
		layers->is_cut = true;
		make_key(&key, layer, "", "");
	}

	struct dataset *dataset =
		intern_get_for(&layers->datasets, &layers->guesses, asker, key.bytes, key.length);
	if (dataset && !dataset->file) {
		dataset->layer = layer;
		dataset->file = intern_key(&layers->datasets, dataset, NULL) + 1;
		dataset->name = dataset->file + strlen(dataset->file) + 1;
		dataset->rank = ENTRY_ABSENT;
	}
	return dataset;
}

const struct dataset *layers_file(const struct layers *layers, enum layer layer, const char *file)
{
	struct intern table = layers->datasets; /* a search changes it */
	struct dataset_key key;

	make_key(&key, layer, file, "");
	return intern_find(&table, key.bytes, key.length);
}

static bool call_reads(const struct entry *entry)
{
	return entry->call_access && *entry->call_access == 'r';
}

struct tally tally_of_call(const struct entry *entry, int64_t start_ns, int64_t dur_ns)
{
	bool moves = entry->call_access, syncs = false;
	uint64_t bytes = moves && !entry->is_open ? MAX(entry->call_bytes, 0) : 0;

	if (!moves)
		syncs = strstr(entry->name, "sync") || strstr(entry->name, "flush");
	return (struct tally){
		.requests = (uint64_t)entry->count,
		.errors = entry->type == RECORD_SUM ? (uint64_t)entry_amount(entry, "errors")
						    : entry->call_failed > 0,
		.bytes_read = call_reads(entry) ? bytes : 0,
		.bytes_written = call_reads(entry) ? 0 : bytes,
		.dur_ns = (double)dur_ns,
		.data_ns = moves ? (double)dur_ns : 0,
		.sync_ns = syncs ? (double)dur_ns : 0,
		.meta_ns = moves || syncs ? 0 : (double)dur_ns,
		.max_ns = entry_longest_ns(entry),
		.first_ns = start_ns,
		.last_ns = start_ns + entry_length_ns(entry),
	};
}

static void note_rank(struct dataset *dataset, int32_t rank)
{
	dataset->has_ranks |= rank >= 0 && dataset->rank >= 0 && rank != dataset->rank;
	dataset->rank = MAX(dataset->rank, rank);
}

struct call_sum *layers_add(struct layers *layers, const struct entry *entry,
			    const struct tally *calls)
{
	enum layer layer = entry_layer(entry);
	struct dataset *dataset =
		dataset_of(layers, (uint32_t)entry->pid * LAYER_MPI + layer, layer,
			   entry->call_file ?: "", entry->call_dataset ?: "");
	bool is_collective = entry->call_collective > 0;
	enum call_kind kind = CALL_OTHER;

	if (!dataset)
		return NULL;
	if (entry->call_access)
		kind = (is_collective ? CALL_COLLECTIVE_WRITE : CALL_WRITE) + call_reads(entry);
	if (entry->call_access && entry->call_collective == 0)
		note_rank(dataset, entry->rank);
	if (entry->call_ranks && !dataset->is_shared) {
		dataset->is_opened = true;
		dataset->is_shared = ranks_count(entry->call_ranks) > 1;
	}
	tally_merge(&dataset->totals, calls);
	tally_merge(&dataset->kinds[kind].totals, calls);
	dataset->kinds[kind].collective += is_collective ? calls->requests : 0;
	return &dataset->kinds[kind];
}

void call_sum_merge(struct call_sum *into, const struct call_sum *from)
{
	tally_merge(&into->totals, &from->totals);
	into->collective += from->collective;
	into->repeated_ns += from->repeated_ns;
	into->below.calls += from->below.calls;
	into->below.call_bytes += from->below.call_bytes;
	into->below.call_ns += from->below.call_ns;
	into->below.requests += from->below.requests;
	into->below.bytes_read += from->below.bytes_read;
	into->below.bytes_written += from->below.bytes_written;
	into->below.request_ns += from->below.request_ns;
	into->below.own_ns += from->below.own_ns;
}

int layers_merge(struct layers *into, const struct layers *from)
{
	into->is_cut |= from->is_cut;
	for (size_t i = 0; i < from->datasets.count; i++) {
		const struct dataset *part = intern_at(&from->datasets, i);
		struct dataset *dataset = dataset_of(into, 0, part->layer, part->file, part->name);

		if (!dataset)
			return -ENOMEM;
		tally_merge(&dataset->totals, &part->totals);
		for (enum call_kind kind = 0; kind < CALL_KINDS; kind++)
			call_sum_merge(&dataset->kinds[kind], &part->kinds[kind]);
		note_rank(dataset, part->rank);
		dataset->has_ranks |= part->has_ranks;
		dataset->is_opened |= part->is_opened;
		dataset->is_shared |= part->is_shared;
	}
	return 0;
}

static json_t *put_sum(json_t *object, const struct call_sum *sum)
{
	const struct below *below = &sum->below;

	tally_put(object, &sum->totals);
	json_object_update_new(
		object,
		json_pack("{s:o,s:o,s:o,s:o,s:o,s:{s:o,s:o,s:o,s:o,s:o,s:o,s:o}}", "calls",
			  amount_json(sum->totals.requests), "collective",
			  amount_json(sum->collective), "errors", amount_json(sum->totals.errors),
			  "dur_ns", whole_json(sum->totals.dur_ns - sum->repeated_ns), "own_ns",
			  whole_json(below->own_ns), "below", "calls", whole_json(below->calls),
			  "call_bytes", whole_json(below->call_bytes), "call_ns",
			  whole_json(below->call_ns), "requests", whole_json(below->requests),
			  "bytes_read", whole_json(below->bytes_read), "bytes_written",
			  whole_json(below->bytes_written), "request_ns",
			  whole_json(below->request_ns)));
	return object;
}

static json_t *list_layers(const struct layers *layers)
{
	struct call_sum sums[LAYER_MPI] = {0};
	json_t *list = json_array();

	for (size_t i = 0; i < layers->datasets.count; i++) {
		const struct dataset *dataset = intern_at(&layers->datasets, i);

		for (enum call_kind kind = 0; kind < CALL_KINDS; kind++)
			call_sum_merge(&sums[dataset->layer], &dataset->kinds[kind]);
	}
	for (enum layer layer = LAYER_HDF5; layer < LAYER_MPI; layer++)
		if (sums[layer].totals.requests)
			json_array_append_new(
				list,
				put_sum(json_pack("{s:s,s:s}", "comp", layer_names[layer].comp,
						  "name", layer_names[layer].title),
					&sums[layer]));
	return list;
}

/* Opening and closing it are left out, so that the calls are those that the program counts. */
static json_t *dataset_json(const void *datasets, const void *moved)
{
	const struct dataset *dataset = intern_at(datasets, intern_number(moved));
	json_t *item = json_pack("{s:s}", "comp", layer_names[dataset->layer].comp);
	struct call_sum sum = {0};

	for (enum call_kind kind = 0; kind < CALL_OTHER; kind++)
		call_sum_merge(&sum, &dataset->kinds[kind]);
	member_set_name(item, "file", dataset->file);
	member_set_name(item, "name", dataset->name);
	json_object_set_new(item, "other_ns", whole_json(dataset->kinds[CALL_OTHER].totals.dur_ns));
	return put_sum(item, &sum);
}

int layers_report(const struct layers *layers, enum sort_measure measure, json_t *report)
{
	CLEANUP(intern_free) struct intern moved = INTERN_OF(struct tally);

	for (size_t i = 0; i < layers->datasets.count; i++) {
		const struct dataset *dataset = intern_at(&layers->datasets, i);
		struct tally *totals = intern_get(&moved, &i, sizeof(i));

		if (!totals)
			return -ENOMEM;
		for (enum call_kind kind = 0; *dataset->name && kind < CALL_OTHER; kind++)
			tally_merge(totals, &dataset->kinds[kind].totals);
	}
	if (layers->is_cut)
		json_object_set_new(report, "datasets_are_cut", json_true());
	if (json_object_set_new(report, "layers", list_layers(layers)) < 0)
		return -ENOMEM;
	return tallies_report(&moved, measure, LISTED_DATASETS, dataset_json, &layers->datasets,
			      report, "datasets", "dataset_count");
}
