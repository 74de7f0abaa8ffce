#include "analysis/sums/summary.h"

#include <string.h>

#include "analysis/sums/spreads.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/sort.h"

#define MAX_OP_NAMES 256

/* 36 years: later times and longer durations are cut to it. */
#define LONGEST_NS (INT64_C(1) << 60)

struct summary *summary_new(int64_t origin_us)
{
	struct summary *summary = calloc(1, sizeof(*summary));
	if (!summary)
		return NULL;

	summary->origin_us = origin_us;
	summary->ops = INTERN_OF(struct op_sum);
	summary->files = INTERN_OF(struct file_sum);
	summary->lookups = INTERN_OF(struct failed_lookup);
	processes_init(&summary->processes);
	summary->ranks = INTERN_OF(struct party);
	summary->hosts = INTERN_OF(struct party);
	summary->access = access_new();
	summary->peers = peers_new(origin_us);
	summary->traces = json_array();
	summary->marks = json_array();
	summary->slowest = json_array();
	summary->slow_enough_ns = -1;
	targets_init(&summary->targets);
	trouble_init(&summary->trouble);
	span_sums_init(&summary->spans);
	layers_init(&summary->layers);
	waits_init(&summary->waits);
	scheduling_init(&summary->scheduling);
	overhead_begin_trace(&summary->overhead, NULL);
	if (summary->access && summary->peers && summary->traces && summary->marks &&
	    summary->slowest)
		return summary;
	summary_free(summary);
	return NULL;
}

void summary_free(struct summary *summary)
{
	if (!summary)
		return;
	span_sums_free(&summary->spans); /* it still adds to the layers and processes */
	intern_free(&summary->ops);
	files_free(&summary->files);
	intern_free(&summary->lookups);
	processes_free(&summary->processes);
	intern_free(&summary->ranks);
	intern_free(&summary->hosts);
	access_free(summary->access);
	peers_free(summary->peers);
	targets_free(&summary->targets);
	trouble_free(&summary->trouble);
	queueing_free(&summary->queueing);
	rates_free(&summary->rates);
	rate_handles_free(&summary->handles);
	layers_free(&summary->layers);
	waits_free(&summary->waits);
	scheduling_free(&summary->scheduling);
	json_decref(summary->traces);
	json_decref(summary->marks);
	json_decref(summary->slowest);
	free(summary);
}

struct op_sum *summary_op(struct summary *summary, int op, const char *name)
{
	if (op >= 0 && summary->known_ops[op])
		return summary->known_ops[op];
	if (!name || (op < 0 && summary->ops.count >= MAX_OP_NAMES))
		name = "unknown";

	struct op_sum *sum = intern_get(&summary->ops, name, strlen(name));
	if (sum) {
		sum->op = op;
		sum->totals.latency = &sum->latency;
	}
	if (op >= 0)
		summary->known_ops[op] = sum;
	return sum;
}

struct party *summary_host(struct summary *summary, const char *name)
{
	struct party *host = intern_get(&summary->hosts, name, strlen(name));

	if (host) {
		host->rank = ENTRY_ABSENT;
		host->host = (uint32_t)intern_number(host);
	}
	return host;
}

struct party *summary_rank(struct summary *summary, const struct party *host, int32_t number)
{
	const uint32_t key[] = {number, host->host};
	struct party *rank =
		intern_get_for(&summary->ranks, &summary->rank_guesses, number, key, sizeof(key));

	if (rank) {
		rank->rank = number;
		rank->host = host->host;
	}
	return rank;
}

static int add_to_op(struct summary *summary, const struct entry *entry, const struct tally *one)
{
	struct op_sum *sum = summary_op(summary, entry->op, entry->op_name);
	if (!sum)
		return -ENOMEM;

	/* The latencies and the times of a sum are in its spread. */
	sum->totals.latency = entry->type == RECORD_OP ? &sum->latency : NULL;
	tally_merge(&sum->totals, one);
	sum->totals.latency = &sum->latency;
	if (entry->type == RECORD_OP)
		timeline_add(&sum->timeline, one->first_ns, one->max_ns, tally_op_bytes(one));
	else if (entry->lacks_spread)
		timeline_add_many(&sum->timeline,
				  (struct timeline_slot){(double)tally_op_bytes(one), one->dur_ns,
							 one->requests, one->first_ns,
							 one->last_ns});
	return rates_add(&summary->rates, &summary->handles, entry, one, summary->has_sums);
}

static int add_to_callers(struct summary *summary, const struct entry *entry,
			  const struct tally *one)
{
	struct party *host = summary_host(summary, entry->host);
	if (!host)
		return -ENOMEM;
	tally_merge(&host->totals, one);
	if (entry->rank >= 0) {
		struct party *rank = summary_rank(summary, host, entry->rank);

		if (!rank)
			return -ENOMEM;
		tally_merge(&rank->totals, one);
	}
	if (!entry->pid && !member_is_true(entry->json, "folded"))
		return 0;
	return processes_add_request(&summary->processes, entry, one->first_ns, one);
}

