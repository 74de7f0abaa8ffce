/*
 * A trace without names, and the table of its aliases. Each line is written anew, from nothing but
 * numbers, aliases, and the keys and words of safe_keys.c and safe_words.c. None needs escaping.
 */
#include <inttypes.h>
#include <math.h>
#include <nettle/base16.h>

#include "analysis/export/alias.h"
#include "analysis/export/common.h"
#include "analysis/export/safe_keys.h"
#include "analysis/reader/calls.h"
#include "analysis/reader/runs.h"
#include "base/text.h"
#include "base/words.h"

#define MOST_NAMED 12 /* keys in a message */
#define OWNER_BITS 31
#define VALUE_BITS 53

struct key_seen {
	const struct safe_key *rule; /* null if it has none */
	bool is_left_out;
};

struct anonymous {
	struct export_job *job;
	bool lists_aliases; /* in place of the trace */
	struct intern listed;
	struct safe_words words;
	struct intern keys;

	const json_t *record;
	enum layer layer;
	char *line;
	size_t length, room;
	bool lacks_memory;

	struct intern pieces; /* their numbers, by trace */
	bool has_header;
	uint64_t trace, line_number; /* of the latest record */
	uint64_t skipped_lines;
};

static void put_bytes(struct anonymous *a, const char *bytes, size_t length)
{
	if (!RESERVE(a->line, a->room, a->length + length + 1)) {
		a->lacks_memory = true;
		return;
	}
	memcpy(a->line + a->length, bytes, length);
	a->length += length;
}

static void put(struct anonymous *a, const char *text)
{
	put_bytes(a, text, strlen(text));
}

static void list_alias(struct anonymous *a, const char *alias, const char *name, size_t length)
{
	if (!a->lists_aliases || intern_find(&a->listed, alias, strlen(alias)))
		return;

	AUTO_FREE char *whole = strndup(name, length);
	if (!whole || !intern_get(&a->listed, alias, strlen(alias))) {
		a->lacks_memory = true;
		return;
	}
	fputs(alias, a->job->out);
	write_csv_hex(a->job->out, write_csv_text(a->job->out, whole) ? "" : whole);
	fputc('\n', a->job->out);
}

/* Dots are the tree's shape, or stand for what was cut. */
static void put_alias(struct anonymous *a, const char *name, size_t length)
{
	if (length <= strlen("...") && memcmp(name, "...", length) == 0) {
		put_bytes(a, name, length);
		return;
	}

	struct alias alias = alias_of_name(a->job->key, name, length);
	put(a, alias.text);
	list_alias(a, alias.text, name, length);
}

static void put_path(struct anonymous *a, const char *path)
{
	for (const char *slash; (slash = strchr(path, '/')); path = slash + 1) {
		put_alias(a, path, slash - path);
		put(a, "/");
	}
	put_alias(a, path, strlen(path));
}

static bool find_words(struct anonymous *a, enum vocabulary vocabulary, const char *text,
		       regmatch_t *part)
{
	int found = safe_words_find(&a->words, vocabulary, text, part);

	a->lacks_memory |= found < 0;
	return found > 0;
}

static bool put_word(struct anonymous *a, enum vocabulary vocabulary, const char *text)
{
	regmatch_t part;

	if (!find_words(a, vocabulary, text, &part))
		return false;
	put_bytes(a, text + part.rm_so, part.rm_eo - part.rm_so);
	return true;
}

static void put_name(struct anonymous *a, enum vocabulary vocabulary, const char *text)
{
	regmatch_t part;

	if (!find_words(a, vocabulary, text, &part)) {
		put_alias(a, text, strlen(text));
		return;
	}
	put_alias(a, text, part.rm_so);
	put_bytes(a, text + part.rm_so, part.rm_eo - part.rm_so);
}

static void put_span_name(struct anonymous *a, const char *name)
{
	if (strcmp(member_text(a->record, "type"), "counter") == 0) {
		put_name(a, WORDS_COUNTER, name);
	} else if (a->layer == LAYER_NONE) {
		put_name(a, WORDS_OWN_SPAN, name);
	} else if (!put_word(a, WORDS_CALL, name)) {
		/* With this, readers still take it for a call. */
		put(a, layer_names[a->layer].prefix);
		put_alias(a, name, strlen(name));
	}
}

