#include "analysis/reader/pass.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "analysis/reader/decode.h"
#include "analysis/reader/fields.h"
#include "analysis/reader/lines.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/pages.h"
#include "base/units.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define HEADER_START "{\"type\":\"header\""
#define STRANGE_LINES_MAX 1000 /* before the first record, in a file that is a trace */
#define LINES_PER_ADVANCE 4096
#define LINES_WORTH_HELP 16384 /* for fewer, a second thread costs more than it saves */

/* A trace within the file. */
struct section {
	uint32_t number;
	json_t *header;
	const char *host;
	uint64_t mount;
	uint64_t first_line; /* 0 while it has no record */
	uint64_t ops;
	bool is_finished; /* it has a footer, here or in a rescued file */
};

struct pass {
	const struct source *source;
	const struct pass_plan *plan;
	struct error *error;
	struct warnings warnings;
	struct section section;
	bool is_trace;
	bool is_torn;
	bool has_spare_cpu; /* even if no thread could be started on it */
	unsigned strange_lines;
	char first_objection[256]; /* to a line before any record */
	off_t advanced_to;
	off_t line_offset; /* below 0 unless a reading could begin with this record */
	struct decoder decoder;
	struct scanner scanner;
	struct lines lines;
};

uint64_t header_identity(const struct entry *header)
{
	return hash_mix(header->mount, header->ts_us);
}

static bool starts_with(const struct line *line, const char *start)
{
	return line->length >= strlen(start) && memcmp(line->text, start, strlen(start)) == 0;
}

static void drop_front(struct line *line, size_t length)
{
	line->text += length;
	line->length -= length;
}

static int refuse_as_no_trace(struct pass *pass)
{
	char objection[4 * sizeof(pass->first_objection)];

	return error_set(pass->error, -EMEDIUMTYPE,
			 "%s is not a flowfs trace, which has a JSON record on each line (%s)",
			 pass->source->name,
			 text_printable(objection, sizeof(objection), pass->first_objection));
}

/* What jq and its like make of a trace unless told otherwise. LINE is the first with any text. */
static int refuse_other_layout(struct pass *pass, struct line line)
{
	if (starts_with(&line, BYTE_ORDER_MARK))
		drop_front(&line, strlen(BYTE_ORDER_MARK));
	line.length = text_trim(&line.text, line.length);
	if (text_equals(line.text, line.length, "{"))
		return error_set(
			pass->error, -EMEDIUMTYPE,
			"%s is not a flowfs trace, which has a JSON record on each line: it is indented. If it was one, jq -c . FILE restores it",
			pass->source->name);
	if (!starts_with(&line, "["))
		return 0;
	drop_front(&line, 1);
	line.length = text_trim(&line.text, line.length);
	if (line.length && !starts_with(&line, "{"))
		return 0;
	return error_set(
		pass->error, -EMEDIUMTYPE,
		"%s is not a flowfs trace, which has a JSON record on each line: it is one JSON array. If it was one, jq -c '.[]' FILE restores it",
		pass->source->name);
}

static uint64_t trace_id(const struct pass *pass)
{
	return (uint64_t)pass->source->number << 32 | pass->section.number;
}

static bool is_wanted(const struct pass *pass)
{
	uint64_t id = trace_id(pass);

	return !pass->plan->only || intern_has(pass->plan->only, &id, sizeof(id));
}

static void end_section(struct pass *pass)
{
	const struct section *section = &pass->section;

	if (!is_wanted(pass))
		return;
	if (section->first_line && !section->header)
		warnings_add(&pass->warnings, WARNING_NO_HEADER,
			     "%s has no header, so it may be only a part of a trace",
			     pass->source->name);
	else if (section->header && !section->is_finished)
		warnings_add(&pass->warnings, WARNING_NO_FOOTER,
			     "%s:%" PRIu64
			     ": the trace that starts here has no footer: it is still "
			     "being written, or its end is missing",
			     pass->source->name, section->first_line);
}

