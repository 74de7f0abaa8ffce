#include "daemon/layouts/locator.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/queue.h>
#include <sys/xattr.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/thread.h"
#include "daemon/layouts/lov.h"
#include "daemon/layouts/servers.h"
#include "daemon/trace/spans.h"

#define MOST_STORES 32
#define MOST_QUEUED 16384
#define SLOTS 4096
#define STOP_PATIENCE_NS (2 * NS_PER_S)

/* A Lustre mount, as far as it is traced. */
struct store {
	char path[PATH_MAX]; /* as in records, but empty for their root */
	char name[32];       /* of the filesystem */
	char way[PATH_MAX];  /* to PATH, for us */
};

enum reason {
	FOR_TRANSFER,
	FOR_RENAME, /* its layout may have been looked for too late */
	FOR_WAIT,
};

struct question {
	STAILQ_ENTRY(question) link;
	enum reason reason;
	enum op op;
	bool is_injected;
	int64_t offset, size; /* of a transfer; the size is 0 for any other request */
	uint64_t opening;
	int64_t time_ns;
	const char *now_at; /* its path, or the new one. It lies in TEXT */
	char path[];
};

struct locator {
	struct tracer *tracer;
	struct log *log;
	size_t store_count;
	struct store stores[MOST_STORES];
	int fds[MOST_STORES];
	size_t fd_count;

	/* Direct-mapped. One that is pushed out costs another look. */
	struct opening {
		_Atomic uint64_t key;
		_Atomic int64_t settled_end;
	} openings[SLOTS];

	pthread_mutex_t lock; /* guards what follows */
	pthread_cond_t changed;
	STAILQ_HEAD(, question) queue;
	size_t queued;
	bool running;
	bool stopping;

	/* The thread's. By the hash of a path: that of its last record, and when it was missed. */
	struct trace_feed *feed;
	struct intern osts;
	uint64_t last_told;
	struct known {
		uint64_t told;
		uint64_t missed;
		int64_t missed_ns;
	} known[SLOTS];
	char value[LOV_MAX];
};

static const struct store *store_of(const struct locator *locator, const char *path)
{
	const struct store *found = NULL;

	for (const struct store *at = locator->stores; at < locator->stores + locator->store_count;
	     at++)
		if ((!*at->path || path_is_within(path, at->path)) &&
		    (!found || strlen(at->path) >= strlen(found->path)))
			found = at;
	return found;
}

static json_t *name_targets(const struct store *store, const struct lov_component *component)
{
	json_t *names = json_array();

	for (unsigned i = 0; i < component->stripes; i++)
		json_array_append_new(
			names, json_sprintf("%s-OST%04x", store->name, lov_target(component, i)));
	return names;
}

/* Once for each OST in a row, since a hang brings many waits. */
static void tell(struct locator *locator, const struct question *question,
		 const struct lov_component *component, const json_t *keys)
{
	const json_t *name = json_array_get(json_object_get(keys, "suspects"), 0);
	int64_t stripe = question->offset / component->stripe_size;

	if (!name && question->size && component->stripes && question->offset >= component->start &&
	    question->offset < component->end &&
	    question->offset % component->stripe_size + question->size <= component->stripe_size)
		name = json_array_get(json_object_get(keys, "targets"),
				      (size_t)(stripe % component->stripes));

	const char *target = json_string_value(name);
	uint64_t hash = target ? hash_bytes(0, target, strlen(target)) : 0;
	if (!target || question->is_injected || hash == locator->last_told)
		return;
	locator->last_told = hash;

	const char *server = servers_address(&locator->osts, target);
	log_message(locator->log, "operation '%s' of %s waits for %s%s%s",
		    op_table[question->op].name, question->path, target, *server ? " on " : "",
		    server);
}

static void record(struct locator *locator, const struct store *store,
		   const struct question *question, const struct lov_component *component)
{
	AUTO_JSON json_t *keys = json_object();
	json_t *targets = name_targets(store, component), *servers = json_array(), *name;
	size_t i;

	json_array_foreach(targets, i, name)
		json_array_append_new(servers, printable_json(servers_address(
						       &locator->osts, json_string_value(name))));
	member_set_name(keys, "path", question->path);
	if (component->start > 0)
		json_object_set_new(keys, "offset", json_integer(component->start));
	if (component->end < INT64_MAX)
		json_object_set_new(keys, "size", json_integer(component->end - component->start));
	json_object_update_new(keys, json_pack("{s:I,s:o,s:o}", "stripe_size",
					       (json_int_t)component->stripe_size, "targets",
					       targets, "servers", servers));
	if (question->reason == FOR_WAIT) {
		enum op op = question->op;

		json_object_set_new(keys, "suspects",
				    servers_find_suspects(&locator->osts, targets,
							  op == OP_FSYNC || op == OP_CLOSE));
		tell(locator, question, component, keys);
	}
	trace_layout(locator->feed, keys, question->time_ns);
}

