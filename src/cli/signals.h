/*
 * The signals of a launcher: it takes them all, and sees that each reaches its command once.
 *
 * A terminal or a scheduler may have sent one to the command as well, which the signal itself does
 * not say. So the command has an idle sibling, the witness, and what that got is not passed on.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

struct signals {
	int fd;
	sigset_t original_mask;
	struct sigaction original_sigchld;

	pid_t command;      /* while it runs */
	sigset_t postponed; /* until it does */
	pid_t witness;
	int witness_fd;
	bool stop_asked;

	/* Requests to end: SIGINT, SIGTERM, SIGHUP and SIGQUIT. */
	unsigned endings;
	int last_ending;
	int64_t ending_ns;
	bool hangup_ignored;
};

int signals_catch(struct signals *signals);
void signals_restore(const struct signals *signals); /* in a child */

/* Before an exec in place: undoes signals_catch(), and raises what was meant for the command. */
void signals_hand_over(struct signals *signals);
void signals_close(struct signals *signals);

/* Takes one from the descriptor, and returns its number, or 0. */
int signals_take(struct signals *signals);

/* The first comes before the command is forked. */
void signals_start_witness(struct signals *signals);
void signals_follow(struct signals *signals, pid_t command);
void signals_unfollow(struct signals *signals);
