/* DFTracer's format, as DFAnalyzer reads it: an event a line between brackets, with no commas. */
#include <inttypes.h>
#include <string.h>

#include "analysis/export/common.h"
#include "analysis/reader/calls.h"
#include "base/clock.h"
#include "base/json.h"

#define BEYOND_PIDS (1 << 22) /* Linux gives out none so high */

struct dftracer {
	FILE *out;
	struct intern origins;
	struct intern declared; /* of bool, by hash */
	struct intern pids;     /* of int64_t: what is written, by host and pid */
	struct intern taken;    /* of bool, by what is written */
	int64_t made_up;
	int64_t pid; /* of the current entry */
	uint64_t events;
};

/* DFAnalyzer classifies by the name of the POSIX call. */
static const char *posix_name(const struct entry *entry)
{
	static const char *const names[OP_COUNT] = {
		[OP_LOOKUP] = "stat",    [OP_CREATE] = "open",         [OP_TMPFILE] = "open",
		[OP_FSYNCDIR] = "fsync", [OP_RELEASEDIR] = "closedir", [OP_UTIMENS] = "utime",
		[OP_GETLK] = "fcntl",    [OP_SETLK] = "fcntl",
	};

	if (entry->datasync)
		return "fdatasync";
	return entry->op >= 0 && names[entry->op] ? names[entry->op] : entry_op_name(entry);
}

static const char *category_of_span(const struct entry *entry)
{
	static const char *const names[] = {[LAYER_NONE] = "app",
					    [LAYER_HDF5] = "HDF5",
					    [LAYER_PNETCDF] = "PNETCDF",
					    [LAYER_MPIIO] = "MPIIO",
					    [LAYER_MPI] = "MPI"};

	return names[entry_layer(entry)];
}

static uint64_t hash_of(const char *kind, const char *name)
{
	return hash_bytes(kind[0], name, strlen(name));
}

/* DFAnalyzer counts processes by pid alone, so the first host to show a pid keeps it. */
static int choose_pid(struct dftracer *df, const struct entry *entry)
{
	const uint64_t key[] = {hash_of("HH", entry->host), entry->pid};
	size_t known = df->pids.count;
	int64_t *pid = intern_get(&df->pids, key, sizeof(key));

	if (!pid)
		return -ENOMEM;
	if (df->pids.count > known) {
		*pid = entry->pid;
		while (intern_find(&df->taken, pid, sizeof(*pid)))
			*pid = BEYOND_PIDS + df->made_up++;
		if (!intern_get(&df->taken, pid, sizeof(*pid)))
			return -ENOMEM;
	}
	df->pid = *pid;
	return 0;
}

static void begin_event(struct dftracer *df, const struct entry *entry, const char *phase,
			const char *category, const char *name)
{
	fprintf(df->out, "{\"id\":%" PRIu64 ",\"name\":", ++df->events);
	write_json_text(df->out, name);
	fprintf(df->out, ",\"cat\":\"%s\",\"ph\":\"%s\",\"pid\":%" PRId64 ",\"tid\":%d", category,
		phase, df->pid, entry->tid);
}

static void begin_args(struct dftracer *df, const struct entry *entry)
{
	fprintf(df->out, ",\"args\":{\"hhash\":\"%016" PRIx64 "\"", hash_of("HH", entry->host));
}

static void write_text_arg(struct dftracer *df, const char *key, const char *text)
{
	if (!text || !*text)
		return;
	fprintf(df->out, ",\"%s\":", key);
	write_json_text(df->out, text);
}

/* KIND is HH for a host, and FH for a file. */
static int declare(struct dftracer *df, const struct entry *entry, const char *kind,
		   const char *name)
{
	uint64_t hash = hash_of(kind, name);
	bool *declared = intern_get(&df->declared, &hash, sizeof(hash));

	if (!declared)
		return -ENOMEM;
	if (*declared)
		return 0;
	*declared = true;
	begin_event(df, entry, "M", "dftracer", kind);
	begin_args(df, entry);
	fputs(",\"name\":", df->out);
	write_json_text(df->out, name);
	fprintf(df->out, ",\"value\":\"%016" PRIx64 "\"}}\n", hash);
	return 0;
}

