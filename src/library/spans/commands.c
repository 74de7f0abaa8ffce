/*
 * A command lies in the span that starts it, by a variable in its environment. The child of a
 * fork() sets that itself. These functions of the C library run no handlers of fork(), so libflowfs
 * stands before them. Outside a span they are passed on unchanged.
 */
#include <alloca.h>
#include <spawn.h>
#include <stdio.h>

#include "library/spans/stack.h"
#include "library/system.h"

#define EXPORTED __attribute__((visibility("default")))
#define NEXT(name) ((__typeof__(name) *)(system_find(#name, false) ?: system_find(#name, true)))

#define LONGEST_COMMAND 30000 /* with its quotes it must still fit in one argument */

static bool lend(char variable[SPAN_VARIABLE_MAX])
{
	uint64_t flow = span_is_on() ? span_lend() : 0;

	if (flow)
		span_write_variable(variable, flow);
	return flow;
}

#define WRAP_SPAWN(name, file)                                                                     \
	EXPORTED int name(pid_t *pid, const char *(file),                                          \
			  const posix_spawn_file_actions_t *actions,                               \
			  const posix_spawnattr_t *attrp, char *const *argv, char *const *envp)    \
	{                                                                                          \
		char variable[SPAN_VARIABLE_MAX];                                                  \
		if (lend(variable))                                                                \
			envp = span_copy_environment(alloca(span_environment_size(envp)), envp,    \
						     variable);                                    \
		return NEXT(name)(pid, file, actions, attrp, argv, envp);                          \
	}

WRAP_SPAWN(posix_spawn, path)
WRAP_SPAWN(posix_spawnp, file)

/*
 * These take the process's environment, which other threads share, so a shell sets the variable.
 * Null if the command is to stay as it is.
 */
static char *enclose(const char *command)
{
	static const char start[] = "export ", shell[] = "; exec /bin/sh -c -- '", end[] = "' sh";
	char variable[SPAN_VARIABLE_MAX];

	if (!command || strlen(command) > LONGEST_COMMAND || !lend(variable))
		return NULL;

	char *line = malloc(sizeof(start) + sizeof(variable) + sizeof(shell) + 4 * strlen(command) +
			    sizeof(end));
	if (!line)
		return NULL;

	char *at = stpcpy(stpcpy(stpcpy(line, start), variable), shell);
	for (; *command; command++)
		at = *command == '\'' ? stpcpy(at, "'\\''") : mempcpy(at, command, 1);
	memcpy(at, end, sizeof(end));
	return line;
}

EXPORTED int system(const char *command)
{
	AUTO_FREE char *line = enclose(command);

	return NEXT(system)(line ?: command);
}

EXPORTED FILE *popen(const char *command, const char *modes)
{
	AUTO_FREE char *line = enclose(command);

	return NEXT(popen)(line ?: command, modes);
}
