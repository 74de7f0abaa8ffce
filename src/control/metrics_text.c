#include "control/metrics_text.h"

#include <string.h>

#include "base/json.h"

enum kind {
	COUNTER,
	GAUGE,
	HISTOGRAM
};

/* node_exporter refuses files whose help for one name differs, so never reword one. */
static const struct family {
	const char *name;
	const char *key;
	enum kind kind;
	bool by_op;
	const char *help;
} families[] = {
	{"requests", "requests", COUNTER, true, "Requests that have ended."},
	{"request_errors", "errors", COUNTER, true, "Requests that have ended with an error."},
	{"transferred_bytes", "bytes", COUNTER, true, "Bytes read or written."},
	{"request_duration_seconds", "buckets", HISTOGRAM, true, "How long requests took."},
	{"requests_in_flight", "in_flight", GAUGE, false, "Requests that wait for the store."},
	{"blocked_threads", "blocked", GAUGE, false,
	 "Threads that wait in the kernel with no request in flight."},
	{"oldest_request_age_seconds", "oldest", GAUGE, false,
	 "The longest wait of a request in flight or a blocked thread."},
	{"timeouts", "timeouts", COUNTER, false, "Missed deadlines."},
	{"last_timeout_timestamp_seconds", "last_timeout", GAUGE, false,
	 "When a deadline was last missed, or 0."},
	{"running", "running", GAUGE, false, "1 until the run has ended."},
	{"update_timestamp_seconds", "updated", GAUGE, false, "When these figures were taken."},
};

/* What all samples of one run or operation in a family have in common. */
struct series {
	FILE *out;
	const struct family *family;
	const json_t *labels;
	const char *op; /* or null */
};

static void print_label(FILE *out, const char *before, const char *name, const char *value)
{
	fprintf(out, "%s%s=\"", before, name);
	for (const char *c = value; *c; c++) {
		if (strchr("\\\"\n", *c))
			fputc('\\', out);
		fputc(*c == '\n' ? 'n' : *c, out);
	}
	fputc('"', out);
}

static void print_sample(const struct series *series, const char *suffix, const char *bound,
			 const json_t *value)
{
	FILE *out = series->out;

	fprintf(out, "flowfs_%s%s", series->family->name, suffix);
	print_label(out, "{", "directory", member_text(series->labels, "directory"));
	print_label(out, ",", "job_id", member_text(series->labels, "job_id"));
	print_label(out, ",", "run", member_text(series->labels, "run"));
	if (series->op)
		print_label(out, ",", "op", series->op);
	if (bound)
		print_label(out, ",", "le", bound);
	if (json_is_integer(value))
		fprintf(out, "} %lld\n", (long long)json_integer_value(value));
	else
		fprintf(out, "} %.15g\n", json_number_value(value));
}

static void print_histogram(const struct series *series, const json_t *op)
{
	const json_t *bucket;
	char bound[32];
	size_t i;

	json_array_foreach(json_object_get(op, "buckets"), i, bucket) {
		double seconds = member_number(bucket, "seconds");

		snprintf(bound, sizeof(bound), seconds < 1 ? "%g" : "%.1f", seconds);
		print_sample(series, "_bucket", bound, json_object_get(bucket, "requests"));
	}
	print_sample(series, "_bucket", "+Inf", json_object_get(op, "requests"));
	print_sample(series, "_count", NULL, json_object_get(op, "requests"));
	print_sample(series, "_sum", NULL, json_object_get(op, "seconds"));
}

static void print_series(const struct series *series, const json_t *holder)
{
	const json_t *value = json_object_get(holder, series->family->key);

	if (series->family->kind == HISTOGRAM)
		print_histogram(series, holder);
	else if (value)
		print_sample(series, series->family->kind == COUNTER ? "_total" : "", NULL, value);
}

static void print_run(FILE *out, const struct family *family, const json_t *run)
{
	struct series series = {out, family, json_object_get(run, "labels"), NULL};
	const json_t *op;
	size_t i;

	if (!family->by_op) {
		print_series(&series, run);
		return;
	}
	json_array_foreach(json_object_get(run, "ops"), i, op) {
		series.op = member_text(op, "op");
		print_series(&series, op);
	}
}

void metrics_print(FILE *out, const json_t *runs, enum metrics_format format)
{
	static const char *const kinds[] = {"counter", "gauge", "histogram"};
	const json_t *run;
	size_t i;

	for (const struct family *family = families; family < families + COUNT_OF(families);
	     family++) {
		const char *suffix =
			family->kind == COUNTER && format == METRICS_PROMETHEUS ? "_total" : "";

		fprintf(out, METRICS_OPENING "%s%s %s\n", family->name, suffix, family->help);
		fprintf(out, "# TYPE flowfs_%s%s %s\n", family->name, suffix, kinds[family->kind]);
		json_array_foreach(runs, i, run)
			print_run(out, family, run);
	}
	if (format == METRICS_OPENMETRICS)
		fputs("# EOF\n", out);
}
