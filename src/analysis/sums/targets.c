#include "analysis/sums/targets.h"

#include "base/json.h"
#include "base/sort.h"

#define WIDEST_COMPARED 16
#define LARGE_FILE (64 * (int64_t)MIB)
#define LISTED_FILES 100

/* One request on its way into the sums. */
struct arrival {
	struct targets *targets;
	const struct entry *entry;
	const struct tally *one;
	const struct request_class *alike;
	size_t width;
	uint64_t host, caller;
	int64_t placed;
	int error;
};

void targets_init(struct targets *targets)
{
	*targets = (struct targets){.sums = INTERN_OF(struct target_sum),
				    .loads = INTERN_OF(struct target_load),
				    .narrow_files = INTERN_OF(struct narrow_file)};
}

void targets_free(struct targets *targets)
{
	for (size_t i = 0; i < targets->loads.count; i++)
		free(((struct target_load *)intern_at(&targets->loads, i))->classes.at);
	intern_free(&targets->sums);
	intern_free(&targets->loads);
	intern_free(&targets->narrow_files);
}

static void variety_merge(struct variety *into, struct variety from)
{
	into->several |= from.several || (into->first && from.first && into->first != from.first);
	into->first = into->first ?: from.first;
}

static int merge_sum(struct targets *targets, const struct target_sum *part)
{
	struct target_sum *sum = intern_get(&targets->sums, &part->number, sizeof(part->number));

	if (!sum)
		return -ENOMEM;
	tally_merge(&sum->totals, &part->totals);
	sum->number = part->number;
	variety_merge(&sum->files, part->files);
	variety_merge(&sum->callers, part->callers);
	sum->shares_files |= part->shares_files;
	return 0;
}

static int merge_load(struct targets *targets, const struct target_load *part)
{
	struct target_load *load = intern_get(&targets->loads, &part->key, sizeof(part->key));

	if (!load)
		return -ENOMEM;
	load->key = part->key;
	return classes_merge(&load->classes, &part->classes);
}

static int merge_narrow(struct targets *targets, const char *path, const struct narrow_file *part)
{
	struct narrow_file *file = intern_get(&targets->narrow_files, path, strlen(path));

	if (!file)
		return -ENOMEM;
	file->start = file->totals.requests ? MIN(file->start, part->start) : part->start;
	file->end = MAX(file->end, part->end);
	file->mount = part->mount;
	file->target = part->target;
	tally_merge(&file->totals, &part->totals);
	for (unsigned i = 0; i < part->caller_count && file->caller_count < COUNTED_CALLERS; i++) {
		unsigned at = 0;

		while (at < file->caller_count && file->callers[at] != part->callers[i])
			at++;
		file->callers[at] = part->callers[i];
		file->caller_count += at == file->caller_count;
	}
	return 0;
}

static struct tally share_of(const struct arrival *arrival, int64_t bytes)
{
	struct tally part = *arrival->one;
	double share =
		bytes ? (double)bytes / (double)arrival->entry->ret : 1 / (double)arrival->width;

	part.bytes_read = part.bytes_read ? (uint64_t)bytes : 0;
	part.bytes_written = part.bytes_written ? (uint64_t)bytes : 0;
	part.dur_ns *= share;
	part.data_ns *= share;
	part.sync_ns *= share;
	part.io_ns *= share;
	return part;
}

static void add_stripe(void *context, const struct stripe_map *layout, uint32_t target,
		       int64_t bytes)
{
	struct arrival *arrival = context;
	const struct entry *entry = arrival->entry;
	struct request_class alike = *arrival->alike;

	bytes = entry->op == OP_FSYNC ? 0 : bytes;
	arrival->placed += bytes;

	struct target_sum sum = {share_of(arrival, bytes),
				 target,
				 {hash_bytes(0, entry->path, entry->path_length) | 1, false},
				 {arrival->caller, false},
				 layout->count > 1};
	int r = merge_sum(arrival->targets, &sum);

	if (r == 0 && alike.count && !entry->injected && arrival->width <= WIDEST_COMPARED)
		r = merge_load(arrival->targets,
			       &(struct target_load){{arrival->host, target, arrival->width > 1},
						     {&alike, 1, 0}});
	if (r == 0 && layout->count == 1 && bytes)
		r = merge_narrow(arrival->targets, entry->path,
				 &(struct narrow_file){sum.totals,
						       entry->mount,
						       target,
						       MAX(entry->offset, layout->start),
						       MAX(entry->offset, layout->start) + bytes,
						       1,
						       {arrival->caller}});
	arrival->error = arrival->error ?: r;
}

