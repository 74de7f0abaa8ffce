#include "daemon/watch/sleep.h"

#include <signal.h>
#include <string.h>

#include "base/proc.h"
#include "base/util.h"

/* Parts of names, since kernels rename these functions and compilers add suffixes. */
static const struct {
	const char *part;
	unsigned traits;
} places[] = {
	{"refrigerator", SLEEP_STOPPED},
	{"freezer", SLEEP_STOPPED},
	{"get_signal", SLEEP_STOPPED},

	/* The parent of a vfork(). */
	{"kernel_clone", SLEEP_HARMLESS},
	{"do_fork", SLEEP_HARMLESS},
	{"vfork", SLEEP_HARMLESS},
	/* From Linux 6.1 on, a frozen thread is in state D wherever it slept. */
	{"nanosleep", SLEEP_HARMLESS},
	{"futex", SLEEP_HARMLESS},
	{"sigtimedwait", SLEEP_HARMLESS},
	{"do_wait", SLEEP_HARMLESS},
	{"poll", SLEEP_HARMLESS},
	{"do_select", SLEEP_HARMLESS},
	{"userfault", SLEEP_HARMLESS},
	{"coredump", SLEEP_HARMLESS},
	{"io_wq", SLEEP_HARMLESS},
	{"io_sq", SLEEP_HARMLESS},
	/* A lock or lease that another program holds. */
	{"flock", SLEEP_HARMLESS},
	{"setlk", SLEEP_HARMLESS},
	{"lock_inode_wait", SLEEP_HARMLESS},
	{"lock_file_wait", SLEEP_HARMLESS},
	{"nlmclnt", SLEEP_HARMLESS},
	{"break_lease", SLEEP_HARMLESS},
	/* Pipes, sockets and terminals. Whoever waits for the mutex of one is in state D. */
	{"pipe", SLEEP_HARMLESS},
	{"fifo", SLEEP_HARMLESS},
	{"wait_for_partner", SLEEP_HARMLESS},
	{"wait_for_space", SLEEP_HARMLESS},
	{"splice", SLEEP_HARMLESS},
	{"sendfile", SLEEP_HARMLESS},
	{"unix_", SLEEP_HARMLESS},
	{"lock_sock", SLEEP_HARMLESS},
	{"tty", SLEEP_HARMLESS},

	{"request_wait_answer", SLEEP_STORE | SLEEP_STEADY},
	{"fuse_simple_request", SLEEP_STORE | SLEEP_STEADY},
	{"fuse_request_send", SLEEP_STORE | SLEEP_STEADY},
	{"rpc_wait_bit", SLEEP_STORE},
	{"nfs_wait", SLEEP_STORE},
	{"ptlrpc_set_wait", SLEEP_STORE},
	{"ldlm_completion_ast", SLEEP_STORE},
	{"cl_sync_io_wait", SLEEP_STORE},
	{"percpu_rwsem_wait", SLEEP_STORE | SLEEP_STEADY}, /* a frozen filesystem */
	{"sb_start_write", SLEEP_STORE | SLEEP_STEADY},
	{"rwsem", SLEEP_STEADY},
	{"folio", SLEEP_PAGE | SLEEP_STEADY},
	{"on_page", SLEEP_PAGE | SLEEP_STEADY},
	{"lock_page", SLEEP_PAGE | SLEEP_STEADY},
	{"balance_dirty_pages", SLEEP_PAGE | SLEEP_POLLS},
};

/*
 * Lustre waits where sockets and terminals do, in wait_woken(). But it does so in state I, or else
 * with nearly every signal blocked: SIGSTOP too, which no program can block by itself.
 */
static bool is_as_lustre_sleeps(char state, uint64_t blocked)
{
	return state == 'I' || (state == 'S' && blocked & SIGNAL_BIT(SIGSTOP));
}

struct sleep sleep_read(pid_t tid)
{
	AUTO_FREE char *status = NULL;
	if (proc_read(tid, "status", &status) <= 0)
		return (struct sleep){.state = 'X', .traits = SLEEP_STOPPED};

	struct sleep sleep = {
		.state = *proc_field(status, "State"),
		.sleeps = strtoull(proc_field(status, "voluntary_ctxt_switches"), NULL, 10),
		.switches = strtoull(proc_field(status, "nonvoluntary_ctxt_switches"), NULL, 10),
	};
	sleep.switches += sleep.sleeps;
	if (!strchr("RSDI", sleep.state))
		sleep.traits = SLEEP_STOPPED;
	else if (is_as_lustre_sleeps(sleep.state, proc_field_bits(status, "SigBlk")))
		sleep.traits = SLEEP_STORE;
	return sleep;
}

void sleep_locate(pid_t tid, struct sleep *sleep)
{
	if (sleep->state == 'R' || sleep->traits & SLEEP_STOPPED ||
	    proc_read_line(tid, "wchan", sleep->wchan, sizeof(sleep->wchan)) < 0 ||
	    strcmp(sleep->wchan, "0") == 0)
		sleep->wchan[0] = '\0';

	for (size_t i = 0; i < COUNT_OF(places); i++) {
		if (strstr(sleep->wchan, places[i].part)) {
			sleep->traits |= places[i].traits;
			return;
		}
	}
}

bool sleep_is_for_store(const struct sleep *sleep, enum call_kind kind)
{
	bool deep = sleep->state == 'D';
	bool placed = *sleep->wchan; /* so a pipe would have shown */

	if (sleep->state == 'R' || sleep->traits & (SLEEP_STOPPED | SLEEP_HARMLESS) ||
	    kind == CALL_IDLE)
		return false;
	if (sleep->traits & (SLEEP_STORE | SLEEP_PAGE))
		return true;

	switch (kind) {
	case CALL_FILES:
		return true;
	case CALL_ON_PATH:
		return deep || placed;
	case CALL_ON_BOTH:
		return deep && placed;
	case CALL_ON_STREAM:
		return false;
	default:
		return deep;
	}
}
