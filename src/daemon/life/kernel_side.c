#include "daemon/life/kernel_side.h"

#include "daemon/kernel/kernel.h"
#include "daemon/life/blocked.h"
#include "daemon/life/messages.h"

/* Perf events may have one part in this many of the descriptors that the callers' files share. */
#define DESCRIPTOR_SHARE 4

struct kernel_side {
	struct daemon *daemon;
	struct kernel *kernel;
	atomic_long descriptors_left;
	struct kernel_directory directories[];
};

static void list_job(void *context, struct pids *pids)
{
	blocked_list_job(((struct kernel_side *)context)->daemon->blocked, pids);
}

static bool take_from(atomic_long *left, long count)
{
	if (atomic_fetch_sub(left, count) >= count || count < 0)
		return true;
	*left += count;
	return false;
}

static bool take_descriptors(void *context, long count)
{
	struct kernel_side *side = context;

	if (!take_from(&side->descriptors_left, count))
		return false;
	if (take_from(&side->daemon->engine.fds_left, count))
		return true;
	side->descriptors_left += count;
	return false;
}

void kernel_side_start(struct daemon *daemon)
{
	size_t count = daemon->plan.count;
	struct kernel_side *side = calloc(1, sizeof(*side) + count * sizeof(side->directories[0]));

	if (side) {
		side->daemon = daemon;
		side->descriptors_left = daemon->engine.fds_left / DESCRIPTOR_SHARE;
		FOR_EACH_DIRECTORY(mount, daemon)
		side->directories[mount - daemon->mounts] = (struct kernel_directory){
			mount->place->point, mount->place->identity.device, &mount->backing};
		side->kernel = kernel_start(&(struct kernel_setup){
			.tracer = daemon->tracer,
			.log = daemon->log,
			.callers = daemon->monitor.callers,
			.directories = side->directories,
			.count = count,
			.descendants = daemon->plan.for_run,
			.list = list_job,
			.take_descriptors = take_descriptors,
			.context = side,
		});
	}
	if (!side || !side->kernel) {
		daemon_tell(daemon, "out of memory: traces will lack the kernel's side");
		free(side);
		return;
	}
	daemon->kernel_side = side;
}

void kernel_side_expect_command(struct kernel_side *side)
{
	if (side && side->daemon->plan.for_run)
		kernel_expect_command(side->kernel);
}

bool kernel_side_free(struct kernel_side *side)
{
	if (side && !kernel_free(side->kernel))
		return false;
	free(side);
	return true;
}
