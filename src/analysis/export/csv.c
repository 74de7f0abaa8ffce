/* A row for each record that tells of a request, a span, a sum, a mark or a loss. */
#include <inttypes.h>

#include "analysis/export/common.h"
#include "analysis/reader/fields.h"
#include "base/csv.h"
#include "base/json.h"

/* After "type". Users' scripts count on the order: add columns at the end. */
static const struct column {
	const char *name;
	enum {
		FROM_ENTRY,  /* the key of that name in keys.def; empty if it is absent */
		FROM_RESULT, /* the same, but 0 is a value if the record has a result */
		FROM_NUMBER, /* these two are keys of other records than op */
		FROM_TEXT,
		FROM_TIME,
		FROM_MOUNT,
		FROM_DAEMON,
		FROM_CATEGORY,
		FROM_RETURN,
		FROM_BYTES, /* these three add up to the totals of the requests */
		FROM_REQUESTS,
		FROM_ERRORS,
	} from;
} columns[] = {
	/* clang-format off */
	{"host", FROM_ENTRY}, {"mount", FROM_MOUNT}, {"daemon_pid", FROM_DAEMON},
	{"flow", FROM_ENTRY}, {"open_flow", FROM_ENTRY}, {"ts_us", FROM_TIME},
	{"dur_ns", FROM_RESULT}, {"io_ns", FROM_RESULT}, {"cpu_ns", FROM_ENTRY},
	{"age_ns", FROM_NUMBER}, {"pid", FROM_ENTRY}, {"tid", FROM_ENTRY}, {"rank", FROM_ENTRY},
	{"op", FROM_ENTRY}, {"cat", FROM_CATEGORY}, {"path", FROM_ENTRY}, {"path_hex", FROM_ENTRY},
	{"new_path", FROM_ENTRY}, {"new_path_hex", FROM_ENTRY}, {"offset", FROM_ENTRY},
	{"size", FROM_ENTRY}, {"flags", FROM_ENTRY}, {"ret", FROM_RETURN}, {"bytes", FROM_BYTES},
	{"error", FROM_ENTRY}, {"via", FROM_ENTRY}, {"blocked_by", FROM_ENTRY},
	{"writeback", FROM_ENTRY}, {"injected", FROM_ENTRY}, {"deleted", FROM_ENTRY},
	{"action", FROM_TEXT}, {"wchan", FROM_TEXT}, {"text", FROM_TEXT}, {"count", FROM_NUMBER},
	{"syscall", FROM_TEXT}, {"name", FROM_ENTRY}, {"comp", FROM_ENTRY}, {"span", FROM_ENTRY},
	{"mapped", FROM_ENTRY}, {"unfinished", FROM_ENTRY}, {"reason", FROM_TEXT},
	{"text_file", FROM_ENTRY}, {"text_dataset", FROM_ENTRY}, {"text_access", FROM_ENTRY},
	{"int_bytes", FROM_ENTRY}, {"int_collective", FROM_ENTRY}, {"requests", FROM_REQUESTS},
	{"errors", FROM_ERRORS}, {"length_ns", FROM_NUMBER}, {"max_ns", FROM_NUMBER},
	{"comm", FROM_TEXT},
	/* clang-format on */
};

struct csv {
	FILE *out;
	struct intern origins;
	const struct field *fields[COUNT_OF(columns)];
	bool exact; /* the last text is in its cell as it is */
};

bool write_csv_text(FILE *out, const char *text)
{
	char printable[4 * RECORD_PATH_MAX];

	fputc(',', out);
	return !text || csv_write_text(out, text, printable, sizeof(printable));
}

void write_csv_hex(FILE *out, const char *text)
{
	fputc(',', out);
	for (; *text; text++)
		fprintf(out, "%02x", (unsigned char)*text);
}

static void write_number(struct csv *csv, bool applies, int64_t value)
{
	if (applies)
		fprintf(csv->out, ",%" PRId64, value);
	else
		fputc(',', csv->out);
}