/* "dump (ckpt.c:41)", or only a place, such as "libfoo.so+0x1a2b". */
static void put_frame(struct anonymous *a, const char *frame)
{
	const char *gap = strstr(frame, " ("), *end = frame + strlen(frame);

	if (!gap || end[-1] != ')') {
		put_alias(a, frame, end - frame);
		return;
	}

	AUTO_FREE char *function = strndup(frame, gap - frame);
	a->lacks_memory |= !function;
	put_name(a, WORDS_FUNCTION, function ?: "");
	put(a, " (");
	put_alias(a, gap + 2, end - gap - 3);
	put(a, ")");
}

static bool put_text(struct anonymous *a, const struct safe_key *rule, const char *text)
{
	bool is_safe = true;

	put(a, "\"");
	if (rule->treatment == TREAT_WORD)
		is_safe = put_word(a, rule->vocabulary, text);
	else if (rule->treatment == TREAT_NAME)
		put_name(a, rule->vocabulary, text);
	else if (rule->treatment == TREAT_PATH)
		put_path(a, text);
	else if (rule->treatment == TREAT_SPAN_NAME)
		put_span_name(a, text);
	else if (rule->treatment == TREAT_FRAME)
		put_frame(a, text);
	else
		is_safe = false;
	put(a, "\"");
	return is_safe;
}

static bool put_number(struct anonymous *a, enum treatment treatment, const json_t *value)
{
	double real = json_number_value(value);
	bool is_whole = json_is_integer(value) || (real == floor(real) && fabs(real) < 0x1p63);
	int64_t number =
		json_is_real(value) && is_whole ? (int64_t)real : json_integer_value(value);
	char text[32], alias[32];

	if (is_whole)
		snprintf(text, sizeof(text), "%" PRId64, number);
	else
		snprintf(text, sizeof(text), "%.17g", real);
	if (treatment == TREAT_NUMBER) {
		put(a, text);
		return true;
	}
	if (!is_whole || (treatment != TREAT_OWNER && treatment != TREAT_VALUE))
		return false;

	int bits = treatment == TREAT_OWNER ? OWNER_BITS : VALUE_BITS;
	snprintf(alias, sizeof(alias), "%" PRIu64,
		 alias_of_number(a->job->key, number) >> (64 - bits));
	put(a, alias);
	list_alias(a, alias, text, strlen(text));
	return true;
}

/* These return false, with part of it written, for a value that the rule does not allow. */
static bool put_item(struct anonymous *a, const struct safe_key *rule, const json_t *value)
{
	if (json_is_string(value))
		return put_text(a, rule, json_string_value(value));
	if (json_is_number(value))
		return put_number(a, rule->treatment, value);
	put(a, json_is_true(value) ? "true" : "false");
	return json_is_boolean(value) && rule->treatment == TREAT_BOOLEAN;
}

static bool put_value(struct anonymous *a, const struct safe_key *rule, const json_t *value)
{
	if (!rule->is_list)
		return put_item(a, rule, value);
	put(a, "[");
	for (size_t i = 0; i < json_array_size(value); i++) {
		put(a, i ? "," : "");
		if (!put_item(a, rule, json_array_get(value, i)))
			return false;
	}
	put(a, "]");
	return json_is_array(value);
}

/* The bytes that KEY_hex gives, or null. */
static char *exact_bytes(struct anonymous *a, const char *key)
{
	struct base16_decode_ctx decoder;
	char twin[64];

	snprintf(twin, sizeof(twin), "%s_hex", key);

	const char *hex = member_text(a->record, twin);
	size_t length = BASE16_DECODE_LENGTH(strlen(hex));
	if (!length)
		return NULL;

	char *bytes = calloc(1, length + 1);
	a->lacks_memory |= !bytes;
	base16_decode_init(&decoder);
	if (bytes && base16_decode_update(&decoder, &length, (uint8_t *)bytes, strlen(hex), hex))
		return bytes;
	free(bytes);
	return NULL;
}

