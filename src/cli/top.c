/* flowfs top */
#include "base/units.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/live.h"
#include "cli/top_screen.h"
#include "control/reach.h"

/* The daemon measures no shorter interval, and stops counting after a much longer one. */
#define SHORTEST_NS (200 * NS_PER_MS)
#define LONGEST_NS (10 * NS_PER_S)

struct top {
	struct mount_entry entry;
	int64_t interval_ns;
	long count; /* 0 for no end */
	json_t *status;
};

/* -ESRCH if the daemon that answered before has gone. */
static int refresh(struct top *top, struct error *error)
{
	AUTO_JSON json_t *before = top->status;

	top->status = NULL;
	int r = live_ask_entry(&top->entry, json_pack("{s:s,s:b}", "command", "status", "watch", 1),
			       LIVE_PATIENCE_NS, &top->status, error);
	return before && (r == -ECONNREFUSED || r == -EPIPE) ? -ESRCH : r;
}

static int watch(struct top *top, struct screen *screen, struct error *error)
{
	/* The first answer only starts the counting. */
	json_object_del(top->status, "activity");
	if (screen->terminal)
		screen_draw(screen, top->status);

	for (long shown = 0; top->count == 0 || shown < top->count; shown++) {
		int64_t due_ns = clock_now_ns() + top->interval_ns;
		enum screen_event event;

		while ((event = screen_wait(screen, due_ns)) == SCREEN_REDRAW)
			screen_draw(screen, top->status);
		if (event == SCREEN_QUIT)
			return 0;

		int r = refresh(top, error);
		if (r < 0 || !screen_draw(screen, top->status))
			return r;
	}
	return 0;
}

static int show(struct top *top)
{
	struct screen screen;
	struct error error;

	if (refresh(top, &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);

	screen_open(&screen);
	int r = watch(top, &screen, &error);
	screen_close(&screen);

	/* The last of a fixed number of frames would vanish with the alternate screen. */
	if (r == 0 && screen.terminal && top->count > 0)
		screen_draw(&(struct screen){0}, top->status);
	json_decref(top->status);
	if (r == -ESRCH)
		return cli_fail(EXIT_SUCCESS, "the %s on %s has ended",
				*top->entry.socket ? "run" : "mount", top->entry.point);
	return r < 0 ? cli_fail(EXIT_FAILURE, "%s", error.text) : EXIT_SUCCESS;
}

int cli_top(int argc, char **argv)
{
	const char *interval = "1s";
	const char *count = NULL;
	const struct flag flags[] = {
		{"interval", "T", "time between frames, 200ms to 10s (1s)", .value = &interval},
		{"count", "N", "end after N frames", .value = &count},
		{0},
	};
	struct operands operands;
	struct top top = {0};
	struct error error;
	char *end = NULL;

	int r = arguments_parse(argc, argv, (const struct flag *[]){flags, NULL}, 1, 1, &operands);
	if (r != ARGUMENTS_OK)
		return r;
	if (units_parse_duration(interval, &top.interval_ns) < 0 || top.interval_ns < SHORTEST_NS ||
	    top.interval_ns > LONGEST_NS)
		return cli_fail(EXIT_USAGE, "--interval takes 200ms to 10s, not '%s'", interval);
	top.count = count ? strtol(count, &end, 10) : 0;
	if (count && (top.count < 1 || *end))
		return cli_fail(EXIT_USAGE, "--count takes a number from 1 up, not '%s'", count);
	if (reach_find(operands.words[0], &top.entry, &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);
	return show(&top);
}
