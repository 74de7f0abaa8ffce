#include "daemon/collect/functions.h"

#include <signal.h>

#include "base/proc.h"
#include "daemon/trace/spans.h"

#define MOST_BYTES (64 * MIB)

struct function_list {
	struct hash_link by_text;
	STAILQ_ENTRY(function_list) link;
	struct pids senders;
	unsigned recording; /* the last that has it */
	unsigned sent_in;   /* the last during or after which it came */
	size_t length;
	char text[];
};

int function_lists_init(struct function_lists *lists)
{
	*lists = (struct function_lists){0};
	STAILQ_INIT(&lists->all);
	return hash_init(&lists->by_text);
}

static void free_list(struct function_list *list)
{
	free(list->senders.list);
	free(list);
}

void function_lists_destroy(struct function_lists *lists)
{
	for (struct function_list *list = STAILQ_FIRST(&lists->all), *next; list; list = next) {
		next = STAILQ_NEXT(list, link);
		free_list(list);
	}
	hash_destroy(&lists->by_text);
}

static void forget_ended(struct pids *pids)
{
	size_t kept = 0;

	for (size_t i = 0; i < pids->count; i++)
		if (kill(pids->list[i], 0) == 0 || errno != ESRCH)
			pids->list[kept++] = pids->list[i];
	pids->count = kept;
}

static struct function_list *find_or_make(struct function_lists *lists, const char *text,
					  size_t length)
{
	uint64_t hash = hash_bytes(0, text, length);
	struct function_list *list;

	for (struct hash_link *link = hash_first(&lists->by_text, hash); link;
	     link = hash_next(link)) {
		list = CONTAINER_OF(link, struct function_list, by_text);
		if (list->length == length && memcmp(list->text, text, length) == 0)
			return list;
	}

	list = lists->bytes < MOST_BYTES ? calloc(1, sizeof(*list) + length) : NULL;
	if (!list)
		return NULL;
	list->length = length;
	memcpy(list->text, text, length);
	lists->bytes += sizeof(*list) + length;
	hash_insert(&lists->by_text, &list->by_text, hash);
	STAILQ_INSERT_TAIL(&lists->all, list, link);
	return list;
}

void function_lists_add(struct function_lists *lists, pid_t pid, const char *text, size_t length,
			unsigned recording)
{
	struct function_list *list = find_or_make(lists, text, length);

	lists->recording = 0;
	if (list && list->senders.count == list->senders.room)
		forget_ended(&list->senders);
	if (list && pids_add(&list->senders, pid))
		list->sent_in = recording;
	else
		lists->lost++;
}

/* Returns whether the list is still of use. */
static bool record(struct function_list *list, struct trace_feed *feed, unsigned recording)
{
	struct pids *senders = &list->senders;

	if (list->recording == recording)
		return true;
	if (list->sent_in != recording)
		forget_ended(senders);
	if (senders->count > 0)
		trace_functions(feed, senders->list[senders->count - 1], list->text, list->length);
	list->recording = recording;
	return senders->count > 0;
}

void function_lists_record(struct function_lists *lists, struct trace_feed *feed,
			   unsigned recording)
{
	struct function_list *list = STAILQ_FIRST(&lists->all);

	if (lists->recording == recording)
		return;
	STAILQ_INIT(&lists->all);
	for (struct function_list *next; list; list = next) {
		next = STAILQ_NEXT(list, link);
		if (record(list, feed, recording)) {
			STAILQ_INSERT_TAIL(&lists->all, list, link);
		} else {
			lists->bytes -= sizeof(*list) + list->length;
			hash_remove(&lists->by_text, &list->by_text);
			free_list(list);
		}
	}
	trace_lost_spans(feed, lists->lost);
	lists->lost = 0;
	lists->recording = recording;
}
