/* Where `flowfs top` shows its frames: a terminal that it takes over, or a plain stream. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <termios.h>

struct screen {
	bool terminal;
	bool keyboard; /* SAVED holds its modes */
	struct termios saved;
	int signal_fd;
	int fatal_signal;
};

enum screen_event {
	SCREEN_DUE,
	SCREEN_REDRAW,
	SCREEN_QUIT
};

void screen_open(struct screen *screen);

/* Restores the terminal, and then dies of the signal that asked to quit, if one did. */
void screen_close(struct screen *screen);

/* False once nothing can be written. */
bool screen_draw(const struct screen *screen, const json_t *status);

enum screen_event screen_wait(struct screen *screen, int64_t until_ns);