static int add_writer(struct summary *summary, struct file_sum *file, const struct entry *entry,
		      int64_t start_ns)
{
	if (!file->writer)
		file->writer = entry->tid;
	file->shared |= file->writer != entry->tid;
	if (!file->shared)
		return 0;
	return queueing_add(&summary->queueing, entry, intern_key(&summary->files, file, NULL),
			    start_ns, &summary->overhead.mount);
}

static int add_to_files(struct summary *summary, const struct entry *entry, int64_t start_ns,
			const struct tally *one)
{
	if (entry_moves(entry) == MOVES_NOTHING &&
	    lookups_add(&summary->lookups, entry, one->dur_ns, summary->files.count) < 0)
		return -ENOMEM;

	/* A name that was looked for in vain is not a file. */
	if ((!entry->path && !entry->new_path) || entry->ret == -ENOENT || entry_misses_name(entry))
		return 0;

	struct file_sum *file = files_add(&summary->files, &summary->file_guesses, entry, one);
	if (!file)
		return -ENOMEM;
	if (entry->type == RECORD_OP && entry->op == OP_WRITE && entry->path && entry->ret > 0 &&
	    !entry->writeback && entry->via != VIA_SHORTCUT)
		return add_writer(summary, file, entry, start_ns);
	return 0;
}

static void consider_slowest(struct summary *summary, const struct entry *entry)
{
	if (entry->dur_ns <= summary->slow_enough_ns)
		return;

	json_array_append_new(summary->slowest, entry_to_json(entry));
	if (json_array_size(summary->slowest) <= SLOWEST)
		return;
	sort_keep_first(sort_by_member(summary->slowest, "dur_ns", DESCENDING), SLOWEST);
	summary->slow_enough_ns =
		member_integer(json_array_get(summary->slowest, SLOWEST - 1), "dur_ns");
}

static int64_t start_of(const struct summary *summary, const struct entry *entry)
{
	return MIN(MAX(entry->ts_us - summary->origin_us, 0), LONGEST_NS >> 10) * NS_PER_US;
}

static int64_t duration_of(const struct entry *entry)
{
	return MIN(MAX(entry->dur_ns, 0), LONGEST_NS);
}

struct tally summary_tally(const struct summary *summary, const struct entry *entry)
{
	return tally_of_request(entry, start_of(summary, entry), duration_of(entry));
}

static bool bears_on_patterns(const struct summary *summary, const struct entry *entry)
{
	return (entry->op == OP_READ && !summary->cached) ||
	       (entry->op == OP_WRITE && !entry->writeback);
}

static int add_spread(struct summary *summary, const struct entry *entry)
{
	int64_t start_ns = start_of(summary, entry);
	struct timeline_slot part;

	if (bears_on_patterns(summary, entry))
		access_add_spread(summary->access, entry);
	if (!json_object_get(entry->json, "latency"))
		return rates_add_spread(&summary->rates, entry, start_ns);
	summary->summed.has_spreads = true;

	struct op_sum *sum = summary_op(summary, entry->op, entry->op_name);
	if (!sum)
		return -ENOMEM;
	spread_add_latency(entry, &sum->latency);
	for (size_t i = 0; spread_part(entry, i, start_ns, &part); i++)
		if (part.requests > 0)
			timeline_add_many(&sum->timeline, part);
	return rates_add_spread(&summary->rates, entry, start_ns);
}

static void note_sum(struct summary *summary, const struct entry *entry)
{
	struct summed *summed = &summary->summed;

	*(entry_is_span_sum(entry) ? &summed->spans : &summed->requests) += (uint64_t)entry->count;
	summed->is_folded |= member_is_true(entry->json, "folded");
	summed->is_filtered |= entry->lacks_spread;
}

static int add_request(struct summary *summary, const struct entry *entry)
{
	const struct tally one = summary_tally(summary, entry);
	int64_t start_ns = one.first_ns;

	summary->end_ns = MAX(summary->end_ns, one.last_ns);
	summary->injected += entry->injected ? one.requests : 0;
	if (entry->type == RECORD_SUM) {
		overhead_add_sum(&summary->overhead, entry);
	} else {
		overhead_add(&summary->overhead, entry, start_ns);
		consider_slowest(summary, entry);
		if (!summary->has_sums && bears_on_patterns(summary, entry))
			access_add(summary->access, entry);
	}

	int r = add_to_op(summary, entry, &one);
	if (r == 0)
		r = add_to_callers(summary, entry, &one);
	if (r == 0)
		r = targets_add(&summary->targets, entry, &one, &summary->peers->latest);
	return r < 0 ? r : add_to_files(summary, entry, start_ns, &one);
}