int targets_add(struct targets *targets, const struct entry *entry, const struct tally *one,
		const struct request_class *alike)
{
	if (!targets->layouts)
		return 0;

	bool transfers = (entry->op == OP_READ || entry->op == OP_WRITE) && entry->ret > 0 &&
			 entry->offset >= 0 && entry->type == RECORD_OP;
	struct arrival arrival = {targets, entry, one, .alike = alike};
	struct reach reach = {entry->mount, entry->path, entry->ts_us,
			      transfers ? entry->offset : ENTRY_ABSENT, entry->ret};

	if (transfers || (entry->op == OP_FSYNC && entry->type == RECORD_OP)) {
		arrival.host = hash_bytes(0, entry->host, strlen(entry->host));
		arrival.caller = hash_mix(arrival.host, (uint64_t)entry->pid) | 1;
		arrival.width = layouts_visit(targets->layouts, &reach, NULL, NULL);
		layouts_visit(targets->layouts, &reach, add_stripe, &arrival);
	}
	targets->unplaced_bytes += entry_bytes(entry) - (uint64_t)arrival.placed;
	return arrival.error;
}

int targets_merge(struct targets *into, const struct targets *from)
{
	int r = 0;

	into->unplaced_bytes += from->unplaced_bytes;
	for (size_t i = 0; r == 0 && i < from->sums.count; i++)
		r = merge_sum(into, intern_at(&from->sums, i));
	for (size_t i = 0; r == 0 && i < from->loads.count; i++)
		r = merge_load(into, intern_at(&from->loads, i));
	for (size_t i = 0; r == 0 && i < from->narrow_files.count; i++) {
		const struct narrow_file *file = intern_at(&from->narrow_files, i);

		r = merge_narrow(into, intern_key(&from->narrow_files, file, NULL), file);
	}
	return r;
}

static json_t *describe(const void *context, const void *item)
{
	const struct target_sum *sum = item;

	return tally_put(layouts_name(context, sum->number), &sum->totals);
}

static json_t *list_narrow_files(const struct targets *targets, struct sites *sites)
{
	json_t *list = json_array();

	for (size_t i = 0; i < targets->narrow_files.count; i++) {
		const struct narrow_file *file = intern_at(&targets->narrow_files, i);

		if (file->caller_count < 2 || file->end - file->start < LARGE_FILE ||
		    tally_op_bytes(&file->totals) < LARGE_FILE)
			continue;

		json_t *item = json_pack("{s:i,s:o}", "callers", file->caller_count, "target",
					 layouts_name(targets->layouts, file->target));
		member_set_name(item, "path", intern_key(&targets->narrow_files, file, NULL));
		json_decref(site_locate(sites_find(sites, file->mount), item));
		json_array_append_new(list, tally_put(item, &file->totals));
	}
	return sort_keep_first(sort_by_member(list, "dur_ns", DESCENDING), LISTED_FILES);
}

int targets_report(const struct targets *targets, struct sites *sites, enum sort_measure measure,
		   json_t *report)
{
	if (targets->layouts) {
		json_object_set_new(report, "unplaced_bytes", amount_json(targets->unplaced_bytes));
		json_object_set_new(report, "single_stripe_files",
				    list_narrow_files(targets, sites));
	}
	return tallies_report(&targets->sums, measure, SIZE_MAX, describe, targets->layouts, report,
			      "targets", NULL);
}
