/* The category store: each second, the counters of whatever holds the directories. */
#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "daemon/kernel/counters.h"
#include "daemon/kernel/devices.h"
#include "daemon/kernel/recorder.h"
#include "daemon/kernel/records.h"

#define PERIOD_NS NS_PER_S

/* The kernel's times move in ticks, so a last interval that is shorter would be noise. */
#define SHORTEST_NS (10 * NS_PER_MS)

/* One device or NFS mount of one directory, or the host's pressure. */
struct gauge {
	const struct counter_kind *kind;
	struct counter_key key;
	const char *path;
	const char *device;
	int64_t read_ns; /* 0 if TOTALS are not known */
	struct counter_totals totals;
};

struct store {
	struct recorder *recorder;
	struct devices *devices; /* for each directory */
	struct gauge *gauges;
	size_t count;
};

struct reading {
	struct trace_feed *feed;
	struct record_counter record;
};

static void write_value(void *context, const char *name, double value, const char *unit)
{
	struct reading *reading = context;

	reading->record.name = name;
	reading->record.value = value;
	reading->record.unit = unit;
	trace_counter(reading->feed, &reading->record);
}

static void read_gauge(struct store *store, struct gauge *gauge, const char *text, int64_t now_ns)
{
	struct counter_totals totals = {0};
	struct reading reading = {
		store->recorder->feed,
		{gauge->read_ns, now_ns - gauge->read_ns, .path = gauge->path, gauge->device},
	};

	if (!gauge->kind->parse(text, &gauge->key, &totals))
		return;
	if (gauge->read_ns && reading.record.dur_ns >= SHORTEST_NS && !store->recorder->forsaken)
		counters_compare(gauge->kind, &gauge->totals, &totals, reading.record.dur_ns,
				 write_value, &reading);
	gauge->totals = totals;
	gauge->read_ns = now_ns;
}

static void read_gauges(struct store *store)
{
	static const struct counter_kind *const kinds[] = {&disk_counters, &nfs_counters,
							   &pressure_counters};

	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		AUTO_FREE char *text = NULL;
		int64_t now_ns = clock_now_ns();

		for (struct gauge *gauge = store->gauges; gauge < store->gauges + store->count;
		     gauge++)
			if (gauge->kind == kinds[i] &&
			    (text || proc_read_path(kinds[i]->file, &text) >= 0))
				read_gauge(store, gauge, text, now_ns);
	}
}

static const char *traced_path(const struct kernel_setup *setup, size_t index)
{
	return setup->count > 1 ? setup->directories[index].point : "/";
}

static void add_gauges(struct store *store, size_t index)
{
	const struct kernel_setup *setup = store->recorder->setup;
	const struct mount_entry *entry = setup->directories[index].store;
	struct devices *devices = &store->devices[index];
	const char *path = traced_path(setup, index);

	if (strcmp(entry->type, "nfs") == 0 || strcmp(entry->type, "nfs4") == 0) {
		store->gauges[store->count++] = (struct gauge){
			&nfs_counters, {.point = entry->point}, .path = path, entry->source};
		return;
	}
	devices_find(devices, entry, "/sys");
	for (const struct device *device = devices->list; device < devices->list + devices->count;
	     device++)
		store->gauges[store->count++] = (struct gauge){
			&disk_counters, {.device = device->number}, .path = path, device->name};
}

static void name_silent_stores(const struct store *store)
{
	const struct kernel_setup *setup = store->recorder->setup;

	for (size_t index = 0; index < setup->count; index++) {
		const char *path = traced_path(setup, index);
		bool counted = false;

		for (size_t i = 1; i < store->count; i++)
			counted |= store->gauges[i].read_ns &&
				   strcmp(store->gauges[i].path, path) == 0;
		if (!counted)
			log_message(
				setup->log,
				"note: the store of %s (%s) is neither a block device nor NFS, so it has no counters%s",
				setup->directories[index].point,
				setup->directories[index].store->type,
				store->gauges[0].read_ns
					? "; the host's I/O pressure is still recorded"
					: "");
	}
}

static void rest(struct recorder *recorder, int64_t until_ns)
{
	for (int64_t left_ns; !recorder->ending && (left_ns = until_ns - clock_now_ns()) > 0;) {
		eventfd_t ignored;

		if (poll(&(struct pollfd){recorder->wake_fd, POLLIN, 0}, 1,
			 (int)howmany(left_ns, NS_PER_MS)) > 0)
			eventfd_read(recorder->wake_fd, &ignored);
	}
}

void store_work(struct recorder *recorder)
{
	size_t directories = recorder->setup->count;
	AUTO_FREE struct devices *devices = calloc(directories, sizeof(*devices));
	AUTO_FREE struct gauge *gauges = calloc(1 + directories * MOST_DEVICES, sizeof(*gauges));
	struct store store = {recorder, devices, gauges, 1};

	if (!devices || !gauges) {
		log_message(recorder->setup->log,
			    "out of memory: the trace will lack the store's counters");
		return;
	}
	gauges[0].kind = &pressure_counters;
	for (size_t i = 0; i < directories; i++)
		add_gauges(&store, i);
	read_gauges(&store);
	name_silent_stores(&store);
	recorder_reach(recorder, RECORDER_WATCHING);

	for (bool last = false; !last; read_gauges(&store)) {
		rest(recorder, clock_now_ns() + PERIOD_NS);
		last = recorder->ending;
	}
}
