#include "analysis/check/check.h"

#include <inttypes.h>
#include <stdarg.h>

#include "analysis/check/check_coverage.h"
#include "analysis/check/check_functions.h"
#include "analysis/reader/flows.h"
#include "analysis/reader/partial.h"
#include "analysis/reader/runs.h"
#include "analysis/sums/blocked.h"
#include "analysis/sums/unseen.h"
#include "base/intern.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

#define LISTED_PER_KIND 20

struct record_counts {
	uint64_t ops;
	uint64_t summed;
	uint64_t lost;
	uint64_t timeouts;
};

/* One trace of the set. */
struct piece {
	char *name; /* printable */
	uint64_t mount;
	json_t *header;
	json_t *footer;
	struct record_counts seen;
	bool continued; /* by a rescued file in the set, whose footer counts both */
	bool joined;    /* the rescued file of such a pair */
};

/* A request with a timeout or a late record. These may lie in different pieces of a mount. */
struct hang {
	uint64_t mount;
	json_t *timeout;
	bool op_recorded; /* it passes the filters of the recording */
	bool late;
};

struct check {
	struct intern flows;
	struct intern pieces;
	struct intern hangs;
	struct coverage coverage;
	struct functions functions;
	struct blocked_waits blocked;
	struct unseen_sum unseen;
	uint64_t requests;
	json_t *findings;
	json_t *counts; /* of findings, by kind */
};

PRINTF_LIKE(3, 4) static void find(struct check *check, const char *kind, const char *format, ...)
{
	int64_t count = member_integer(check->counts, kind) + 1;
	char text[2048];
	va_list arguments;

	json_object_set_new(check->counts, kind, json_integer(count));
	if (count > LISTED_PER_KIND)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	json_array_append_new(check->findings,
			      json_pack("{s:s,s:o}", "kind", kind, "text", printable_json(text)));
}

static int add_op(struct check *check, struct piece *piece, const struct entry *entry)
{
	int is_new = flows_add(&check->flows, entry->mount, entry->flow);

	if (is_new < 0)
		return is_new;
	if (!entry->flow)
		find(check, "no_flow", "%s:%" PRIu64 ": this op record has no flow", entry->file,
		     entry->line_number);
	else if (!is_new)
		find(check, "duplicate_flow",
		     "%s:%" PRIu64 ": flow %" PRIu64 " already has an op record", entry->file,
		     entry->line_number, entry->flow);
	piece->seen.ops++;
	check->requests++;
	coverage_add(&check->coverage, entry);
	return 0;
}

static int add_sum(struct check *check, struct piece *piece, const struct entry *entry)
{
	piece->seen.summed += (uint64_t)entry->count;
	check->requests += (uint64_t)entry->count;
	coverage_add(&check->coverage, entry);
	return 0;
}

static int keep(json_t **slot, const struct entry *entry)
{
	json_decref(*slot);
	*slot = json_deep_copy(entry->json);
	return *slot ? 0 : -ENOMEM;
}

static int add_hang(struct check *check, struct piece *piece, const struct entry *entry)
{
	uint64_t key[] = {entry->mount, entry->flow};
	struct hang *hang = intern_get(&check->hangs, key, sizeof(key));

	if (!hang)
		return -ENOMEM;
	hang->mount = entry->mount;
	if (entry->type == RECORD_LATE) {
		hang->late = true;
		return 0;
	}
	piece->seen.timeouts++;
	/* Nobody answers a span, or gives up on it. */
	if (entry_is_of_span(entry))
		return 0;
	hang->op_recorded = recording_expects_answer(piece->header, entry);
	return keep(&hang->timeout, entry);
}

static struct piece *piece_of(struct check *check, const struct entry *entry)
{
	struct piece *piece = intern_get(&check->pieces, &entry->trace, sizeof(entry->trace));
	char name[700];