static void write_request_args(struct dftracer *df, const struct entry *entry)
{
	if (entry->type == RECORD_OP || entry->type == RECORD_LATE)
		fprintf(df->out, ",\"ret\":%" PRId64, MAX(entry->ret, -1));
	if (entry->size != ENTRY_ABSENT)
		fprintf(df->out, ",\"count\":%" PRId64, entry->size);
	if (entry->offset != ENTRY_ABSENT)
		fprintf(df->out, ",\"offset\":%" PRId64, entry->offset);
	if (entry->rank != ENTRY_ABSENT)
		fprintf(df->out, ",\"rank\":%d", entry->rank);
	if (df->pid != entry->pid)
		fprintf(df->out, ",\"real_pid\":%d", entry->pid);
	if (entry->flow)
		fprintf(df->out, ",\"flow\":%" PRIu64, entry->flow);
	if (entry->span)
		fprintf(df->out, ",\"span\":%" PRIu64, entry->span);
	if (entry->injected)
		fputs(",\"injected\":true", df->out);
	if (entry->unfinished)
		fputs(",\"unfinished\":true", df->out);
	write_text_arg(df, "error", entry->error);
}

/* A value keeps its prefix, so that it cannot take the place of "count" or "comp". */
static void write_span_args(struct dftracer *df, const struct entry *entry)
{
	AUTO_JSON json_t *record = entry_to_json(entry);
	const char *key;
	json_t *value;

	write_text_arg(df, "comp", entry->comp);
	if (entry->is_open)
		fputs(",\"open\":true", df->out);
	json_object_foreach(record, key, value) {
		if (strncmp(key, "int_", 4) != 0 && strncmp(key, "text_", 5) != 0)
			continue;
		fputc(',', df->out);
		write_json_text(df->out, key);
		fputc(':', df->out);
		json_dumpf(value, df->out, JSON_COMPACT | JSON_ENCODE_ANY);
	}
}

/* What is not a call has a category of its own, so that it is not counted as I/O. */
static void write_event(struct dftracer *df, const struct entry *entry, const char *path)
{
	int64_t age_us = (entry_age_ns(entry) + NS_PER_US / 2) / NS_PER_US;
	int64_t ts_us = bounded_ns(entry->ts_us);
	bool call = entry->type == RECORD_OP, is_span = entry->type == RECORD_SPAN;

	if (call)
		begin_event(df, entry, "X", "POSIX", posix_name(entry));
	else if (is_span)
		begin_event(df, entry, "X", category_of_span(entry), entry->name ?: "span");
	else
		begin_event(df, entry, "i", "flowfs", entry_type_name(entry));
	fprintf(df->out, ",\"ts\":%" PRId64 ",\"dur\":%" PRId64,
		call || is_span ? ts_us : ts_us + age_us, call || is_span ? age_us : 0);
	begin_args(df, entry);
	if (path)
		fprintf(df->out, ",\"fhash\":\"%016" PRIx64 "\"", hash_of("FH", path));
	write_request_args(df, entry);
	write_text_arg(df, call ? "comp" : "op", call ? "io" : entry->op_name);
	if (is_span)
		write_span_args(df, entry);
	else
		write_text_arg(df, "name", entry->name);
	write_text_arg(df, "syscall", member_text(entry->json, "syscall"));
	write_text_arg(df, "reason", member_text(entry->json, "reason"));
	write_text_arg(df, "text", member_text(entry->json, "text"));
	fputs("}}\n", df->out);
}

static int visit(void *context, const struct entry *entry)
{
	struct dftracer *df = context;
	const struct origin *origin = origins_note(&df->origins, entry);
	const char *named = entry->path ?: entry->new_path;
	AUTO_FREE char *path = NULL;

	if (!origin)
		return -ENOMEM;
	if (!entry_is_event(entry))
		return 0;
	/* The application's close() is there already. */
	if (entry->type == RECORD_OP && entry->op == OP_RELEASE)
		return 0;

	bool is_whole = !origin->directory || strcmp(origin->directory, "/") == 0 ||
			entry->type == RECORD_BLOCKED;
	if (named && asprintf(&path, "%s%s", is_whole ? "" : origin->directory, named) < 0) {
		path = NULL;
		return -ENOMEM;
	}
	if (choose_pid(df, entry) < 0 || declare(df, entry, "HH", entry->host) < 0 ||
	    (path && declare(df, entry, "FH", path) < 0))
		return -ENOMEM;
	write_event(df, entry, path);
	return 0;
}

int export_dftracer(struct export_job *job)
{
	struct dftracer df = {
		.out = job->out,
		.origins = INTERN_OF(struct origin),
		.declared = INTERN_OF(bool),
		.pids = INTERN_OF(int64_t),
		.taken = INTERN_OF(bool),
	};

	fputs("[\n", job->out);
	int r = export_read(job, visit, &df);
	fputs("]\n", job->out);
	origins_free(&df.origins);
	intern_free(&df.declared);
	intern_free(&df.pids);
	intern_free(&df.taken);
	return r;
}
