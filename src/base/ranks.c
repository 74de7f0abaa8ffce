#include "base/ranks.h"

#include "base/text.h"

#define NAMED_RUNS 6

/* -1 if there is none, or it is too large. */
static int64_t take_number(const char **text)
{
	int64_t number = -1;

	for (; **text >= '0' && **text <= '9' && number <= INT32_MAX; ++*text)
		number = 10 * MAX(number, 0) + (**text - '0');
	return number <= INT32_MAX ? number : -1;
}

static bool take_sign(const char **text, char sign)
{
	bool is_there = **text == sign;

	*text += is_there;
	return is_there;
}

/* Leaves the cursor as it is unless a whole range follows. */
static bool take_range(struct ranks_cursor *cursor)
{
	const char *at = cursor->rest;
	int64_t first = take_number(&at);
	int64_t last = take_sign(&at, '-') ? take_number(&at) : first;
	int64_t stride = take_sign(&at, ':') ? take_number(&at) : 1;

	if (first < 0 || last < first || stride < 1 || (*at && !take_sign(&at, ',')))
		return false;
	*cursor = (struct ranks_cursor){at, first, last, stride};
	return true;
}

int32_t ranks_next(struct ranks_cursor *cursor)
{
	if ((!cursor->stride || cursor->next > cursor->last) && !take_range(cursor))
		return -1;
	cursor->next += cursor->stride;
	return (int32_t)(cursor->next - cursor->stride);
}

int64_t ranks_count(const char *text)
{
	struct ranks_cursor cursor = {.rest = text};
	int64_t count = 0;

	while (take_range(&cursor))
		count += (cursor.last - cursor.next) / cursor.stride + 1;
	return *cursor.rest ? 0 : count;
}

bool ranks_have(const char *text, int32_t rank)
{
	struct ranks_cursor cursor = {.rest = text};

	while (take_range(&cursor))
		if (rank >= cursor.next && rank <= cursor.last &&
		    (rank - cursor.next) % cursor.stride == 0)
			return true;
	return false;
}

static int by_number(const void *left, const void *right)
{
	return COMPARE(*(const int32_t *)left, *(const int32_t *)right);
}

struct words ranks_words(int32_t *ranks, size_t count, int64_t total)
{
	struct words out = {""};
	size_t at = 0;

	if (count > 1)
		qsort(ranks, count, sizeof(*ranks), by_number);
	text_append(out.text, sizeof(out.text), "rank%s", total == 1 ? "" : "s");
	for (size_t runs = 0; at < count && runs < NAMED_RUNS; runs++) {
		size_t length = 1;

		while (at + length < count && ranks[at + length] - 1 == ranks[at + length - 1])
			length++;
		length = length > 2 ? length : 1;
		text_append(out.text, sizeof(out.text), "%s%d",
			    !at                              ? " "
			    : (int64_t)(at + length) < total ? ", "
							     : " and ",
			    ranks[at]);
		at += length;
		if (length > 1)
			text_append(out.text, sizeof(out.text), "-%d", ranks[at - 1]);
	}
	if ((int64_t)at < total)
		text_append(out.text, sizeof(out.text), " and %lld more",
			    (long long)(total - (int64_t)at));
	return out;
}