static bool put_safe_member(struct anonymous *a, const struct safe_key *rule, const char *key,
			    const json_t *value)
{
	bool may_have_twin = rule->treatment == TREAT_PATH ||
			     (rule->treatment == TREAT_NAME && rule->vocabulary == WORDS_NONE);
	AUTO_FREE char *exact = may_have_twin && !rule->is_list ? exact_bytes(a, key) : NULL;

	put(a, ",\"");
	put(a, key);
	put(a, "\":");
	return rule->treatment != TREAT_DROP &&
	       (exact ? put_text(a, rule, exact) : put_value(a, rule, value));
}

static bool put_own_value(struct anonymous *a, const char *key, const json_t *value)
{
	bool is_text = strncmp(key, "text_", strlen("text_")) == 0;
	const char *start = is_text ? "text_" : "int_";

	if (strncmp(key, start, strlen(start)) != 0 || !json_object_get(a->record, "name"))
		return false;
	put(a, ",\"");
	put(a, start);
	put_alias(a, key + strlen(start), strlen(key + strlen(start)));
	put(a, "\":");
	return put_item(a, &(struct safe_key){.treatment = is_text ? TREAT_PATH : TREAT_VALUE},
			value);
}

static bool is_in_scope(const struct anonymous *a, enum scope scope)
{
	if (scope == IN_COMMAND)
		return strcmp(member_text(a->record, "comp"), "command") == 0;
	return scope == IN_ANY || a->layer != LAYER_NONE;
}

static void put_member(struct anonymous *a, const char *key, const json_t *value)
{
	size_t known = a->keys.count, start = a->length;
	struct key_seen *seen = intern_get(&a->keys, key, strlen(key));

	if (!seen) {
		a->lacks_memory = true;
		return;
	}
	if (a->keys.count > known)
		seen->rule = safe_key_find(key);
	if (json_is_null(value) || (seen->rule && seen->rule->treatment == TREAT_EXACT &&
				    json_object_getn(a->record, key, strlen(key) - strlen("_hex"))))
		return;
	if (seen->rule && is_in_scope(a, seen->rule->scope)
		    ? put_safe_member(a, seen->rule, key, value)
		    : put_own_value(a, key, value))
		return;
	seen->is_left_out = true;
	a->length = start;
}

static json_t *record_of(const struct entry *entry)
{
	/* Only the decoder takes a number beyond 64 bits. */
	json_t *record = entry->json ? json_deep_copy(entry->json)
			 : entry_to_json(entry)
				 ?: json_loadb(entry->line, entry->line_length,
					       JSON_DECODE_INT_AS_REAL, NULL);

	/* A filter may have cut it. */
	json_object_set_new(record, "ts_us", json_integer(entry->ts_us));
	if (entry->type == RECORD_SPAN || entry->type == RECORD_THREAD) {
		json_integer_set(json_object_get(record, "dur_ns"), entry->dur_ns);
		if (entry->cpu_ns == ENTRY_ABSENT)
			json_object_del(record, "cpu_ns");
	}
	return record;
}

static int write_record(struct anonymous *a, const struct entry *entry)
{
	AUTO_JSON json_t *record = record_of(entry);
	const int64_t *piece = intern_find(&a->pieces, &entry->trace, sizeof(entry->trace));
	const char *key;
	json_t *value;

	if (!record)
		return -ENOMEM;
	if (piece && entry->type == RECORD_HEADER)
		json_object_set_new(record, "piece", json_integer(*piece));
	a->record = record;
	a->layer = record_layer(record);
	a->length = 0;

	/* Readers are quickest if the type comes first. */
	put(a, "{\"type\":\"");
	bool is_safe = put_word(a, WORDS_TYPE, entry_type_name(entry));
	put(a, "\"");
	json_object_foreach(record, key, value)
		if (is_safe && strcmp(key, "type") != 0)
			put_member(a, key, value);
	put(a, "}\n");
	if (a->lacks_memory)
		return -ENOMEM;
	a->skipped_lines += !is_safe;
	if (is_safe && !a->lists_aliases)
		fwrite(a->line, 1, a->length, a->job->out);
	return 0;
}

static bool is_filtered(const struct export_job *job)
{
	return job->filter && !filter_is_empty(job->filter);
}

