/* flowfs doctor */
#include "cli/doctor.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/cli.h"

#define PATIENCE_S 5

static const struct probe {
	const char *topic;
	void (*run)(struct examination *exam);
	enum grade if_unfinished;
	bool needs_directory;
	bool needs_health; /* it would only repeat an earlier failure */
} probes[] = {
	{"/dev/fuse", doctor_try_device, .if_unfinished = GRADE_FAIL},
	{"namespaces", doctor_try_namespaces, .if_unfinished = GRADE_WARN},
	{"fusermount3", doctor_try_fusermount, .if_unfinished = GRADE_WARN},
	{"io_uring", doctor_try_uring, .if_unfinished = GRADE_WARN},
	{"ring transport", doctor_try_transport, .if_unfinished = GRADE_WARN},
	{"sched and vm", doctor_try_perf, .if_unfinished = GRADE_WARN},
	{"limits", doctor_try_limits, .if_unfinished = GRADE_WARN},
	{"trial mount", doctor_try_mount, GRADE_FAIL, .needs_health = true},
	{"private mount", doctor_try_private_mount, GRADE_FAIL, .needs_health = true},
	{"directory", doctor_try_directory, GRADE_FAIL, .needs_directory = true},
	{"mounting over", doctor_try_covering, GRADE_FAIL, .needs_directory = true,
	 .needs_health = true},
};

struct diagnosis *doctor_say(struct examination *exam, enum grade grade, const char *topic,
			     const char *format, ...)
{
	unsigned index = MIN(exam->count, COUNT_OF(exam->list) - 1);
	struct diagnosis *diagnosis = &exam->list[index];
	va_list arguments;

	*diagnosis = (struct diagnosis){.grade = grade, .topic = topic};
	va_start(arguments, format);
	vsnprintf(diagnosis->text, sizeof(diagnosis->text), format, arguments);
	va_end(arguments);
	exam->count = index + 1;
	return diagnosis;
}

void doctor_advise(struct diagnosis *diagnosis, const char *cost, const char *remedy)
{
	diagnosis->cost = cost;
	diagnosis->remedy = remedy;
}

bool doctor_output_has(const char *text)
{
	char output[16 * KIB];
	ssize_t length = pread(STDERR_FILENO, output, sizeof(output), 0);

	return length > 0 && memmem(output, (size_t)length, text, strlen(text));
}

const char *doctor_output(char *text, size_t size)
{
	static const char prefix[] = "flowfs: ";
	ssize_t length = pread(STDERR_FILENO, text, size - 1, 0);

	text[MAX(length - 1, 0)] = '\0';
	const char *newline = strrchr(text, '\n');
	const char *line = newline ? newline + 1 : text;
	return strncmp(line, prefix, strlen(prefix)) == 0 ? line + strlen(prefix) : line;
}

/* A probe that is stuck must not hold the pipe of whoever reads our findings. */
static _Noreturn void be_probe(const struct probe *probe, struct examination *exam)
{
	int capture = memfd_create("doctor", MFD_CLOEXEC);

	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (dup2(capture, fd) < 0)
			_exit(EXIT_FAILURE);
	probe->run(exam);
	_exit(EXIT_SUCCESS);
}

static int await_probe(pid_t pid)
{
	int64_t until_ns = clock_now_ns() + PATIENCE_S * NS_PER_S;
	int status = 0;

	while (waitpid(pid, &status, WNOHANG) == 0) {
		if (clock_now_ns() > until_ns) {
			kill(pid, SIGKILL);
			return -ETIMEDOUT;
		}
		clock_sleep_ns(2 * NS_PER_MS);
	}
	return status == 0 ? 0 : -ECANCELED;
}

static void run_probe(const struct probe *probe, struct examination *exam)
{
	exam->count = 0;
	fflush(stdout);

	pid_t pid = fork();
	if (pid == 0)
		be_probe(probe, exam);

	int r = pid < 0 ? -errno : await_probe(pid);
	if (r == -ETIMEDOUT)
		doctor_advise(doctor_say(exam, probe->if_unfinished, probe->topic,
					 "no answer within %d s", PATIENCE_S),
			      "a mount or a job would wait here too",
			      "look for hung or frozen storage (dmesg, ps -eo stat,wchan,cmd)");
	else if (r < 0)
		doctor_advise(doctor_say(exam, probe->if_unfinished, probe->topic,
					 "the trial did not finish: %s", strerror(-r)),
			      "the daemon may fail in the same way",
			      "check the limits (ulimit -a) and any seccomp filter");
}

/* Returns whether one of them is a failure. */
static bool print_findings(const struct examination *exam)
{
	static const char *const grades[] = {"ok", "note", "warn", "FAIL"};
	bool failed = false;

	for (const struct diagnosis *found = exam->list; found < exam->list + exam->count;
	     found++) {
		char text[2 * sizeof(found->text)];

		printf("%-5s %s: %s\n", grades[found->grade], found->topic,
		       text_printable(text, sizeof(text), found->text));
		if (found->cost)
			printf("        cost: %s\n        mend: %s\n", found->cost, found->remedy);
		failed |= found->grade == GRADE_FAIL;
	}
	return failed;
}

int cli_doctor(int argc, char **argv)
{
	struct operands operands;
	bool failed = false;

	int status = arguments_parse(argc, argv, (const struct flag *[]){NULL}, 0, 1, &operands);
	if (status != ARGUMENTS_OK)
		return status;

	struct examination *exam = mmap(NULL, sizeof(*exam), PROT_READ | PROT_WRITE,
					MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (exam == MAP_FAILED)
		return cli_fail(EXIT_FAILURE, "out of memory");
	exam->directory = operands.count ? operands.words[0] : NULL;

	signal(SIGCHLD, SIG_DFL);
	for (const struct probe *probe = probes; probe < probes + COUNT_OF(probes); probe++) {
		if ((probe->needs_directory && !exam->directory) || (probe->needs_health && failed))
			continue;
		run_probe(probe, exam);
		failed |= print_findings(exam);
	}
	munmap(exam, sizeof(*exam));
	puts(failed ? "\nflowfs cannot mount here." : "\nflowfs can mount here.");
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
