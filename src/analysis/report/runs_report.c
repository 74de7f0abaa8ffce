/* What ran, how it ended and what it moved: the report's "runs". */
#include <signal.h>

#include "analysis/reader/runs.h"
#include "analysis/report/parts.h"
#include "base/exit.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=./,:@%"

static json_t *list_words(const json_t *command)
{
	json_t *words = json_array();

	for (size_t i = 0; i < json_array_size(command); i++)
		if (json_is_string(json_array_get(command, i)))
			json_array_append(words, json_array_get(command, i));
	return words;
}

/* As it would be typed. */
static json_t *quote(const json_t *words)
{
	AUTO_FREE char *text = NULL;
	size_t length;
	FILE *out = open_memstream(&text, &length);

	if (!out)
		return NULL;
	for (size_t i = 0; i < json_array_size(words); i++) {
		const char *word = json_string_value(json_array_get(words, i));
		const char *mark = *word && !word[strspn(word, PLAIN)] ? "" : "'";

		fprintf(out, "%s%s", i ? " " : "", mark);
		for (; *word; word++)
			fprintf(out, *word == '\'' ? "%c\\''" : "%c", *word);
		fputs(mark, out);
	}
	return fclose(out) == 0 ? printable_json(text) : NULL;
}

static const char *signal_name(int number)
{
#define NAMED(name) [name] = #name
	static const char *const names[] = {
		NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),  NAMED(SIGTRAP),
		NAMED(SIGABRT), NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL), NAMED(SIGUSR1),
		NAMED(SIGSEGV), NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM),
		NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGSYS)};

	return number > 0 && number < (int)COUNT_OF(names) ? names[number] : NULL;
}

static struct words say_ending(int status, bool lacks_status)
{
	const char *killer = signal_name(status - EXIT_BY_SIGNAL);
	struct words out = {""};

	if (killer)
		text_append(out.text, sizeof(out.text), "was killed by %s (status %d)", killer,
			    status);
	else if (status >= 0)
		text_append(out.text, sizeof(out.text), "ended with status %d%s", status,
			    status == EXIT_TIMED_OUT ? ", as after a timeout" : "");
	else
		text_append(out.text, sizeof(out.text), "%s",
			    lacks_status ? "was not seen to end" : "has no status in the trace");
	return out;
}

/* The first failure is the run's. It has succeeded only if it has on every host. */
static void put_ending(json_t *object, const struct run *run, bool has_command)
{
	const struct recording *failed = NULL;
	bool lacks_status = false;
	int status = 0;

	for (const struct recording *one = run->recordings; one; one = one->next_of_run) {
		if (one->status > 0 && (!failed || one->end_us < failed->end_us))
			failed = one;
		status = MIN(status, one->status);
		lacks_status |= one->lacks_status;
	}
	status = failed ? failed->status : status;
	json_object_update_new(
		object,
		json_pack("{s:o,s:b,s:s}", "status",
			  status < 0 ? json_null() : json_integer(status), "failed",
			  failed || lacks_status, "ending",
			  has_command || failed ? say_ending(status, lacks_status).text : ""));
}

/* Like a bandwidth, the rate is over the time in which any of them ran. */
static int put_metadata(json_t *object, const struct summary *summary)
{
	CLEANUP(spells_free) struct spells own = {0};
	uint64_t requests = 0;

	for (int op = 0; op < OP_COUNT; op++) {
		if (!summary->known_ops[op] || op_reads(op) || op == OP_WRITE || op_syncs(op) ||
		    op_table[op].category == CATEGORY_LOCK)
			continue;
		requests += summary->known_ops[op]->totals.requests;
		if (spells_merge(&own, rates_of_op(&summary->rates, op)) < 0)
			return -ENOMEM;
	}
	spells_settle(&own);
	return json_object_update_new(
		object, json_pack("{s:o,s:o}", "meta_requests", amount_json(requests), "meta_per_s",
				  per_second_json((double)requests,
						  (double)spells_between(&own, 0, INT64_MAX))));
}

static json_t *run_to_json(const struct run *run, const struct summary *summary)
{
	const json_t *about = run->recordings->about;
	json_t *command = list_words(json_object_get(about, "command"));
	struct tally totals = summary_everybody(summary);
	int64_t last_us = totals.requests ? summary->origin_us + (totals.last_ns / NS_PER_US) : 0;
	json_t *object = json_pack(
		"{s:o,s:o,s:s,s:o,s:o,s:I,s:I,s:I,s:I}", "command", command, "command_text",
		quote(command), "label", member_text(about, "label"), "job",
		printable_json(run->job), "step", printable_json(run->step), "hosts",
		(json_int_t)run->hosts, "ranks", (json_int_t)summary->ranks.count, "start_us",
		(json_int_t)run->start_us, "end_us", (json_int_t)MAX(run->end_us, last_us));

	if (!object || put_metadata(object, summary) < 0) {
		json_decref(object);
		return NULL;
	}
	put_ending(object, run, json_array_size(command) > 0);
	rates_put(object, &summary->rates);
	return tally_put(object, &totals);
}

static int add_one_of_several(json_t *list, struct traces *set, size_t number,
			      const struct filter *filter, struct error *error)
{
	CLEANUP(traces_closep) struct traces *traces = NULL;

	int r = traces_open_runs(&traces, set, &number, 1, traces_origin_us(set), error);
	if (r < 0)
		return r;

	struct summary *summary = summary_new(traces_origin_us(set));
	if (!summary)
		return -ENOMEM;
	r = traces_read_shared(traces, filter, summary_add, summary, &summary_sharing, error)
		    ?: rates_finish(&summary->rates);
	if (r == 0 &&
	    json_array_append_new(list, run_to_json(&traces_runs(set)->list[number], summary)) < 0)
		r = -ENOMEM;
	summary_free(summary);
	return r;
}

int runs_report(struct traces *traces, const struct filter *filter, const struct summary *summary,
		json_t *report, struct error *error)
{
	const struct runs_found *runs = traces_runs(traces);
	json_t *list = json_array();
	int r = 0;

	if (json_object_set_new(report, "runs", list) < 0 || !runs)
		return -ENOMEM;
	if (runs->count == 1)
		return json_array_append_new(list, run_to_json(runs->list, summary)) < 0 ? -ENOMEM
											 : 0;
	for (size_t i = 0; r == 0 && i < runs->count; i++)
		r = add_one_of_several(list, traces, i, filter, error);
	return r;
}