	if (!piece || piece->name)
		return piece;
	text_printable(name, sizeof(name), entry->file);
	if (entry->type == RECORD_HEADER && entry->line_number > 1)
		text_append(name, sizeof(name), ":%" PRIu64, entry->line_number);
	piece->name = strdup(name);
	piece->mount = entry->mount;
	return piece->name ? piece : NULL;
}

static int visit(void *context, const struct entry *entry)
{
	struct check *check = context;
	struct piece *piece = piece_of(check, entry);

	if (!piece || functions_add(&check->functions, entry) < 0)
		return -ENOMEM;
	if (entry->type == ENTRY_UNSEEN)
		return unseen_sum_add(&check->unseen, entry);
	switch (entry->type) {
	case RECORD_OP:
		return add_op(check, piece, entry);
	case RECORD_SUM:
		return entry_is_span_sum(entry) ? 0 : add_sum(check, piece, entry);
	case RECORD_TIMEOUT:
	case RECORD_LATE:
		return add_hang(check, piece, entry);
	case RECORD_BLOCKED:
		return blocked_waits_add(&check->blocked, entry);
	case RECORD_HEADER:
		return keep(&piece->header, entry);
	case RECORD_FOOTER:
		return keep(&piece->footer, entry);
	case RECORD_DROPPED:
		piece->seen.lost += (uint64_t)member_integer(entry->json, "count");
		return 0;
	default:
		return 0;
	}
}

static bool is_rescued(const struct piece *piece)
{
	return *member_text(piece->header, "continues");
}

static int by_mount_and_start(const void *left, const void *right)
{
	const struct piece *a = *(struct piece *const *)left, *b = *(struct piece *const *)right;

	return COMPARE(a->mount, b->mount) ?: COMPARE(member_integer(a->header, "ts_us"), member_integer(b->header, "ts_us")) ?: COMPARE(is_rescued(a), is_rescued(b)) ?: COMPARE(intern_number(a), intern_number(b));
}

static void join(struct piece *first, struct piece *rest)
{
	first->continued = rest->joined = true;
	rest->seen.ops += first->seen.ops;
	rest->seen.summed += first->seen.summed;
	rest->seen.lost += first->seen.lost;
	rest->seen.timeouts += first->seen.timeouts;
}

/* Files get renamed, so a first half is the mount's latest earlier trace that has no footer. */
static int join_rescued(struct check *check)
{
	size_t count = check->pieces.count, waiting = 0;
	AUTO_FREE struct piece **pieces = calloc(count + 1, sizeof(void *));

	if (!pieces)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		pieces[i] = intern_at(&check->pieces, i);
	qsort(pieces, count, sizeof(void *), by_mount_and_start);

	/* The front of the list is a stack of first halves. */
	for (size_t i = 0; i < count; i++) {
		if (is_rescued(pieces[i]) && waiting &&
		    pieces[waiting - 1]->mount == pieces[i]->mount)
			join(pieces[--waiting], pieces[i]);
		else if (!is_rescued(pieces[i]) && !pieces[i]->footer)
			pieces[waiting++] = pieces[i];
	}
	return 0;
}

static uint64_t footer_count(const struct piece *piece, const char *key)
{
	return (uint64_t)member_integer(piece->footer, key);
}

static uint64_t footer_lost(const struct piece *piece)
{
	return footer_count(piece, "dropped") + footer_count(piece, "dropped_other");
}

static void compare(struct check *check, const struct piece *piece, const char *what,
		    uint64_t stated, uint64_t seen)
{
	if (stated != seen)
		find(check, "count", "%s: the footer counts %" PRIu64 " %s, but there are %" PRIu64,
		     piece->name, stated, what, seen);
}