static void answer(struct locator *locator, struct question *question)
{
	const struct store *store = store_of(locator, question->now_at);
	uint64_t hash = hash_bytes(tracer_recordings(locator->tracer), question->path,
				   strlen(question->path));
	struct known *known = &locator->known[hash % SLOTS];
	char path[2 * PATH_MAX];
	struct lov lov;

	if (!store || (question->reason == FOR_RENAME && known->missed != hash))
		return;
	if (question->reason == FOR_RENAME)
		question->time_ns = known->missed_ns;
	snprintf(path, sizeof(path), "%s%s", store->way, question->now_at + strlen(store->path));

	ssize_t size = lgetxattr(path, LOV_ATTRIBUTE, locator->value, sizeof(locator->value));
	known->missed = size < 0 ? hash : 0;
	known->missed_ns = question->time_ns;
	lov_parse(&lov, locator->value, (size_t)MAX(size, 0));

	struct opening *opening = &locator->openings[question->opening % SLOTS];
	if (question->reason == FOR_TRANSFER && opening->key == question->opening)
		opening->settled_end = lov.settled_end;
	hash = hash_bytes(hash, locator->value, (size_t)MAX(size, 0));
	if (hash == known->told && question->reason != FOR_WAIT)
		return;
	known->told = hash;
	for (size_t i = 0; i < lov.count; i++)
		record(locator, store, question, &lov.components[i]);
}

static void *serve(void *argument)
{
	struct locator *locator = argument;

	pthread_mutex_lock(&locator->lock);
	while (locator->queued > 0 || !locator->stopping) {
		struct question *question = STAILQ_FIRST(&locator->queue);

		if (!question) {
			pthread_cond_wait(&locator->changed, &locator->lock);
			continue;
		}
		STAILQ_REMOVE_HEAD(&locator->queue, link);
		locator->queued--;
		pthread_mutex_unlock(&locator->lock);
		answer(locator, question);
		free(question);
		pthread_mutex_lock(&locator->lock);
	}
	locator->running = false;
	pthread_cond_broadcast(&locator->changed);
	pthread_mutex_unlock(&locator->lock);
	return NULL;
}

static void ask(struct locator *locator, enum reason reason, const struct record_request *request,
		uint64_t opening)
{
	bool is_transfer = request->op == OP_READ || request->op == OP_WRITE;
	const char *now_at = reason == FOR_RENAME ? request->new_path : request->path;
	if (!now_at || request->deleted || !store_of(locator, now_at))
		return;

	struct question *question =
		malloc(sizeof(*question) + strlen(request->path) + strlen(now_at) + 2);
	if (!question)
		return;
	*question = (struct question){.reason = reason,
				      .op = request->op,
				      .is_injected = request->injected,
				      .offset = request->offset,
				      .size = is_transfer && request->has & HAS_OFFSET
						      ? (int64_t)MIN(request->size, INT32_MAX)
						      : 0,
				      .opening = opening,
				      .time_ns = request->start_ns};

	char *second = stpcpy(question->path, request->path) + 1;
	question->now_at = memcpy(second, now_at, strlen(now_at) + 1);

	pthread_mutex_lock(&locator->lock);
	if (!locator->running && !locator->stopping)
		locator->running = thread_start(NULL, "flowfs-layouts", serve, locator) == 0;
	if (locator->running && !locator->stopping && locator->queued < MOST_QUEUED) {
		STAILQ_INSERT_TAIL(&locator->queue, question, link);
		locator->queued++;
		question = NULL;
		pthread_cond_broadcast(&locator->changed);
	}
	pthread_mutex_unlock(&locator->lock);
	free(question);
}

