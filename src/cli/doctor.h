/* The probes of `flowfs doctor`. Any may hang, so each runs in a process of its own. */
#pragma once

#include <stdbool.h>

#include "base/util.h"

enum grade {
	GRADE_OK,
	GRADE_NOTE,
	GRADE_WARN,
	GRADE_FAIL, /* flowfs cannot mount */
};

struct diagnosis {
	enum grade grade;
	const char *topic; /* these three are literals, which the parent process can read too */
	const char *cost;
	const char *remedy;
	char text[1024];
};

/* In memory that a probe's process shares with its parent. */
struct examination {
	const char *directory; /* as typed; may be null */
	bool private_allowed;  /* a namespace can be made */
	bool host_refused;     /* the trial mount needs one */
	unsigned count;
	struct diagnosis list[8];
};

struct diagnosis *doctor_say(struct examination *exam, enum grade grade, const char *topic,
			     const char *format, ...) PRINTF_LIKE(4, 5);
void doctor_advise(struct diagnosis *diagnosis, const char *cost, const char *remedy);

/* Whether this probe or its children have written TEXT. */
bool doctor_output_has(const char *text);

/* The last line that this probe and its children have written, without "flowfs: ". */
const char *doctor_output(char *text, size_t size);

/* doctor_machine.c */
void doctor_try_device(struct examination *exam);
void doctor_try_namespaces(struct examination *exam);
void doctor_try_fusermount(struct examination *exam);
void doctor_try_uring(struct examination *exam);
void doctor_try_transport(struct examination *exam);
void doctor_try_perf(struct examination *exam);
void doctor_try_limits(struct examination *exam);

/* doctor_trial.c */
void doctor_try_mount(struct examination *exam);
void doctor_try_private_mount(struct examination *exam);
void doctor_try_directory(struct examination *exam);
void doctor_try_covering(struct examination *exam);