static void judge_footer(struct check *check, const struct piece *piece)
{
	if (is_rescued(piece) && !piece->joined && footer_count(piece, "ops") > piece->seen.ops) {
		find(check, "partial", "%s is the rest of %s: check the two together", piece->name,
		     member_text(piece->header, "continues"));
		return;
	}
	compare(check, piece, "op records", footer_count(piece, "ops"), piece->seen.ops);
	compare(check, piece, "summed requests", footer_count(piece, "summed"), piece->seen.summed);
	compare(check, piece, "dropped records", footer_lost(piece), piece->seen.lost);
	compare(check, piece, "requests (its ops and dropped)", footer_count(piece, "requests"),
		footer_count(piece, "ops") + footer_count(piece, "dropped"));
	if (footer_count(piece, "dropped_other") == 0)
		compare(check, piece, "timeouts", footer_count(piece, "timeouts"),
			piece->seen.timeouts);
}

static void judge_piece(struct check *check, const struct piece *piece)
{
	uint64_t lost = MAX(piece->seen.lost, footer_lost(piece));

	if (!piece->header)
		find(check, "no_header", "%s has no header: its start is missing", piece->name);
	if (piece->continued)
		return;
	if (lost > 0)
		find(check, "dropped", "%s: %" PRIu64 " records were dropped; raise --buffer-size",
		     piece->name, lost);
	if (piece->footer)
		judge_footer(check, piece);
	else
		find(check, "no_footer",
		     "%s has no footer: it is cut short, or still being written", piece->name);
}

static void judge_hang(struct check *check, const struct hang *hang)
{
	const json_t *timeout = hang->timeout;
	uint64_t flow = (uint64_t)member_integer(timeout, "flow");
	char request[1024];

	if (!timeout)
		return;
	snprintf(request, sizeof(request), "flow %" PRIu64 " on %s (%s %s)", flow,
		 member_text(timeout, "host"), member_text(timeout, "op"),
		 member_text(timeout, "path"));
	if (hang->op_recorded && !flows_have(&check->flows, hang->mount, flow))
		find(check, "unanswered", "%s timed out, and has no answer", request);
	else if (!hang->late && strcmp(member_text(timeout, "action"), "warn") != 0 &&
		 strcmp(member_text(timeout, "via"), via_name(VIA_SHORTCUT)) != 0)
		find(check, "no_late",
		     "%s was failed at its deadline, and has no late result: its effect is unknown",
		     request);
}

/* What --keep removed was meant to go. */
static void judge_recording(struct check *check, const struct recording *recording)
{
	const char *first = recording->traces[0]->file;

	if (recording->first_pieces && !json_object_get(recording->about, "settings_keep"))
		find(check, "missing_piece", "the pieces before %s are missing", first);
	if (recording->middle_pieces)
		find(check, "missing_piece", "there is a gap of %s among those after %s",
		     words_count(recording->middle_pieces, "piece").text, first);
	if (recording->lacks_last_pieces)
		find(check, "missing_piece", "the pieces after %s are missing",
		     recording->traces[recording->count - 1]->file);
}

static void judge(struct check *check, const json_t *warnings, const struct recordings *recordings)
{
	for (size_t i = 0; i < json_array_size(warnings); i++) {
		const json_t *warning = json_array_get(warnings, i);
		const char *kind = member_text(warning, "kind");

		if (strcmp(kind, "damaged") == 0 || strcmp(kind, "torn") == 0)
			find(check, kind, "%s", member_text(warning, "text"));
	}
	if (check->pieces.count == 0)
		find(check, "no_header", "there is no header, nor any other record");
	for (size_t i = 0; i < check->pieces.count; i++)
		judge_piece(check, intern_at(&check->pieces, i));
	for (size_t i = 0; i < recordings->count; i++)
		judge_recording(check, &recordings->list[i]);
	for (size_t i = 0; i < check->hangs.count; i++)
		judge_hang(check, intern_at(&check->hangs, i));
}

/* The reader's warnings about the set as a run. They are guesses, and so no findings. */
static json_t *list_doubts(const json_t *warnings)
{
	json_t *doubts = json_array();

	for (size_t i = 0; i < json_array_size(warnings); i++) {
		json_t *warning = json_array_get(warnings, i);
		const char *kind = member_text(warning, "kind");

		if (strcmp(kind, "missing_ranks") == 0 || strcmp(kind, "mixed_jobs") == 0 ||
		    strcmp(kind, "clock") == 0)
			json_array_append(doubts, warning);
	}
	return doubts;
}

