#include "daemon/stack/sample.h"

#include <linux/perf_event.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "daemon/stack/machine.h"

#define PERIOD_NS 50000
#define PATIENCE_MS 25
#define BUFFER_BYTES (64 * KIB)
#define STACK_BYTES (60 * KIB)

struct sample {
	struct perf_event_header header;
	uint64_t abi;
	uint64_t registers[MACHINE_SAMPLED];
	uint64_t size;
	unsigned char stack[]; /* and then how much of it is filled */
};

static bool take_from(const struct sample *sample, struct registers *registers,
		      struct excerpt *stack)
{
	uint64_t filled;

	if (sample->header.type != PERF_RECORD_SAMPLE || sample->abi != PERF_SAMPLE_REGS_ABI_64 ||
	    sample->size == 0 || sample->size > STACK_BYTES)
		return false;
	memcpy(&filled, sample->stack + sample->size, sizeof(filled));
	*registers = machine_from_sample(sample->registers);
	stack->start = registers->sp;
	stack->size = MIN(filled, sample->size);
	memcpy(stack->bytes, sample->stack, stack->size);
	return true;
}

bool sample_running(pid_t tid, struct registers *registers, struct excerpt *stack)
{
	struct perf_event_attr wanted = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(wanted),
		.config = PERF_COUNT_SW_TASK_CLOCK,
		.sample_period = PERIOD_NS,
		.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
		.sample_regs_user = MACHINE_SAMPLE_MASK,
		.sample_stack_user = STACK_BYTES,
		.disabled = true,
		.exclude_kernel = true,
		.exclude_hv = true,
		.wakeup_events = 1,
	};
	AUTO_CLOSE int fd =
		(int)syscall(SYS_perf_event_open, &wanted, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
	size_t page_size = (size_t)getpagesize();
	size_t size = page_size + BUFFER_BYTES;
	char *ring =
		fd < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (ring == MAP_FAILED)
		return false;

	/* The event turns itself off after one sample. */
	bool taken = ioctl(fd, PERF_EVENT_IOC_REFRESH, 1) == 0 &&
		     poll(&(struct pollfd){fd, POLLIN, 0}, 1, PATIENCE_MS) > 0 &&
		     __atomic_load_n(&((struct perf_event_mmap_page *)ring)->data_head,
				     __ATOMIC_ACQUIRE) > 0 &&
		     take_from((const struct sample *)(ring + page_size), registers, stack);
	munmap(ring, size);
	return taken;
}
