/* What the formats share. */
#pragma once

#include "analysis/export/export.h"
#include "analysis/reader/fields.h"
#include "base/intern.h"
#include "base/util.h"

/* A mount of which the traces tell. Without a header, only its host is known. */
struct origin {
	char host[256];
	char *directory; /* the mount point, or null */
	int32_t pid;     /* the daemon's, or 0 */

	/* The categories in which an answered request may have no op record. */
	unsigned incomplete;
	int64_t min_duration_ns; /* nor has one that was quicker than this */
};

/* Keeps ORIGINS, an INTERN_OF(struct origin), up to date. Null without memory. */
struct origin *origins_note(struct intern *origins, const struct entry *entry);
void origins_free(struct intern *origins);

/* Visits the job's records, and gives up as soon as its output has failed. */
int export_read_all(struct export_job *job, entry_visitor *visit, void *context);

/* The same for a format that needs single records. It counts the sums, and visits none. */
int export_read(struct export_job *job, entry_visitor *visit, void *context);
void export_tell_unread(struct export_job *job);

/* Adds a line to what the user is told once the export has succeeded. */
void export_remark(struct export_job *job, const char *format, ...) PRINTF_LIKE(2, 3);

/* A list that grows at its end. Its items move when it does. */
struct list {
	void *items;
	size_t count;
	size_t room;
};

/* Null without memory. */
void *list_add(struct list *list, const void *item, size_t size);

/* A JSON string in valid UTF-8, with no surrogate escapes. Stray bytes become U+FFFD. */
void write_json_text(FILE *out, const char *text);

/* A comma and a cell of a CSV file. The first returns whether the cell holds TEXT exactly. */
bool write_csv_text(FILE *out, const char *text);
void write_csv_hex(FILE *out, const char *text);

/* A time from a trace, cut so that sums of a few do not overflow whatever the trace says. */
static inline int64_t bounded_ns(int64_t ns)
{
	return MIN(MAX(ns, 0), INT64_C(1) << 60);
}

/* How long the request had run when a slow, timeout, late or op record was made. */
int64_t entry_age_ns(const struct entry *entry);

/* Whether it tells of a request, a span, a sum, a blocked thread, a mark or a loss. */
static inline bool entry_is_event(const struct entry *entry)
{
	return entry_is_request(entry) || entry->type == RECORD_SPAN ||
	       entry->type == RECORD_BLOCKED || entry->type == RECORD_MARK ||
	       entry->type == RECORD_DROPPED || entry->type == ENTRY_UNSEEN;
}

static inline const char *entry_op_name(const struct entry *entry)
{
	return entry->op_name ? entry->op_name : "unknown";
}
