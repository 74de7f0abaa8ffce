#include "daemon/life/state.h"

enum daemon_phase daemon_advance(struct daemon *daemon, enum daemon_phase phase)
{
	enum daemon_phase before = daemon->phase;

	while (before < phase && !atomic_compare_exchange_weak(&daemon->phase, &before, phase))
		continue;
	return before;
}

bool daemon_is_ending(const struct daemon *daemon)
{
	return daemon->phase >= DAEMON_ENDING;
}

const char *daemon_path_prefix(const struct daemon *daemon)
{
	const char *point = daemon->mounts->place->point;

	return daemon->plan.count > 1 || !point[1] ? "" : point;
}

static void add_state(struct server_state *sum, const struct server_state *one)
{
	sum->ready &= one->ready;
	sum->disconnected &= one->disconnected;
	tally_merge(&sum->answered, &one->answered);
	sum->workers += one->workers;
	sum->invalidations += one->invalidations;
	sum->busy += one->busy;
	sum->overdue += one->overdue;
	if (one->oldest_writeback_ns &&
	    (!sum->oldest_writeback_ns || one->oldest_writeback_ns < sum->oldest_writeback_ns))
		sum->oldest_writeback_ns = one->oldest_writeback_ns;
}

struct server_state daemon_state(struct daemon *daemon)
{
	struct server_state sum = {.ready = true, .disconnected = true};

	FOR_EACH_MOUNT(mount, daemon) {
		struct server_state one = server_state(mount->server);

		add_state(&sum, &one);
	}
	spans_add_totals(daemon->monitor.spans, &sum.answered);
	return sum;
}

struct snapshots daemon_snapshots(struct daemon *daemon)
{
	struct snapshots snapshots = {0};

	FOR_EACH_MOUNT(mount, daemon)
		server_add_snapshots(mount->server, &snapshots);
	spans_add_snapshots(daemon->monitor.spans, &snapshots);
	snapshots_complete(&snapshots);
	return snapshots;
}

size_t daemon_each_open_file(struct daemon *daemon, void (*visit)(const struct open_file *, void *),
			     void *context)
{
	size_t count = 0;

	FOR_EACH_MOUNT(mount, daemon)
		count += fs_each_open_file(mount->fs, visit, context);
	return count;
}