/* Each opening is looked at, since another host may have made a new file of that name. */
void locator_note(struct locator *locator, const struct record_request *request, int64_t ret)
{
	if (!locator || !request->path || ret < 0)
		return;
	if (request->op == OP_RENAME)
		ask(locator, FOR_RENAME, request, 0);
	if ((request->op != OP_READ && request->op != OP_WRITE) || ret == 0)
		return;

	uint64_t key =
		hash_mix(~(uint64_t)tracer_recordings(locator->tracer),
			 request->open_flow ?: hash_bytes(0, request->path, strlen(request->path)));
	struct opening *opening = &locator->openings[key % SLOTS];
	if (opening->key == key &&
	    (request->op == OP_READ || request->offset <= opening->settled_end - ret))
		return;
	opening->settled_end = INT64_MAX;
	opening->key = key;
	ask(locator, FOR_TRANSFER, request, key);
}

void locator_note_wait(struct locator *locator, const struct record_request *request)
{
	if (locator && request->path && !request->name && op_may_wait_for_data(request->op) &&
	    tracer_categories(locator->tracer))
		ask(locator, FOR_WAIT, request, 0);
}

struct search {
	struct locator **locator;
	struct tracer *tracer;
	struct log *log;
	const char *directory;
	size_t prefix_length;
	int root_fd;
};

static struct locator *locator_new(struct tracer *tracer, struct log *log)
{
	struct locator *locator = calloc(1, sizeof(*locator));
	struct trace_feed *feed = locator ? trace_feed_new(tracer, false) : NULL;

	if (!feed) {
		free(locator);
		return NULL;
	}
	locator->tracer = tracer;
	locator->log = log;
	locator->feed = feed;
	locator->osts = SERVERS_INIT;
	pthread_mutex_init(&locator->lock, NULL);
	pthread_cond_init(&locator->changed, NULL);
	STAILQ_INIT(&locator->queue);
	return locator;
}

/* A client's source is like "10.0.0.1@tcp:/scratch", perhaps with a subdirectory. */
static void add_store(const struct search *search, const struct mount_entry *entry,
		      const char *point)
{
	const char *name = strcmp(entry->type, "lustre") == 0 ? strstr(entry->source, ":/") : NULL;
	if (!name)
		return;

	struct locator *locator = *search->locator =
		*search->locator ?: locator_new(search->tracer, search->log);
	if (!locator || locator->store_count == MOST_STORES)
		return;

	struct store *store = &locator->stores[locator->store_count++];
	text_append(store->name, sizeof(store->name), "%.*s", (int)strcspn(name + 2, "/"),
		    name + 2);
	text_append(store->path, sizeof(store->path), "%s",
		    point[1] ? point + search->prefix_length : "");
	if (search->root_fd < 0) {
		text_append(store->way, sizeof(store->way), "%s", point);
		return;
	}

	int fd = locator->fds[locator->fd_count++] = fcntl(search->root_fd, F_DUPFD_CLOEXEC, 0);
	text_append(store->way, sizeof(store->way), "%s%s", proc_fd_path(fd).text,
		    point + strlen(search->directory));
}

static void add_if_below(const struct mount_entry *entry, void *context)
{
	const struct search *search = context;

	if (path_is_within(entry->point, search->directory) &&
	    strcmp(entry->point, search->directory) != 0)
		add_store(search, entry, entry->point);
}

void locator_add_store(struct locator **locator, struct tracer *tracer, struct log *log,
		       const char *directory, size_t prefix_length, int root_fd,
		       const struct mount_entry *backing)
{
	struct search search = {locator, tracer, log, directory, prefix_length, root_fd};

	add_store(&search, backing, directory);
	mounts_each(add_if_below, &search);
}

bool locator_stop(struct locator *locator)
{
	int64_t until_ns = clock_now_ns() + STOP_PATIENCE_NS;

	if (!locator)
		return true;
	pthread_mutex_lock(&locator->lock);
	locator->stopping = true;
	pthread_cond_broadcast(&locator->changed);
	while (locator->running && thread_wait_until(&locator->changed, &locator->lock, until_ns))
		;
	bool stopped = !locator->running;
	pthread_mutex_unlock(&locator->lock);
	return stopped;
}

void locator_free(struct locator *locator)
{
	if (!locator)
		return;
	for (size_t i = 0; i < locator->fd_count; i++)
		cleanup_close(&locator->fds[i]);
	servers_free(&locator->osts);
	trace_feed_free(locator->feed);
	free(locator);
}
