#include "daemon/stack/stacks.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/util.h"
#include "daemon/stack/unwinder.h"

#define LONGEST_LEAD_NS (2 * NS_PER_S)
#define LONGEST_LAST_LEAD_NS (100 * NS_PER_MS)

/* On average there is one order in this time at most. A whole board of them may come at once. */
#define ORDER_INTERVAL_NS (20 * NS_PER_MS)

/* A thread's request and the spans around it fall due together, and share an order. */
#define RECENT_ORDERS 512
#define LONGEST_SHARING_NS (50 * NS_PER_MS)

struct recent_order {
	pid_t tid;
	uint32_t ticket;
	int64_t placed_ns;
};

struct stacks {
	struct board *board;
	pthread_mutex_t lock; /* guards the rest, and the placing of orders */
	pid_t keeper;         /* 0 once it is stopped */
	int64_t paid_until_ns;
	struct recent_order recent[RECENT_ORDERS];
};

struct stacks *stacks_start(const struct stacks_mount *mounts, unsigned count)
{
	struct stacks *stacks = calloc(1, sizeof(*stacks));
	if (!stacks)
		return NULL;

	pthread_mutex_init(&stacks->lock, NULL);
	stacks->board = board_new(mounts, count);
	stacks->keeper = stacks->board ? unwinder_start(stacks->board) : 0;
	if (stacks->keeper)
		return stacks;
	stacks_free(stacks);
	return NULL;
}

void stacks_set_device(struct stacks *stacks, unsigned mount, dev_t device)
{
	if (stacks)
		stacks->board->mounts[mount].device = device;
}

void stacks_stop(struct stacks *stacks)
{
	if (!stacks)
		return;

	pthread_mutex_lock(&stacks->lock);
	pid_t keeper = stacks->keeper;
	stacks->keeper = 0;
	pthread_mutex_unlock(&stacks->lock);
	if (keeper)
		kill(keeper, SIGKILL);
}

void stacks_free(struct stacks *stacks)
{
	if (!stacks)
		return;
	stacks_stop(stacks);
	board_free(stacks->board);
	pthread_mutex_destroy(&stacks->lock);
	free(stacks);
}

/* Slow requests must not use up what a missed deadline needs. */
static uint32_t place(struct stacks *stacks, const struct stack_need *need, int64_t now_ns)
{
	int64_t credit_ns = ORDER_INTERVAL_NS * BOARD_SLOTS / (need->is_deadline ? 1 : 2);
	struct recent_order *recent = &stacks->recent[need->tid % RECENT_ORDERS];
	uint32_t ticket = 0;

	pthread_mutex_lock(&stacks->lock);
	if (recent->tid == need->tid &&
	    now_ns - recent->placed_ns < MIN(need->limit_ns / 32, LONGEST_SHARING_NS)) {
		ticket = recent->ticket;
	} else if (stacks->keeper && stacks->paid_until_ns - now_ns < credit_ns) {
		stacks->paid_until_ns = MAX(stacks->paid_until_ns, now_ns) + ORDER_INTERVAL_NS;
		ticket = board_place(stacks->board, need->tid, need->due_ns - now_ns);
		*recent = (struct recent_order){need->tid, ticket, now_ns};
	}
	pthread_mutex_unlock(&stacks->lock);
	return ticket;
}

/* Of a thread that moves, the first order has the files read, and the second finds it as it is. */
int64_t stacks_prepare(struct stacks *stacks, struct stack_order *order,
		       const struct stack_need *need, int64_t now_ns)
{
	if (!stacks || need->tid <= 0 || need->due_ns == INT64_MAX || need->due_ns <= now_ns)
		return INT64_MAX;

	int64_t lead_ns = MIN(need->limit_ns / 2, LONGEST_LEAD_NS);
	int64_t at_ns = need->due_ns - lead_ns;
	if (need->moves && order->placed_ns >= at_ns)
		at_ns = need->due_ns - MIN(lead_ns / 4, LONGEST_LAST_LEAD_NS);
	if (order->placed_ns >= at_ns)
		return INT64_MAX;
	if (now_ns < at_ns)
		return at_ns;

	uint32_t ticket = place(stacks, need, now_ns);
	if (ticket) {
		order->tickets[1] = order->tickets[0];
		order->tickets[0] = ticket;
	}
	order->placed_ns = now_ns;
	order->refused = !ticket;
	return INT64_MAX;
}

static int worth(const struct posting *posting)
{
	if (posting->taken.stack.count == 0)
		return 1;
	return posting->is_final ? 3 : 2;
}

void stacks_fetch(struct stacks *stacks, const struct stack_order *order, struct taken_stack *taken)
{
	struct posting posting;
	int best = 0;

	*taken = (struct taken_stack){.stack.own = -1, .call = -1};
	snprintf(taken->stack.note, sizeof(taken->stack.note), "%s",
		 !stacks          ? "flowfs could not start the process that reads stacks"
		 : order->refused ? "too many waits needed a stack at once"
				  : "there was no time to read the stack");
	for (size_t i = 0; stacks && i < COUNT_OF(order->tickets); i++) {
		if (board_read(stacks->board, order->tickets[i], &posting) &&
		    worth(&posting) > best) {
			best = worth(&posting);
			*taken = posting.taken;
		}
	}
}