static void begin_section(struct pass *pass, struct entry *header)
{
	struct section *section = &pass->section;
	const char *host = header->host ?: "";

	end_section(pass);
	json_decref(section->header);
	*section = (struct section){
		.number = section->number + (section->first_line != 0),
		.header = json_incref(pass->decoder.json),
		.host = host,
		.mount = hash_bytes(hash_mix(0, header->pid), host, strlen(host)),
	};
	header->mount = section->mount;
	if (pass->plan->starts && !pass->plan->only && section->number && pass->line_offset >= 0)
		starts_add(
			&pass->plan->starts[pass->source->number], pass->source->start,
			(struct start){pass->line_offset, section->number, pass->lines.number - 1});
	if (pass->plan->rescued && !json_object_get(header->json, "continues")) {
		uint64_t identity = header_identity(header);

		section->is_finished = intern_has(pass->plan->rescued, &identity, sizeof(identity));
	}
}

static void correct_clock(struct pass *pass, struct entry *entry)
{
	int64_t ahead_us = member_integer(pass->plan->ahead_us, entry->host);

	if (!ahead_us || !entry->ts_us)
		return;
	entry->shift_us = MIN(MAX(entry->ts_us - ahead_us, 1), FIELD_EXACT_MAX) - entry->ts_us;
	entry->ts_us += entry->shift_us;
	if (entry->json)
		shift_times(pass->decoder.json, entry->shift_us);
}

static int deliver(struct pass *pass, const struct line *line, struct entry *entry)
{
	const struct pass_plan *plan = pass->plan;
	struct section *section = &pass->section;

	pass->is_trace = true;
	if (!section->first_line)
		section->first_line = pass->lines.number;
	entry->host = entry->host ?: section->host;
	if (plan->ahead_us)
		correct_clock(pass, entry);
	entry->line = line->text;
	entry->line_length = line->length;
	entry->file = pass->source->name;
	entry->line_number = pass->lines.number;
	entry->ops_so_far = section->ops += entry_has_requests(entry) ? (uint64_t)entry->count : 0;
	entry->trace = trace_id(pass);
	/* What grep took from a directory of traces has only the host to tell the mounts apart. */
	entry->mount = section->header ? section->mount
				       : hash_bytes(hash_mix(1, entry->trace), entry->host,
						    strlen(entry->host));

	if (!plan->visit || !is_wanted(pass) ||
	    (plan->filter && !filter_passes(plan->filter, entry, plan->origin_us)))
		return 0;
	if (plan->filter)
		filter_clip(plan->filter, entry, plan->origin_us);
	return plan->visit(plan->context, entry);
}

static int count_strange_line(struct pass *pass, const char *why)
{
	if (pass->is_trace)
		return 0;
	if (pass->strange_lines++ == 0)
		snprintf(pass->first_objection, sizeof(pass->first_objection),
			 "line %" PRIu64 ": %s", pass->lines.number, why);
	return pass->strange_lines < STRANGE_LINES_MAX ? 0 : refuse_as_no_trace(pass);
}

static int skip_damaged(struct pass *pass, bool is_torn, const char *why)
{
	if (is_torn)
		warnings_add(&pass->warnings, WARNING_TORN,
			     "%s:%" PRIu64 ": the trace's last line is cut off, and was skipped",
			     pass->source->name, pass->lines.number);
	else
		warnings_add(&pass->warnings, WARNING_DAMAGED,
			     "%s:%" PRIu64 ": skipped a damaged line (%s)", pass->source->name,
			     pass->lines.number, why);
	return count_strange_line(pass, why);
}

static bool is_flowfs_header(const json_t *json)
{
	return strcmp(member_text(json, "type"), "header") == 0 &&
	       strcmp(member_text(json, "format"), "flowfs") == 0;
}

static int take_record(struct pass *pass, const struct line *line, struct entry *entry)
{
	if (entry->type == ENTRY_TYPE_COUNT)
		return count_strange_line(pass, "its type is unknown");
	if (entry->type == RECORD_HEADER) {
		if (!is_flowfs_header(entry->json)) {
			int r = skip_damaged(pass, false, "the header is of another format");

			return pass->is_trace ? r : refuse_as_no_trace(pass);
		}
	} else if (!pass->is_trace && entry->ts_us == ENTRY_ABSENT) {
		/* Other programs' records have a "type" too. */
		return skip_damaged(pass, false, "\"ts_us\" is missing");
	}

	entry->ts_us = MAX(entry->ts_us, 0);
	if (entry->type == RECORD_HEADER)
		begin_section(pass, entry);
	pass->section.is_finished |= entry->type == RECORD_FOOTER;
	return deliver(pass, line, entry);
}