static void check_free(struct check *check)
{
	for (size_t i = 0; i < check->pieces.count; i++) {
		struct piece *piece = intern_at(&check->pieces, i);

		free(piece->name);
		json_decref(piece->header);
		json_decref(piece->footer);
	}
	for (size_t i = 0; i < check->hangs.count; i++)
		json_decref(((struct hang *)intern_at(&check->hangs, i))->timeout);
	intern_free(&check->flows);
	intern_free(&check->pieces);
	intern_free(&check->hangs);
	blocked_waits_free(&check->blocked);
	unseen_sum_free(&check->unseen);
	functions_free(&check->functions);
	json_decref(check->findings);
	json_decref(check->counts);
}

int check_build(struct traces *traces, json_t **verdict, struct error *error)
{
	CLEANUP(check_free)
	struct check check = {
		.flows = FLOWS_EMPTY,
		.pieces = INTERN_OF(struct piece),
		.hangs = INTERN_OF(struct hang),
		.findings = json_array(),
		.counts = json_object(),
	};

	blocked_waits_init(&check.blocked);
	functions_init(&check.functions);
	int r = traces_read(traces, NULL, visit, &check, error);
	if (r < 0)
		return r == -ENOMEM ? error_set(error, r, "out of memory") : r;

	const struct runs_found *runs = traces_runs(traces);
	if (!runs || join_rescued(&check) < 0)
		return error_set(error, -ENOMEM, "out of memory");

	judge(&check, traces_warnings(traces), &runs->recordings);
	*verdict = json_pack(
		"{s:b,s:I,s:I,s:O,s:O,s:o,s:o,s:o}", "ok", json_object_size(check.counts) == 0,
		"traces", (json_int_t)check.pieces.count, "requests", (json_int_t)check.requests,
		"findings", check.findings, "finding_counts", check.counts, "coverage",
		coverage_json(&check.coverage), "ior_posix", coverage_ior_json(&check.coverage),
		"warnings", list_doubts(traces_warnings(traces)));
	blocked_waits_report(&check.blocked, *verdict);
	unseen_sum_report(&check.unseen, *verdict);
	if (!*verdict || functions_report(&check.functions, *verdict) < 0 ||
	    traces_tell_part(traces, NULL, *verdict) < 0)
		return error_set(error, -ENOMEM, "out of memory");
	return 0;
}

static const char *plural(int64_t count)
{
	return count == 1 ? "" : "s";
}

void check_print(FILE *out, const json_t *verdict)
{
	int64_t traces = member_integer(verdict, "traces");
	int64_t requests = member_integer(verdict, "requests");
	const json_t *findings = json_object_get(verdict, "findings");
	const char *kind;
	json_t *count;

	fprintf(out, "%s: %" PRId64 " request%s in %" PRId64 " trace%s\n",
		!member_is_true(verdict, "ok")        ? "Problems found"
		: partial_lacks(verdict, PARTIAL_ANY) ? "Consistent, but not whole"
						      : "Whole and consistent",
		requests, plural(requests), traces, plural(traces));
	partial_print(out, verdict);
	for (size_t i = 0; i < json_array_size(findings); i++)
		words_wrap(out, "  - ", "%s", member_text(json_array_get(findings, i), "text"));
	json_object_foreach(json_object_get(verdict, "finding_counts"), kind, count)
		if (json_integer_value(count) > LISTED_PER_KIND)
			fprintf(out, "  - and %lld more of the kind %s\n",
				json_integer_value(count) - LISTED_PER_KIND, kind);
	if (member_integer(verdict, "blocked_count"))
		words_wrap(out, "",
			   "%s waited in the kernel, which no request shows: see the report.",
			   words_count(member_integer(verdict, "blocked_count"), "thread").text);
	coverage_print(out, verdict);
	functions_print(out, verdict);
}
