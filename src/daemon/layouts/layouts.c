#include "daemon/layouts/layouts.h"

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
#define STOP_PATIENCE_NS (1500 * NS_PER_MS)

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
	uint64_t opening;
	int64_t time_ns;
	const char *now_at; /* its path, or the new one. It lies in TEXT */
	char path[];
};

struct layouts {
	struct tracer *tracer;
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
	struct known {
		uint64_t told;
		uint64_t missed;
		int64_t missed_ns;
	} known[SLOTS];
	char value[LOV_MAX];
};

static const struct store *store_of(const struct layouts *layouts, const char *path)
{
	const struct store *found = NULL;

	for (const struct store *at = layouts->stores; at < layouts->stores + layouts->store_count;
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

static void record(struct layouts *layouts, const struct store *store,
		   const struct question *question, const struct lov_component *component)
{
	AUTO_JSON json_t *keys = json_object();
	json_t *targets = name_targets(store, component), *servers = json_array(), *name;
	size_t i;

	json_array_foreach(targets, i, name)
		json_array_append_new(servers, printable_json(servers_address(
						       &layouts->osts, json_string_value(name))));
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
				    servers_find_suspects(&layouts->osts, targets,
							  op == OP_FSYNC || op == OP_CLOSE));
	}
	trace_layout(layouts->feed, keys, question->time_ns);
}

static void answer(struct layouts *layouts, struct question *question)
{
	const struct store *store = store_of(layouts, question->now_at);
	uint64_t hash = hash_bytes(tracer_recordings(layouts->tracer), question->path,
				   strlen(question->path));
	struct known *known = &layouts->known[hash % SLOTS];
	char path[2 * PATH_MAX];
	struct lov lov;

	if (!store || (question->reason == FOR_RENAME && known->missed != hash))
		return;
	if (question->reason == FOR_RENAME)
		question->time_ns = known->missed_ns;
	snprintf(path, sizeof(path), "%s%s", store->way, question->now_at + strlen(store->path));

	ssize_t size = lgetxattr(path, LOV_ATTRIBUTE, layouts->value, sizeof(layouts->value));
	known->missed = size < 0 ? hash : 0;
	known->missed_ns = question->time_ns;
	lov_parse(&lov, layouts->value, (size_t)MAX(size, 0));

	struct opening *opening = &layouts->openings[question->opening % SLOTS];
	if (question->reason == FOR_TRANSFER && opening->key == question->opening)
		opening->settled_end = lov.settled_end;
	hash = hash_bytes(hash, layouts->value, (size_t)MAX(size, 0));
	if (hash == known->told && question->reason != FOR_WAIT)
		return;
	known->told = hash;
	for (size_t i = 0; i < lov.count; i++)
		record(layouts, store, question, &lov.components[i]);
}

static void *serve(void *argument)
{
	struct layouts *layouts = argument;

	pthread_mutex_lock(&layouts->lock);
	while (layouts->queued > 0 || !layouts->stopping) {
		struct question *question = STAILQ_FIRST(&layouts->queue);

		if (!question) {
			pthread_cond_wait(&layouts->changed, &layouts->lock);
			continue;
		}
		STAILQ_REMOVE_HEAD(&layouts->queue, link);
		layouts->queued--;
		pthread_mutex_unlock(&layouts->lock);
		answer(layouts, question);
		free(question);
		pthread_mutex_lock(&layouts->lock);
	}
	layouts->running = false;
	pthread_cond_broadcast(&layouts->changed);
	pthread_mutex_unlock(&layouts->lock);
	return NULL;
}

static void ask(struct layouts *layouts, enum reason reason, const struct record_request *request,
		uint64_t opening)
{
	const char *now_at = reason == FOR_RENAME ? request->new_path : request->path;
	if (!now_at || request->deleted || !store_of(layouts, now_at))
		return;

	struct question *question =
		malloc(sizeof(*question) + strlen(request->path) + strlen(now_at) + 2);
	if (!question)
		return;
	*question = (struct question){.reason = reason,
				      .op = request->op,
				      .opening = opening,
				      .time_ns = request->start_ns};

	char *second = stpcpy(question->path, request->path) + 1;
	question->now_at = memcpy(second, now_at, strlen(now_at) + 1);

	pthread_mutex_lock(&layouts->lock);
	if (!layouts->running && !layouts->stopping)
		layouts->running = thread_start(NULL, "flowfs-layouts", serve, layouts) == 0;
	if (layouts->running && !layouts->stopping && layouts->queued < MOST_QUEUED) {
		STAILQ_INSERT_TAIL(&layouts->queue, question, link);
		layouts->queued++;
		question = NULL;
		pthread_cond_broadcast(&layouts->changed);
	}
	pthread_mutex_unlock(&layouts->lock);
	free(question);
}

