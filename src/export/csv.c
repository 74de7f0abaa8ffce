/* A row for each record that tells of a request, a mark or a loss. */
#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"
#include "export/common.h"

#define COLUMNS                                                                                    \
	"type,host,mount,daemon_pid,flow,open_flow,ts_us,dur_ns,io_ns,cpu_ns,age_ns,"              \
	"pid,tid,rank,op,cat,path,path_hex,new_path,new_path_hex,offset,size,flags,"               \
	"ret,bytes,error,via,blocked_by,writeback,injected,deleted,action,wchan,text,count,syscall\n"

struct csv {
	FILE *out;
	struct intern origins;
	char printable[4 * RECORD_PATH_MAX];
};

static bool starts_formula(const char *text)
{
	text += strspn(text, " \"");
	return *text && strchr("=+-@", *text);
}

/* Returns whether the cell holds TEXT exactly. */
static bool write_text(struct csv *csv, const char *text)
{
	fputc(',', csv->out);
	if (!text || !*text)
		return true;

	const char *shown = text_printable(csv->printable, sizeof(csv->printable), text);
	bool exact = strcmp(shown, text) == 0;
	bool quoted = strpbrk(shown, ",;\" ");

	if (quoted)
		fputc('"', csv->out);
	for (const char *at = shown; *at; at++) {
		/* In many locales a spreadsheet starts a cell at each semicolon. */
		if ((at == shown || at[-1] == ';') && starts_formula(at)) {
			fputc('\'', csv->out);
			exact = false;
		}
		if (*at == '"')
			fputc('"', csv->out);
		fputc(*at, csv->out);
	}
	if (quoted)
		fputc('"', csv->out);
	return exact;
}

/* Two cells: the name, and its bytes if they had to be changed. */
static void write_name(struct csv *csv, const char *name)
{
	bool exact = write_text(csv, name);

	fputc(',', csv->out);
	for (; !exact && *name; name++)
		fprintf(csv->out, "%02x", (unsigned char)*name);
}

static void write_number(struct csv *csv, bool applies, int64_t value)
{
	if (applies)
		fprintf(csv->out, ",%" PRId64, value);
	else
		fputc(',', csv->out);
}

static void write_id(struct csv *csv, uint64_t id)
{
	write_number(csv, id != 0, (int64_t)id);
}

static void write_optional(struct csv *csv, int64_t value)
{
	write_number(csv, value != ENTRY_ABSENT, value);
}

static void write_member(struct csv *csv, const json_t *record, const char *key)
{
	write_number(csv, json_object_get(record, key), member_integer(record, key));
}

static bool has_result(const struct entry *entry)
{
	return entry->type == RECORD_OP || entry->type == RECORD_LATE;
}

static void write_times(struct csv *csv, const struct entry *entry)
{
	write_number(csv, true, entry->ts_us);
	write_number(csv, has_result(entry), entry->dur_ns);
	write_number(csv, has_result(entry), entry->io_ns);
	write_optional(csv, entry->cpu_ns);
	write_member(csv, entry->json, "age_ns");
}

static void write_request(struct csv *csv, const struct entry *entry)
{
	write_id(csv, entry->pid);
	write_id(csv, entry->tid);
	write_optional(csv, entry->rank);
	write_text(csv, entry->op_name);
	write_text(csv, entry->op < 0 ? NULL : category_names[op_table[entry->op].category]);
	write_name(csv, entry->path);
	write_name(csv, entry->new_path);
	write_optional(csv, entry->offset);
	write_optional(csv, entry->size);
	write_text(csv, entry->flags);
}

static void write_outcome(struct csv *csv, const struct entry *entry)
{
	static const char *const routes[] = {[VIA_URING] = "uring", [VIA_SYSCALL] = "syscall"};

	write_number(csv, has_result(entry), entry->ret);
	write_number(csv, entry->type == RECORD_OP, (int64_t)entry_bytes(entry));
	write_text(csv, entry->error);
	write_text(csv, routes[entry->via]);
	write_id(csv, entry->blocked_by);
	fprintf(csv->out, ",%d,%d,%d", entry->writeback, entry->injected, entry->deleted);
	write_text(csv, member_text(entry->json, "action"));
	write_text(csv, member_text(entry->json, "wchan"));
	write_text(csv, member_text(entry->json, "text"));
	write_member(csv, entry->json, "count");
	write_text(csv, member_text(entry->json, "syscall"));
}

static int write_row(void *context, const struct entry *entry)
{
	struct csv *csv = context;
	const struct origin *origin = origins_note(&csv->origins, entry);

	if (!origin)
		return -ENOMEM;
	if (entry->type == RECORD_HEADER || entry->type == RECORD_PROCESS ||
	    entry->type == RECORD_FOOTER)
		return 0;

	fputs(entry_type_name(entry), csv->out);
	write_text(csv, entry->host);
	write_text(csv, origin->directory);
	write_id(csv, origin->pid);
	write_id(csv, entry->flow);
	write_id(csv, entry->open_flow);
	write_times(csv, entry);
	write_request(csv, entry);
	write_outcome(csv, entry);
	fputc('\n', csv->out);
	return 0;
}

int export_csv(struct export_job *job)
{
	struct csv csv = {.out = job->out, .origins = INTERN_OF(struct origin)};

	fputs(COLUMNS, job->out);
	int r = export_read(job, write_row, &csv);
	origins_free(&csv.origins);
	return r;
}
