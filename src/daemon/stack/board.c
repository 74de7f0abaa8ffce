#include "daemon/stack/board.h"

#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/util.h"

#define READ_ATTEMPTS 4
#define HUNG_AFTER_NS (10 * NS_PER_MS)

static size_t size_for(unsigned mounts)
{
	return sizeof(struct board) + mounts * sizeof(struct board_mount);
}

struct board *board_new(const struct stacks_mount *mounts, unsigned count)
{
	struct board *board = mmap(NULL, size_for(count), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (board == MAP_FAILED)
		return NULL;

	board->mount_count = count;
	for (unsigned i = 0; i < count; i++) {
		snprintf(board->mounts[i].point, PATH_MAX, "%s", mounts[i].point);
		board->mounts[i].source_fd = mounts[i].source_fd;
	}
	return board;
}

void board_free(struct board *board)
{
	if (board)
		munmap(board, size_for(board->mount_count));
}

uint32_t board_place(struct board *board, pid_t tid, int64_t lead_ns)
{
	uint32_t ticket = board->placed + 1 ?: 1;
	struct board_order *order = &board->orders[ticket % BOARD_SLOTS];

	order->tid = tid;
	order->lead_ns = lead_ns;
	order->ticket = ticket;
	board->placed = ticket;
	syscall(SYS_futex, &board->placed, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
	return ticket;
}

/* An unwinder may have been led astray by what it read. */
static void make_sound(struct record_stack *stack)
{
	unsigned count = 0;

	stack->note[sizeof(stack->note) - 1] = stack->frames[sizeof(stack->frames) - 1] = '\0';
	for (size_t at = 0; count < stack->count && at < sizeof(stack->frames); count++)
		at += strlen(stack->frames + at) + 1;
	stack->count = count;
	if (stack->own >= (int)count)
		stack->own = -1;
}

bool board_read(struct board *board, uint32_t ticket, struct posting *posting)
{
	struct board_order *order = &board->orders[ticket % BOARD_SLOTS];

	for (int i = 0; ticket && order->ticket == ticket && i < READ_ATTEMPTS; i++) {
		unsigned edition = order->edition;

		*posting = board->postings[ticket % BOARD_SLOTS][edition % 2];
		if (atomic_fetch_add(&order->edition, 0) != edition)
			continue;
		make_sound(&posting->taken.stack);
		return posting->ticket == ticket;
	}
	return false;
}

void board_await(struct board *board, uint32_t placed, int64_t timeout_ns)
{
	struct timespec timeout = clock_timespec(timeout_ns);

	syscall(SYS_futex, &board->placed, FUTEX_WAIT, placed, timeout_ns ? &timeout : NULL, NULL,
		0);
}

bool board_take(struct board *board, uint32_t *ticket, pid_t *tid)
{
	for (uint32_t last = board->taken; last != board->placed; last = board->taken) {
		const struct board_order *order = &board->orders[(last + 1) % BOARD_SLOTS];

		*ticket = last + 1;
		*tid = order->tid;
		if (atomic_compare_exchange_strong(&board->taken, &last, *ticket) &&
		    order->ticket == *ticket)
			return true;
	}
	return false;
}

void board_post(struct board *board, const struct posting *posting)
{
	struct board_order *order = &board->orders[posting->ticket % BOARD_SLOTS];

	if (order->ticket != posting->ticket)
		return;
	board->postings[posting->ticket % BOARD_SLOTS][(order->edition + 1) % 2] = *posting;
	order->edition++;
}

void board_turn_to(struct desk *desk, struct matter matter)
{
	desk->matter = matter;
	desk->since_ns = clock_now_ns();
}

bool board_is_hung(const struct board *board, const struct desk *desk, uint64_t device)
{
	for (const struct desk *other = board->desks; other < board->desks + BOARD_DESKS; other++) {
		int64_t since_ns = other->since_ns;

		if (other != desk && since_ns && other->matter.device == device &&
		    clock_now_ns() - since_ns > HUNG_AFTER_NS && !proc_is_runnable(other->pid))
			return true;
	}
	return false;
}

bool board_is_fatal(const struct board *board, struct matter matter)
{
	for (unsigned i = 0; i < MIN(board->fatal_count, BOARD_FATAL); i++)
		if (board->fatal[i].device == matter.device &&
		    board->fatal[i].inode == matter.inode &&
		    board->fatal[i].from_memory == matter.from_memory)
			return true;
	return false;
}