static int visit(void *context, const struct entry *entry)
{
	struct anonymous *a = context;
	bool is_other_file = entry->trace >> 32 != a->trace >> 32;

	/* The reader passes over the types that it does not know. */
	uint64_t next = is_other_file ? 1 : a->line_number + 1;
	if (!is_filtered(a->job) && entry->line_number > next)
		a->skipped_lines += entry->line_number - next;
	if (is_other_file && a->has_header && entry->type != RECORD_HEADER && !a->lists_aliases)
		return error_set(a->job->error, -EINVAL,
				 "%s does not start with a header, so in one file it would seem a "
				 "part of the trace before it: export it by itself",
				 entry->file);
	if (entry->lacks_spread && !a->lists_aliases)
		return error_set(
			a->job->error, -EINVAL,
			"%s has sums, whose percentiles and rates only --op and --host can "
			"divide: export it without other filters",
			entry->file);
	a->has_header |= entry->type == RECORD_HEADER;
	a->trace = entry->trace;
	a->line_number = entry->line_number;
	return write_record(a, entry);
}

static struct words keys_left_out(const struct anonymous *a, bool knowingly)
{
	struct words list = {""};
	size_t count = 0;

	for (size_t i = 0; i < a->keys.count; i++) {
		const struct key_seen *seen = intern_at(&a->keys, i);

		if (seen->is_left_out &&
		    knowingly == (seen->rule && seen->rule->treatment == TREAT_DROP) &&
		    count++ < MOST_NAMED)
			text_append(list.text, sizeof(list.text), "%s%s", count > 1 ? ", " : "",
				    words_fit(intern_key(&a->keys, seen, NULL), 40, false).text);
	}
	if (count > MOST_NAMED)
		text_append(list.text, sizeof(list.text), " and %zu more", count - MOST_NAMED);
	return list;
}

static void tell_left_out(const struct anonymous *a)
{
	struct words private = keys_left_out(a, true), unknown = keys_left_out(a, false);

	if (*private.text)
		export_remark(a->job, "left out as private: %s", private.text);
	if (*unknown.text)
		export_remark(a->job, "warning: left out keys or values not known to be safe: %s",
			      unknown.text);
	if (a->skipped_lines)
		export_remark(a->job, "warning: left out %s with no record of a known type",
			      words_count((int64_t)a->skipped_lines, "line").text);
	if (is_filtered(a->job))
		export_remark(a->job, "warning: this is an extract, and its footers still count "
				      "the whole, so check may call it incomplete");
	if (a->job->key->is_short)
		export_remark(a->job, "warning: so short a key can be guessed, and the names with "
				      "it; give --key a new file's name to have one made");
}

/* An older trace has the number of a piece only in its file's name. */
static int number_pieces(struct anonymous *a)
{
	const struct runs_found *runs = traces_runs(a->job->traces);

	for (size_t i = 0; runs && i < runs->recordings.count; i++) {
		const struct recording *recording = &runs->recordings.list[i];

		for (size_t j = 0; j < recording->count; j++) {
			const struct outline_trace *trace = recording->traces[j];
			if (!trace->piece)
				continue;

			int64_t *piece = intern_get(&a->pieces, &trace->id, sizeof(trace->id));
			if (!piece)
				return -ENOMEM;
			*piece = trace->piece;
		}
	}
	return runs ? 0 : -ENOMEM;
}

static int run(struct export_job *job, bool lists_aliases)
{
	struct anonymous a = {
		.job = job,
		.lists_aliases = lists_aliases,
		.keys = INTERN_OF(struct key_seen),
		.pieces = INTERN_OF(int64_t),
	};

	int r = number_pieces(&a) ?: export_read_all(job, visit, &a);
	if (!lists_aliases)
		tell_left_out(&a);
	safe_words_free(&a.words);
	intern_free(&a.listed);
	intern_free(&a.keys);
	intern_free(&a.pieces);
	free(a.line);
	return r;
}

int export_anonymous(struct export_job *job)
{
	return run(job, false);
}

int export_aliases(struct export_job *job)
{
	fputs("alias,name,name_hex\n", job->out);
	return run(job, true);
}