/* Each opening is looked at, since another host may have made a new file of that name. */
void layouts_note(struct layouts *layouts, const struct record_request *request, int64_t ret)
{
	if (!layouts || !request->path || ret < 0)
		return;
	if (request->op == OP_RENAME)
		ask(layouts, FOR_RENAME, request, 0);
	if ((request->op != OP_READ && request->op != OP_WRITE) || ret == 0)
		return;

	uint64_t key =
		hash_mix(tracer_recordings(layouts->tracer),
			 request->open_flow ?: hash_bytes(0, request->path, strlen(request->path)));
	struct opening *opening = &layouts->openings[key % SLOTS];
	if (opening->key == key &&
	    (request->op == OP_READ || request->offset <= opening->settled_end - ret))
		return;
	opening->settled_end = INT64_MAX;
	opening->key = key;
	ask(layouts, FOR_TRANSFER, request, key);
}

void layouts_note_wait(struct layouts *layouts, const struct record_request *request)
{
	if (layouts && request->path && !request->name && op_may_wait_for_data(request->op) &&
	    tracer_categories(layouts->tracer))
		ask(layouts, FOR_WAIT, request, 0);
}

struct search {
	struct layouts **layouts;
	struct tracer *tracer;
	const char *directory;
	size_t prefix_length;
	int root_fd;
};

static struct layouts *layouts_new(struct tracer *tracer)
{
	struct layouts *layouts = calloc(1, sizeof(*layouts));
	struct trace_feed *feed = layouts ? trace_feed_new(tracer, false) : NULL;

	if (!feed) {
		free(layouts);
		return NULL;
	}
	layouts->tracer = tracer;
	layouts->feed = feed;
	layouts->osts = SERVERS_INIT;
	pthread_mutex_init(&layouts->lock, NULL);
	pthread_cond_init(&layouts->changed, NULL);
	STAILQ_INIT(&layouts->queue);
	return layouts;
}

/* A client's source is like "10.0.0.1@tcp:/scratch", perhaps with a subdirectory. */
static void add_store(const struct search *search, const struct mount_entry *entry,
		      const char *point)
{
	const char *name = strcmp(entry->type, "lustre") == 0 ? strstr(entry->source, ":/") : NULL;
	if (!name)
		return;

	struct layouts *layouts = *search->layouts =
		*search->layouts ?: layouts_new(search->tracer);
	if (!layouts || layouts->store_count == MOST_STORES)
		return;

	struct store *store = &layouts->stores[layouts->store_count++];
	text_append(store->name, sizeof(store->name), "%.*s", (int)strcspn(name + 2, "/"),
		    name + 2);
	text_append(store->path, sizeof(store->path), "%s",
		    point[1] ? point + search->prefix_length : "");
	if (search->root_fd < 0) {
		text_append(store->way, sizeof(store->way), "%s", point);
		return;
	}

	int fd = layouts->fds[layouts->fd_count++] = fcntl(search->root_fd, F_DUPFD_CLOEXEC, 0);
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

void layouts_add_store(struct layouts **layouts, struct tracer *tracer, const char *directory,
		       size_t prefix_length, int root_fd, const struct mount_entry *backing)
{
	struct search search = {layouts, tracer, directory, prefix_length, root_fd};

	add_store(&search, backing, directory);
	mounts_each(add_if_below, &search);
}

bool layouts_stop(struct layouts *layouts)
{
	int64_t until_ns = clock_now_ns() + STOP_PATIENCE_NS;

	if (!layouts)
		return true;
	pthread_mutex_lock(&layouts->lock);
	layouts->stopping = true;
	pthread_cond_broadcast(&layouts->changed);
	while (layouts->running && thread_wait_until(&layouts->changed, &layouts->lock, until_ns))
		;
	bool stopped = !layouts->running;
	pthread_mutex_unlock(&layouts->lock);
	return stopped;
}

void layouts_free(struct layouts *layouts)
{
	if (!layouts)
		return;
	for (size_t i = 0; i < layouts->fd_count; i++)
		cleanup_close(&layouts->fds[i]);
	servers_free(&layouts->osts);
	trace_feed_free(layouts->feed);
	free(layouts);
}
