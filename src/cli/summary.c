#include "cli/summary.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "analysis/report/report.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/words.h"

#define MOST_RECORDS 50000000 /* reading more would keep a job's nodes for too long */
#define BASE_PATIENCE_NS (700 * NS_PER_MS)
#define PATIENCE_PER_REQUEST_NS 2000
#define PATIENCE_PER_SPAN_NS 4000 /* a long collective takes a second reading */
#define CROWDED_PATIENCE_NS (10 * NS_PER_S)
#define CROWDED_STEP_NS (100 * NS_PER_MS)

static _Noreturn void write_report(char *trace, int fd)
{
	struct traces *traces;
	json_t *report;
	struct error error;
	struct stat file;

	/* If this process gets stuck, it must not hold anybody's pipe. */
	dup2(fd, STDOUT_FILENO);
	dup2(fd, STDERR_FILENO);
	close(STDIN_FILENO);
	closefrom(STDERR_FILENO + 1);

	if (stat(trace, &file) == 0 && S_ISREG(file.st_mode) &&
	    traces_open(&traces, &trace, 1, &error) == 0 &&
	    report_build(traces, NULL, SORT_TIME, &report, &error) == 0)
		report_print(stdout, report, REPORT_BRIEF);
	_exit(fflush(stdout) != 0);
}

/* A crowded host is no reason to give up, as long as the work itself is within the patience. */
static bool only_lacks_cpu(pid_t child, int64_t patience_ns)
{
	return proc_is_runnable(child) && proc_cpu_ns(child) < patience_ns;
}

/* Returns false if the time ran out first, or the user asked to end. */
static bool await_exit(struct launcher *launcher, pid_t child, int64_t patience_ns)
{
	int64_t until_ns = clock_now_ns() + patience_ns;
	int64_t limit_ns = until_ns + (launcher->signals.endings ? 0 : CROWDED_PATIENCE_NS);

	for (unsigned signals = launcher->signals.endings; waitpid(child, NULL, WNOHANG) == 0;) {
		if (clock_now_ns() > until_ns && only_lacks_cpu(child, patience_ns))
			until_ns = MIN(clock_now_ns() + CROWDED_STEP_NS, limit_ns);
		if (launcher->signals.endings != signals || clock_now_ns() > until_ns)
			return waitpid(child, NULL, WNOHANG) != 0;
		launcher_wait(launcher, until_ns);
	}
	return true;
}

/* In a child, since the trace may lie on the store that hangs. The text fits in a pipe. */
static bool print_report(struct launcher *launcher, char *trace)
{
	int64_t patience_ns = BASE_PATIENCE_NS;
	int ends[2];

	if (!launcher->signals.endings)
		patience_ns += launcher_total(launcher, "ops") * PATIENCE_PER_REQUEST_NS +
			       launcher_total(launcher, "spans") * PATIENCE_PER_SPAN_NS;
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return false;

	AUTO_CLOSE int from_child = ends[0];
	pid_t child = fork();
	if (child == 0)
		write_report(trace, ends[1]);
	close(ends[1]);
	if (child < 0)
		return false;
	if (!await_exit(launcher, child, patience_ns)) {
		kill(child, SIGKILL);
		return false;
	}

	char text[16 * KIB];
	ssize_t length = read(from_child, text, sizeof(text));
	if (length <= 0 || text[length - 1] != '\n')
		return false;
	log_relay(launcher->log, text, length);
	return true;
}

/* What a report would have opened with. */
static void tell_without_report(struct launcher *launcher, const struct config *config)
{
	bool lost_pieces = config->keep && launcher_total(launcher, "pieces") > config->keep;
	char options[64] = "";

	text_append(options, sizeof(options), "%s%s%s", lost_pieces ? " --keep" : "",
		    config->path_glob ? " --path" : "",
		    CATEGORIES_OF_OPS & ~config->categories ? " --categories" : "");
	if (*options)
		log_message(launcher->log, "the trace is partial, because of%s", options);
	if (launcher_total(launcher, "status") > 0)
		log_message(launcher->log, "the run failed, with status %lld",
			    launcher_total(launcher, "status"));
}

void summary_print(struct launcher *launcher, const struct config *config)
{
	char trace[PATH_MAX];
	json_int_t pieces = launcher_total(launcher, "pieces");
	json_int_t spans = launcher_total(launcher, "spans");
	json_int_t records =
		launcher_total(launcher, "ops") +
		(config->min_duration_ns ? spans + launcher_total(launcher, "requests") > 0
					 : spans);
	json_int_t blocked = launcher_total(launcher, "blocked");
	json_int_t unseen = launcher_total(launcher, "unseen");
	json_int_t timeouts = launcher_total(launcher, "timeouts");
	bool reported = false;

	message_unpack_bytes(launcher->event, "trace", trace, sizeof(trace));
	if (pieces > 1)
		log_message(
			launcher->log,
			"the trace was written in %lld pieces, of which the last is named below; give them to flowfs report",
			pieces);
	else if (member_is_true(launcher->event, "complete") &&
		 records + blocked + unseen + timeouts > 0 && records <= MOST_RECORDS)
		reported = print_report(launcher, trace);
	if (!reported && *trace)
		tell_without_report(launcher, config);
	if (unseen > 0 && !reported)
		log_message(
			launcher->log,
			"WARNING: some of the job's I/O was unseen by the shortcut (%s), and had no deadline. To see it, run without --shortcut",
			words_count(unseen, "case").text);
	if (launcher_total(launcher, "requests") == 0 && blocked + unseen == 0 &&
	    (timeouts == 0 || spans > 0))
		log_message(
			launcher->log,
			"WARNING: the command made no request on %s, so nothing%s was traced. It may have run on another node (start flowfs run once for each rank: srun flowfs run ...), in another mount namespace such as a container's, or on a path outside that directory",
			launcher->mount, spans ? " but its spans" : "");
	log_message(launcher->log, "%s, %s, %s%s%s dropped%s%s",
		    words_count(launcher_total(launcher, "requests"), "request").text,
		    words_count(timeouts, "timeout").text,
		    blocked ? words_count(blocked, "blocked thread").text : "", blocked ? ", " : "",
		    words_count(launcher_total(launcher, "dropped"), "record").text,
		    *trace ? "; trace: " : "", trace);
}
