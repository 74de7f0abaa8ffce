#include "daemon/fs/turns.h"

#include <fcntl.h>

#include "base/thread.h"

#define GIVE_UP_POLL_NS (10 * NS_PER_MS)

/* A wait that timed out on a healthy store ends at once, and must not fail its caller's retry. */
#define WIND_DOWN_NS (250 * NS_PER_MS)

static bool overlap(const struct turn *a, const struct turn *b)
{
	return a != b && a->span.start < b->span.end && b->span.start < a->span.end;
}

static bool is_hung(const struct turn *turn)
{
	const struct request *rq = turn->rq;

	return rq && rq->abandoned && rq->work.timer.allowed_ns > 0 &&
	       clock_now_ns() - rq->record.start_ns - rq->work.timer.suspended_ns - WIND_DOWN_NS >
		       rq->work.timer.allowed_ns;
}

/* An abandoned wait may yet be granted, and would replace a newer lock. So it hinders new locks. */
static const struct turn *obstacle(const struct turns *turns, const struct turn *turn, bool is_new)
{
	const struct turn *other;

	LIST_FOREACH(other, &turns->begun, link)
		if (overlap(other, turn) && (!other->aside || (is_new && other->rq->abandoned)))
			break;
	return other;
}

static void wait_patiently(struct turns *turns, const struct turn *turn)
{
	while (obstacle(turns, turn, false))
		pthread_cond_wait(&turns->changed, &turns->lock);
}

static int wait_or_give_up(struct turns *turns, const struct turn *turn)
{
	for (const struct turn *other; (other = obstacle(turns, turn, true));) {
		if (request_should_stop(turn->rq))
			return turn->rq->abandoned ? -ECANCELED : -EINTR;
		if (is_hung(other)) {
			turn->rq->blocked_by = other->rq->record.flow;
			return -ETIMEDOUT;
		}
		thread_wait_until(&turns->changed, &turns->lock, clock_now_ns() + GIVE_UP_POLL_NS);
	}
	return 0;
}

static void overtake(struct turns *turns, const struct turn *turn)
{
	struct turn *other;

	LIST_FOREACH(other, &turns->begun, link)
		other->overtaken |= overlap(other, turn);
}

int turn_begin(struct turns *turns, struct turn *turn, bool unlock)
{
	bool cuts = !unlock || turn->span.start > 0 || turn->span.end < SPAN_END;
	int r = 0;

	pthread_mutex_lock(&turns->lock);
	if (unlock)
		wait_patiently(turns, turn);
	else
		r = wait_or_give_up(turns, turn);
	if (r == 0 && cuts && !held_reserve(&turns->locks_held, turns->count + 1))
		r = -ENOLCK;
	if (r == 0) {
		overtake(turns, turn);
		LIST_INSERT_HEAD(&turns->begun, turn, link);
		turns->count++;
		turn->begun = true;
	}
	pthread_mutex_unlock(&turns->lock);
	return r;
}

void turn_end(struct turns *turns, struct turn *turn)
{
	if (!turn->begun)
		return;

	pthread_mutex_lock(&turns->lock);
	LIST_REMOVE(turn, link);
	turns->count--;
	turn->begun = false;
	pthread_cond_broadcast(&turns->changed);
	pthread_mutex_unlock(&turns->lock);
}

void turn_step_aside(struct turns *turns, struct turn *turn)
{
	pthread_mutex_lock(&turns->lock);
	turn->aside = true;
	turn->overtaken = false;
	pthread_cond_broadcast(&turns->changed);
	pthread_mutex_unlock(&turns->lock);
}

bool turn_resume(struct turns *turns, struct turn *turn)
{
	pthread_mutex_lock(&turns->lock);
	wait_patiently(turns, turn);
	overtake(turns, turn);
	turn->aside = false;
	bool overtaken = turn->overtaken;
	pthread_mutex_unlock(&turns->lock);
	return overtaken;
}

struct held_lock turns_first_held(struct turns *turns, struct byte_range span)
{
	pthread_mutex_lock(&turns->lock);
	struct held_lock held = held_first(&turns->locks_held, span);
	pthread_mutex_unlock(&turns->lock);
	return held;
}

bool turns_hold_any(struct turns *turns, struct byte_range span)
{
	struct held_lock first = turns_first_held(turns, span);

	return first.type != F_UNLCK || first.span.end < span.end;
}

void turns_set_held(struct turns *turns, const struct held_lock *held)
{
	pthread_mutex_lock(&turns->lock);
	held_set(&turns->locks_held, held);
	pthread_mutex_unlock(&turns->lock);
}