/* Comes before any complaint about the header's keys, which a later version may have changed. */
static int check_version(struct pass *pass)
{
	double version = member_number(pass->decoder.json, "version");

	if (version <= TRACE_FORMAT_VERSION || !is_flowfs_header(pass->decoder.json))
		return 0;
	return error_set(pass->error, -EPROTONOSUPPORT,
			 "%s:%" PRIu64 ": the trace has format version %g, and this flowfs reads "
			 "version %d: use a newer flowfs",
			 pass->source->name, pass->lines.number, version, TRACE_FORMAT_VERSION);
}

static int take_piece(struct pass *pass, struct line line, bool is_last_of_trace)
{
	struct entry entry;
	struct error why;

	if (starts_with(&line, BYTE_ORDER_MARK))
		drop_front(&line, strlen(BYTE_ORDER_MARK));
	/* Zeros are not white space: they stand where data was lost. */
	if (!memchr(line.text, '\0', line.length))
		line.length = text_trim(&line.text, line.length);
	if (!line.length)
		return 0;

	int decoded = decode_line(&pass->decoder, line.text, line.length, &entry, &why);
	int r = check_version(pass);
	if (r < 0)
		return r;
	if (decoded == 0)
		return take_record(pass, &line, &entry);

	bool is_torn = is_last_of_trace && !pass->decoder.json;
	pass->is_torn = is_torn && !line.is_ended;
	return skip_damaged(pass, is_torn, why.text);
}

/* After cat, a header shares its line with the end of a trace that had no last newline. */
static const char *find_joined_header(const struct line *line)
{
	if (line->length < 2)
		return NULL;

	const char *header =
		memmem(line->text + 1, line->length - 1, HEADER_START, strlen(HEADER_START));
	if (!header)
		return NULL;

	/* If it is nested in another object, that object's end follows, and this fails. */
	AUTO_JSON json_t *json = json_loadb(header, line->text + line->length - header, 0, NULL);
	return is_flowfs_header(json) ? header : NULL;
}

static bool skims(const struct pass *pass)
{
	return pass->plan->depth == PASS_OUTLINE && pass->section.header;
}

static bool pass_over(struct pass *pass, const struct line *line)
{
	enum skim kind = skims(pass) ? skim_line(line->text, line->length) : SKIM_KEEP;

	pass->section.ops += kind == SKIM_OP;
	return kind != SKIM_KEEP;
}

static int take_row(struct pass *pass, const struct row *row)
{
	const struct line line = {row->text, row->length, true};

	pass->section.ops += row->ops;
	return !row->entry || pass_over(pass, &line) ? 0 : deliver(pass, &line, row->entry);
}

static int take_line(struct pass *pass, struct line line)
{
	struct entry entry;

	if (pass_over(pass, &line))
		return 0;
	if (scan_line(&pass->scanner, line.text, line.length, &entry))
		return deliver(pass, &line, &entry);

	if (!pass->is_trace && !pass->strange_lines && refuse_other_layout(pass, line) < 0)
		return -EMEDIUMTYPE;

	const char *header = find_joined_header(&line);
	pass->line_offset = header ? -1 : lines_offset(&pass->lines, &line);
	if (header) {
		int r = take_piece(pass, (struct line){line.text, header - line.text, true}, true);
		if (r < 0)
			return r;
		drop_front(&line, header - line.text);
	}
	return take_piece(pass, line, !line.is_ended);
}

static void advance(struct pass *pass)
{
	off_t position = lines_position(&pass->lines);

	if (pass->plan->advance)
		pass->plan->advance(pass->plan->advance_context, position - pass->advanced_to);
	pass->advanced_to = position;
}

static int explain_failure(struct pass *pass, int r)
{
	const char *name = pass->source->name;

	if (r != -EMSGSIZE)
		return error_set(pass->error, r, "cannot read %s: %s", name, strerror(-r));
	if (!pass->is_trace && !pass->strange_lines &&
	    refuse_other_layout(pass, (struct line){pass->lines.buffer, KIB, false}) < 0)
		return -EMEDIUMTYPE;
	return error_set(pass->error, pass->is_trace ? r : -EMEDIUMTYPE,
			 "%s:%" PRIu64 ": the line is longer than the limit of %s%s", name,
			 pass->lines.number + 1, units_size(LINE_LENGTH_MAX).text,
			 pass->is_trace ? "" : "; this is not a flowfs trace");
}

