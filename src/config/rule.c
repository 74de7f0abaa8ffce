#include "config/rule.h"

#include <stdio.h>

#include "base/text.h"
#include "base/units.h"
#include "flowfs/ops.h"

#define ALL_OPS ((UINT64_C(1) << OP_COUNT) - 1)
#define LONGEST_DELAY_NS (INT64_C(1) << 53)

static int take_op(struct rule *rule, const char *value, struct error *why)
{
	for (size_t length = 0; length == 0 || *value; value += length + (value[length] != '\0')) {
		length = strcspn(value, "+");

		int r = ops_add_named(&rule->ops, value, length, why);
		if (r < 0)
			return r;
	}
	return 0;
}

static int take_path(struct rule *rule, const char *value, struct error *why)
{
	if (!*value || strlen(value) >= sizeof(rule->path))
		return error_set(why, -EINVAL, "path takes a glob of 1 to %zu bytes",
				 sizeof(rule->path) - 1);
	snprintf(rule->path, sizeof(rule->path), "%s", value);
	return 0;
}

/* Returns what follows the number, or null if there is none. */
static const char *read_number(const char *text, int64_t *number)
{
	char *end;

	if (*text < '0' || *text > '9')
		return NULL;
	*number = strtoll(text, &end, 10);
	return end;
}

static int take_rank(struct rule *rule, const char *value, struct error *why)
{
	const char *rest = read_number(value, &rule->first_rank);

	rule->last_rank = rule->first_rank;
	if (rest && *rest == '-')
		rest = read_number(rest + 1, &rule->last_rank);
	if (!rest || *rest || rule->last_rank < rule->first_rank)
		return error_set(why, -EINVAL, "rank takes a number or a range, such as 3 or 0-7");
	return 0;
}

static int take_number(int64_t *number, const char *key, const char *value, struct error *why)
{
	const char *rest = read_number(value, number);

	return rest && !*rest ? 0
			      : error_set(why, -EINVAL, "%s takes a whole number from 0 up", key);
}

static int take_after(struct rule *rule, const char *value, struct error *why)
{
	return take_number(&rule->after, "after", value, why);
}

static int take_count(struct rule *rule, const char *value, struct error *why)
{
	return take_number(&rule->count, "count", value, why);
}

static int take_seed(struct rule *rule, const char *value, struct error *why)
{
	return take_number(&rule->seed, "seed", value, why);
}

static int take_probability(struct rule *rule, const char *value, struct error *why)
{
	char *end;

	rule->probability = strtod(value, &end);
	if (end == value || *end || !(rule->probability >= 0 && rule->probability <= 1))
		return error_set(why, -EINVAL,
				 "probability takes a number from 0 to 1, such as 0.1");
	return 0;
}

static int take_delay(struct rule *rule, const char *value, struct error *why)
{
	if (units_parse_duration(value, &rule->delay_ns) < 0 || rule->delay_ns > LONGEST_DELAY_NS)
		return error_set(why, -EINVAL, "delay takes a duration, such as 20ms or 5s");
	return 0;
}

static int take_hang(struct rule *rule, const char *value, struct error *why)
{
	if (*value && strcmp(value, "1") != 0 && strcmp(value, "true") != 0)
		return error_set(why, -EINVAL, "hang takes no value; for a time, use delay");
	rule->delay_ns = DELAY_FOR_EVER;
	return 0;
}

static int take_error(struct rule *rule, const char *value, struct error *why)
{
	rule->error = text_errno_number(value);
	if (rule->error <= 0)
		return error_set(
			why, -EINVAL,
			"error takes the name of an errno, such as EIO, ENOSPC, EDQUOT or ESTALE");
	return 0;
}

static const struct key {
	const char *name;
	int (*take)(struct rule *rule, const char *value, struct error *why);
} keys[] = {
	{"op", take_op},       {"path", take_path},   {"rank", take_rank},
	{"after", take_after}, {"count", take_count}, {"probability", take_probability},
	{"seed", take_seed},   {"delay", take_delay}, {"hang", take_hang},
	{"error", take_error},
};

static const struct key *find_key(const char *item, size_t length)
{
	const char *equals = memchr(item, '=', length);

	for (size_t i = 0; i < COUNT_OF(keys); i++)
		if (text_equals(item, equals ? (size_t)(equals - item) : length, keys[i].name))
			return &keys[i];
	return NULL;
}

bool rule_has_item(const char *item, size_t length)
{
	return find_key(item, length) != NULL;
}

static int take_item(struct rule *rule, const char *item, unsigned *seen, struct error *why)
{
	const struct key *key = find_key(item, strlen(item));
	const char *equals = strchr(item, '=');

	if (!key) {
		error_set(why, 0, "'%.40s' is not part of a rule; use", item);
		for (size_t i = 0; i < COUNT_OF(keys); i++)
			text_append(why->text, sizeof(why->text), "%s %s", i ? "," : "",
				    keys[i].name);
		return -EINVAL;
	}
	if (*seen & 1U << (key - keys) && key->take != take_op)
		return error_set(why, -EINVAL, "%s is given twice; use a second rule", key->name);
	*seen |= 1U << (key - keys);
	return key->take(rule, equals ? equals + 1 : "", why);
}

int rule_parse(struct rule *rule, const char *text, struct error *why)
{
	char copy[sizeof(rule->text)];
	unsigned seen = 0;

	*rule = (struct rule){.first_rank = -1, .count = INT64_MAX, .probability = 1};
	if (strlen(text) >= sizeof(copy))
		return error_set(why, -EINVAL, "a rule may have %zu bytes at most",
				 sizeof(copy) - 1);
	snprintf(rule->text, sizeof(rule->text), "%s", text);
	snprintf(copy, sizeof(copy), "%s", text);

	for (char *rest = copy; rest;) {
		const char *item = strsep(&rest, ",");
		int r = take_item(rule, item + strspn(item, " "), &seen, why);
		if (r < 0)
			return r;
	}
	if (rule->delay_ns == 0 && rule->error == 0)
		return error_set(why, -EINVAL, "a rule needs delay=T, hang or error=NAME");
	if (!rule->ops)
		rule->ops = ALL_OPS;
	return 0;
}