static int add_sign_of_life(struct summary *summary, const struct entry *entry)
{
	if (entry->type == RECORD_PROCESS)
		return processes_announce(&summary->processes, entry, start_of(summary, entry));

	int64_t length_ns = MIN(MAX(entry_length_ns(entry), 0), LONGEST_NS);
	summary->end_ns = MAX(summary->end_ns, start_of(summary, entry) + length_ns);
	return processes_add_interval(&summary->processes, entry, start_of(summary, entry),
				      length_ns);
}

static int add_to_spans(struct summary *summary, const struct entry *entry)
{
	struct span_call call = {.layer = entry_layer(entry)};

	if (!layer_is_io(call.layer))
		return span_sums_add(&summary->spans, entry, NULL);
	if (entry->type == RECORD_SPAN || entry->type == RECORD_SUM) {
		const struct tally one =
			tally_of_call(entry, start_of(summary, entry), duration_of(entry));

		call.bytes = (double)tally_op_bytes(&one);
		call.sum = layers_add(&summary->layers, entry, &one);
		call.process = processes_at(&summary->processes, entry, one.first_ns);
		if (!call.sum || !call.process)
			return -ENOMEM;
	}
	return (entry->type == RECORD_SUM ? 0 : waits_add(&summary->waits, entry))
		       ?: span_sums_add(&summary->spans, entry, &call);
}

static void add_header(struct summary *summary, const struct entry *entry)
{
	json_t *header = json_deep_copy(entry->json);
	const char *cache = member_text(header, "cache");

	summary->cached = *cache && strcmp(cache, "none") != 0 && strcmp(cache, "paths") != 0;
	summary->has_sums = member_is_true(header, "sums");
	overhead_begin_trace(&summary->overhead, header);
	member_set_name(header, "file", entry->file);
	json_array_append_new(summary->traces, header);
}

int summary_add(void *context, const struct entry *entry)
{
	struct summary *summary = context;

	/* A trace without a header must not take the settings of the one before it. */
	if (entry->trace != summary->trace) {
		summary->trace = entry->trace;
		summary->cached = summary->has_sums = false;
		overhead_begin_trace(&summary->overhead, NULL);
		summary->trouble.categories = CATEGORIES_ALL;
	}

	if (entry->type == ENTRY_SPREAD)
		return add_spread(summary, entry);
	if (entry->type == RECORD_SUM)
		note_sum(summary, entry);
	if (entry_is_mere_warning(entry))
		return waits_add(&summary->waits, entry);

	int r = trouble_add(&summary->trouble, entry) ?: add_to_spans(summary, entry);
	if (r == 0)
		r = peers_add(summary->peers, entry);
	if (r == 0 && summary->trouble.categories & CATEGORY_BIT(CATEGORY_SCHED))
		r = scheduling_add(&summary->scheduling, entry);
	if (r < 0 || entry_has_requests(entry))
		return r < 0 ? r : add_request(summary, entry);

	if (entry->type == RECORD_SUM)
		return add_sign_of_life(summary, entry);
	if (entry->pid && (entry->type == RECORD_PROCESS || entry->type == RECORD_SPAN ||
			   entry->type == RECORD_THREAD))
		return add_sign_of_life(summary, entry);
	if (entry->type == RECORD_HEADER)
		add_header(summary, entry);
	else if (entry->type == RECORD_FOOTER)
		summary->end_ns = MAX(summary->end_ns, start_of(summary, entry));
	else if (entry->type == RECORD_DROPPED)
		summary->dropped += MAX(member_integer(entry->json, "count"), 0);
	else if (entry->type == RECORD_MARK && json_array_size(summary->marks) < MAX_MARKS)
		json_array_append_new(summary->marks, json_deep_copy(entry->json));
	return 0;
}

struct tally summary_everybody(const struct summary *summary)
{
	struct tally all = {0};

	for (size_t i = 0; i < summary->hosts.count; i++)
		tally_merge(&all, intern_at(&summary->hosts, i));
	return all;
}

const char *summary_host_name(const struct summary *summary, const struct party *party)
{
	return intern_key(&summary->hosts, intern_at(&summary->hosts, party->host), NULL);
}

size_t summary_steps(const struct summary *summary, size_t most, int64_t *start_ns,
		     int64_t *step_ns)
{
	int64_t first_ns = INT64_MAX, last_ns = 0;

	*start_ns = 0;
	*step_ns = timeline_step_ns(&(struct timeline){0});
	for (size_t i = 0; i < summary->ops.count; i++) {
		const struct op_sum *sum = intern_at(&summary->ops, i);

		first_ns = MIN(first_ns, sum->timeline.first_ns);
		last_ns = MAX(last_ns, sum->timeline.last_ns);
		*step_ns = MAX(*step_ns, timeline_step_ns(&sum->timeline));
	}
	if (last_ns == 0)
		return 0;
	while ((last_ns - 1) / *step_ns - first_ns / *step_ns >= (int64_t)most)
		*step_ns *= 2;
	*start_ns = first_ns / *step_ns * *step_ns;
	return howmany(last_ns - *start_ns, *step_ns);
}