static int finish(struct pass *pass)
{
	enum input_end ending = input_ending(pass->lines.input);
	const char *name = pass->source->name;

	if (!pass->is_trace && ending != INPUT_WHOLE)
		return error_set(pass->error, -EMEDIUMTYPE,
				 "%s: the compressed data is %s before any flowfs record", name,
				 ending == INPUT_CUT ? "cut off" : "damaged");
	if (!pass->is_trace && pass->strange_lines)
		return refuse_as_no_trace(pass);
	if (!pass->is_trace)
		return error_set(pass->error, -ENODATA, "%s is empty: it holds no records", name);

	if (ending == INPUT_CORRUPT)
		warnings_add(&pass->warnings, WARNING_DAMAGED,
			     "%s:%" PRIu64 ": the compressed data is damaged: lines up to here may "
			     "be wrong, and any after it are lost",
			     name, pass->lines.number);
	else if (ending == INPUT_CUT && !pass->is_torn)
		warnings_add(&pass->warnings, WARNING_TORN,
			     "%s:%" PRIu64 ": the compressed data is cut off after this line", name,
			     pass->lines.number);
	end_section(pass);
	advance(pass);
	return 0;
}

static bool has_far_to_go(const struct pass *pass)
{
	double done = (double)(pass->advanced_to - pass->source->start);
	double left = (double)(pass->source->end - pass->advanced_to);

	return (double)(pass->lines.number - pass->source->lines_before) * left >=
	       LINES_WORTH_HELP * done;
}

/* A CPU may become spare at any time, when the other files of the set are done. */
static void seek_help(struct pass *pass)
{
	atomic_int *spare = pass->plan->spare_cpus;
	int count = spare ? *spare : 0;

	if (count <= 0 || !atomic_compare_exchange_strong(spare, &count, count - 1))
		return;
	pass->has_spare_cpu = true;
	pass->lines.ahead = ahead_start(pass->lines.input, skims(pass));
}

static int take_lines(struct pass *pass)
{
	uint64_t advance_at = pass->lines.number + LINES_PER_ADVANCE;

	for (;;) {
		const struct row *row = lines_next_row(&pass->lines);
		struct line line;

		int r = row ? 1 : lines_next(&pass->lines, &line);
		if (r <= 0)
			return r < 0 ? explain_failure(pass, r) : finish(pass);
		r = row ? take_row(pass, row) : take_line(pass, line);
		if (r < 0)
			return r;
		if (pass->plan->depth == PASS_PROBE && pass->is_trace)
			return 0;
		if (pass->lines.number < advance_at)
			continue;
		advance_at = pass->lines.number + LINES_PER_ADVANCE;
		advance(pass);
		if (!pass->has_spare_cpu && has_far_to_go(pass))
			seek_help(pass);
	}
}

/* Returns a descriptor of the very file that was first found under the name. */
static int reopen(const struct source *source, struct error *error)
{
	AUTO_CLOSE int fd = open(source->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return error_set(error, -errno, "cannot open %s: %s", source->name,
				 strerror(errno));
	if (status.st_ino != source->inode || status.st_size < source->end)
		return error_set(error, -ESTALE, "%s was replaced or shortened while it was read",
				 source->name);
	return take_fd(&fd);
}

static void pass_free(struct pass **pass)
{
	pages_free(*pass, sizeof(**pass));
}

int pass_run(const struct source *source, const struct pass_plan *plan, struct warnings *warnings,
	     struct error *error)
{
	AUTO_CLOSE int own = source->fd < 0 ? reopen(source, error) : -1;
	if (source->fd < 0 && own < 0)
		return own;

	CLEANUP(pass_free) struct pass *pass = pages_new(sizeof(*pass));
	if (pass)
		pass->lines.input = input_new(MAX(own, source->fd), source->start, source->end);
	if (!pass || !pass->lines.input)
		return error_set(error, -ENOMEM, "out of memory");
	pass->source = source;
	pass->plan = plan;
	pass->error = error;
	pass->section = (struct section){.number = source->first_section, .host = ""};
	pass->lines.number = source->lines_before;
	pass->advanced_to = source->start;

	int r = take_lines(pass);
	if (pass->lines.ahead)
		ahead_stop(pass->lines.ahead);
	if (pass->has_spare_cpu)
		++*plan->spare_cpus;
	if (warnings)
		warnings_merge(warnings, &pass->warnings);
	warnings_clear(&pass->warnings);
	json_decref(pass->section.header);
	decoder_clear(&pass->decoder);
	input_free(pass->lines.input);
	return r;
}
