#include "daemon/kernel/stretches.h"

#include "base/util.h"

#define SHORT_NS NS_PER_MS
#define BUNDLE_NS (10 * NS_PER_MS)

static int64_t end_of(const struct stretch *stretch)
{
	return stretch->start_ns + stretch->dur_ns;
}

static int64_t bundle_length(const struct stretches *stretches)
{
	int64_t sum_ns = 0;

	for (unsigned i = 0; i < stretches->bundle_states; i++)
		sum_ns += stretches->bundle[i].dur_ns;
	return sum_ns;
}

static void write_bundle(struct stretches *stretches, const struct subject *subject)
{
	for (unsigned i = 0; i < stretches->bundle_states; i++) {
		struct stretch *stretch = &stretches->bundle[i];

		if (i > 0)
			stretch->start_ns = end_of(stretch - 1);
		if (stretches->bundle_pieces > stretches->bundle_states)
			stretch->precision = MAX(stretch->precision, PRECISION_MERGED);
		trace_stretch(subject, stretch);
	}
	stretches->bundle_states = stretches->bundle_pieces = 0;
}

static void add_to_bundle(struct stretches *stretches, const struct stretch *stretch)
{
	stretches->bundle_pieces++;
	for (unsigned i = 0; i < stretches->bundle_states; i++) {
		struct stretch *total = &stretches->bundle[i];

		if (total->state == stretch->state) {
			total->dur_ns += stretch->dur_ns;
			total->precision = MAX(total->precision, stretch->precision);
			return;
		}
	}
	stretches->bundle[stretches->bundle_states++] = *stretch;
}

static void pass_last(struct stretches *stretches, const struct subject *subject)
{
	struct stretch *last = &stretches->last;
	int64_t held_ns = bundle_length(stretches);

	if (last->dur_ns == 0)
		return;
	if (last->dur_ns >= SHORT_NS || held_ns >= BUNDLE_NS ||
	    stretches->bundle[0].start_ns + held_ns != last->start_ns)
		write_bundle(stretches, subject);
	if (last->dur_ns >= SHORT_NS)
		trace_stretch(subject, last);
	else
		add_to_bundle(stretches, last);
	last->dur_ns = 0;
}

void stretches_add(struct stretches *stretches, const struct subject *subject,
		   struct stretch stretch)
{
	struct stretch *last = &stretches->last;

	if (stretch.dur_ns <= 0)
		return;
	if (last->dur_ns > 0 && last->state == stretch.state && end_of(last) == stretch.start_ns &&
	    last->precision == stretch.precision) {
		last->dur_ns += stretch.dur_ns;
	} else {
		pass_last(stretches, subject);
		*last = stretch;
	}
	if (last->dur_ns >= LONGEST_STRETCH_NS)
		pass_last(stretches, subject);
}

void stretches_note(struct stretches *stretches, const struct stretch *stretch)
{
	if (RESERVE(stretches->fresh, stretches->fresh_room, stretches->fresh_count + 1))
		stretches->fresh[stretches->fresh_count++] = *stretch;
}

int64_t stretches_settle(struct stretches *stretches, const struct subject *subject,
			 int64_t delay_ns)
{
	int64_t totals_ns[STATE_COUNT] = {0};

	for (size_t i = 0; i < stretches->fresh_count; i++)
		totals_ns[stretches->fresh[i].state] += stretches->fresh[i].dur_ns;
	delay_ns -= totals_ns[STATE_RUNNABLE];

	/* Less is left to add up, or every wait would be followed by a record of microseconds. */
	int64_t moved_ns = delay_ns < SHORT_NS ? 0 : MIN(delay_ns, totals_ns[STATE_WAITING]);
	double share = moved_ns ? (double)moved_ns / (double)totals_ns[STATE_WAITING] : 0;

	for (size_t i = 0; i < stretches->fresh_count; i++) {
		struct stretch stretch = stretches->fresh[i];
		int64_t queued_ns = stretch.state == STATE_WAITING
					    ? (int64_t)((double)stretch.dur_ns * share)
					    : 0;

		stretch.dur_ns -= queued_ns;
		stretches_add(stretches, subject, stretch);
		stretches_add(stretches, subject,
			      (struct stretch){end_of(&stretch), queued_ns, STATE_RUNNABLE,
					       PRECISION_MERGED});
	}
	stretches->fresh_count = 0;
	return delay_ns - moved_ns;
}

void stretches_flush(struct stretches *stretches, const struct subject *subject)
{
	stretches_settle(stretches, subject, 0);
	pass_last(stretches, subject);
	write_bundle(stretches, subject);
	free(stretches->fresh);
	*stretches = (struct stretches){0};
}