static int64_t number_of(const struct field *field, const struct entry *entry)
{
	const void *member = (const char *)entry + field->offset;

	return field->kind == FIELD_INT32 ? *(const int32_t *)member : *(const int64_t *)member;
}

static void write_field(struct csv *csv, const struct field *field, const struct entry *entry)
{
	const void *member = (const char *)entry + field->offset;

	if (field->kind == FIELD_TEXT)
		csv->exact = write_csv_text(csv->out, *(const char *const *)member);
	else if (field->kind == FIELD_HEX) /* if the name had to be changed in the cell before */
		write_csv_hex(csv->out, csv->exact ? "" : *(const char *const *)member);
	else if (field->kind == FIELD_VIA)
		write_csv_text(csv->out, via_name(entry->via));
	else if (field->kind == FIELD_BOOL)
		fputs(*(const bool *)member ? ",1" : ",0", csv->out);
	else
		write_number(csv, number_of(field, entry) != number_of(field, &blank_entry),
			     number_of(field, entry));
}

static bool has_result(const struct entry *entry)
{
	return entry_has_requests(entry) || entry->type == RECORD_LATE;
}

static void write_cell(struct csv *csv, size_t column, const struct entry *entry,
		       const struct origin *origin)
{
	const char *key = columns[column].name;
	bool is_sum = entry->type == RECORD_SUM;

	switch (columns[column].from) {
	case FROM_ENTRY:
		write_field(csv, csv->fields[column], entry);
		break;
	case FROM_RESULT:
		write_number(csv, has_result(entry) || number_of(csv->fields[column], entry) != 0,
			     number_of(csv->fields[column], entry));
		break;
	case FROM_RETURN:
		write_number(csv, is_sum ? entry->ret < 0 : has_result(entry) || entry->ret != 0,
			     entry->ret);
		break;
	case FROM_NUMBER:
		write_number(csv, json_object_get(entry->json, key),
			     member_integer(entry->json, key));
		break;
	case FROM_TEXT:
		write_csv_text(csv->out, member_text(entry->json, key));
		break;
	case FROM_TIME:
		write_number(csv, true, entry->ts_us);
		break;
	case FROM_MOUNT:
		write_csv_text(csv->out, origin->directory);
		break;
	case FROM_DAEMON:
		write_number(csv, origin->pid != 0, origin->pid);
		break;
	case FROM_CATEGORY:
		write_csv_text(csv->out, entry_is_of_span(entry) ? category_names[CATEGORY_APP]
					 : entry->op < 0
						 ? NULL
						 : category_names[op_table[entry->op].category]);
		break;
	case FROM_BYTES:
		write_number(csv, entry_has_requests(entry), (int64_t)entry_bytes(entry));
		break;
	case FROM_REQUESTS:
		write_number(csv, entry_has_requests(entry), entry->count);
		break;
	case FROM_ERRORS:
		write_number(csv, entry_has_requests(entry),
			     entry->ret < 0 && !entry->unfinished ? entry->count : 0);
	}
}

static int write_row(void *context, const struct entry *entry)
{
	struct csv *csv = context;
	const struct origin *origin = origins_note(&csv->origins, entry);

	if (!origin)
		return -ENOMEM;
	if (!entry_is_event(entry))
		return 0;

	fputs(entry_type_name(entry), csv->out);
	for (size_t i = 0; i < COUNT_OF(columns); i++)
		write_cell(csv, i, entry, origin);
	fputc('\n', csv->out);
	return 0;
}

int export_csv(struct export_job *job)
{
	struct csv csv = {.out = job->out, .origins = INTERN_OF(struct origin)};

	fputs("type", job->out);
	for (size_t i = 0; i < COUNT_OF(columns); i++) {
		fprintf(job->out, ",%s", columns[i].name);
		for (size_t f = 0; f < COUNT_OF(fields); f++)
			if (strcmp(fields[f].key, columns[i].name) == 0)
				csv.fields[i] = &fields[f];
	}
	fputc('\n', job->out);

	int r = export_read_all(job, write_row, &csv);
	origins_free(&csv.origins);
	return r;
}
