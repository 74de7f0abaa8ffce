#include "analysis/export/common.h"

#include <stdarg.h>

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"

static unsigned unrecorded_categories(const json_t *header)
{
	const json_t *names = json_object_get(header, "categories");
	unsigned missing = json_is_array(names) ? CATEGORIES_ALL : 0;
	const json_t *name;
	size_t i;

	json_array_foreach(names, i, name) {
		if (!json_is_string(name))
			continue;

		int category =
			category_from_name(json_string_value(name), json_string_length(name));
		if (category >= 0)
			missing &= ~CATEGORY_BIT(category);
	}
	return missing;
}

struct origin *origins_note(struct intern *origins, const struct entry *entry)
{
	/* Lines that went through grep have no header to tell their hosts apart. */
	uint64_t key[] = {entry->mount, hash_bytes(0, entry->host, strlen(entry->host))};
	struct origin *origin = intern_get(origins, key, sizeof(key));

	if (!origin)
		return NULL;
	if (!origin->host[0])
		text_printable(origin->host, sizeof(origin->host), entry->host);
	if (entry->type == RECORD_DROPPED)
		origin->incomplete = CATEGORIES_ALL;
	if (entry->type != RECORD_HEADER)
		return origin;

	origin->incomplete |= unrecorded_categories(entry->json);
	units_parse_duration(member_text(entry->json, "settings_min_duration"),
			     &origin->min_duration_ns);
	origin->pid = (int32_t)member_integer(entry->json, "pid");
	if (!origin->directory)
		origin->directory = strdup(member_text(entry->json, "mount"));
	return origin->directory ? origin : NULL;
}

void origins_free(struct intern *origins)
{
	for (size_t i = 0; i < origins->count; i++)
		free(((struct origin *)intern_at(origins, i))->directory);
	intern_free(origins);
}

struct guard {
	struct export_job *job;
	entry_visitor *visit;
	void *context;
};

static int visit_guarded(void *context, const struct entry *entry)
{
	const struct guard *guard = context;

	return ferror(guard->job->out) ? -EIO : guard->visit(guard->context, entry);
}

int export_read_all(struct export_job *job, entry_visitor *visit, void *context)
{
	struct guard guard = {job, visit, context};

	return traces_read(job->traces, job->filter, visit_guarded, &guard, job->error);
}

static int visit_single(void *context, const struct entry *entry)
{
	const struct guard *guard = context;

	if (entry->type != RECORD_SUM)
		return entry->type == ENTRY_SPREAD ? 0 : guard->visit(guard->context, entry);
	if (entry_is_span_sum(entry))
		guard->job->unread_spans += (double)entry->count;
	else
		guard->job->unread_requests += (double)entry->count;
	return 0;
}

int export_read(struct export_job *job, entry_visitor *visit, void *context)
{
	job->unread_requests = job->unread_spans = 0;
	return export_read_all(job, visit_single, &(struct guard){job, visit, context});
}

void export_tell_unread(struct export_job *job)
{
	if (job->unread_requests > 0 || job->unread_spans > 0)
		export_remark(
			job,
			"warning: left out what only sums count (requests: %.0f, spans: %.0f), "
			"since this format needs single records; csv has the sums",
			job->unread_requests, job->unread_spans);
}

void export_remark(struct export_job *job, const char *format, ...)
{
	char line[KIB];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	text_append(job->remarks, sizeof(job->remarks), "%s\n", line);
}

void *list_add(struct list *list, const void *item, size_t size)
{
	if (!RESERVE_ITEMS(list->items, list->room, list->count + 1, size))
		return NULL;
	return memcpy((char *)list->items + size * list->count++, item, size);
}

void write_json_text(FILE *out, const char *text)
{
	fputc('"', out);
	for (const char *end = text + strlen(text); text < end;) {
		size_t length = text_utf8_length(text, end - text);

		if (length == 0)
			fputs("\xef\xbf\xbd", out);
		else if ((unsigned char)*text < ' ')
			fprintf(out, "\\u%04x", *text);
		else if (*text == '"' || *text == '\\')
			fprintf(out, "\\%c", *text);
		else
			fwrite(text, 1, length, out);
		text += MAX(length, 1);
	}
	fputc('"', out);
}

int64_t entry_age_ns(const struct entry *entry)
{
	bool running = entry->type == RECORD_SLOW || entry->type == RECORD_TIMEOUT ||
		       entry->type == RECORD_BLOCKED;

	return bounded_ns(running ? member_integer(entry->json, "age_ns") : entry->dur_ns);
}
