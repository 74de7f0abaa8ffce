/* The settings of a mount, from flags, the environment and a JSON file, in that precedence. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/flags.h"
#include "config/rule.h"
#include "flowfs/ops.h"

enum on_timeout {
	ON_TIMEOUT_FAIL,
	ON_TIMEOUT_WARN,
	ON_TIMEOUT_ABORT,
};

enum cache_mode {
	CACHE_NONE,
	CACHE_PATHS, /* only the names of directories */
	CACHE_KERNEL,
	CACHE_WRITEBACK,
};

enum engine {
	ENGINE_AUTO,
	ENGINE_URING,
	ENGINE_SYNC,
};

enum transport {
	TRANSPORT_AUTO,
	TRANSPORT_DEVICE,
	TRANSPORT_RING,
};

enum namespace_mode {
	NAMESPACE_AUTO,
	NAMESPACE_PRIVATE,
	NAMESPACE_HOST,
	NAMESPACE_PREFER_PRIVATE,
};

#define LIBRARIES_ALL 7U

#define MAX_DIRECTORIES 16
#define LABEL_MAX 256

/* The words for the values above, each list ending with NULL. */
extern const char *const on_timeout_names[];
extern const char *const cache_mode_names[];
extern const char *const library_names[];
extern const char *const engine_names[];
extern const char *const transport_names[];
extern const char *const namespace_mode_names[];

/* The options that each `flowfs trace start` may set anew, ending with NULL. */
extern const char *const window_option_names[];

/* A duration that no option has given. */
#define TIMEOUT_UNSET (-1)

struct timeouts {
	int64_t general_ns;
	int64_t category_ns[CATEGORY_COUNT];
	int64_t op_ns[OP_COUNT];
	int64_t library_ns; /* of a call of MPI-IO, HDF5 or PnetCDF; 0: none */
};

/* Strings are owned, and null where unset. */
struct config {
	char *trace; /* with %h and %p still in it */
	bool no_trace;
	bool force;
	char *label;
	unsigned categories; /* CATEGORY_BITs */
	uint64_t buffer_size;
	char *path_glob;
	int64_t min_duration_ns;
	char *functions;
	uint64_t rotate_size; /* 0: one file */
	unsigned keep;        /* 0: all pieces */
	struct timeouts timeouts;
	int64_t slow_ns; /* 0: never */
	enum on_timeout on_timeout;
	enum cache_mode cache;
	bool shortcut;
	bool on_timeout_given; /* the shortcut has another default */
	unsigned libraries;    /* a bit for each of library_names */
	bool libraries_given;
	enum engine engine;
	enum transport transport;
	enum namespace_mode namespace_mode;
	int64_t kill_after_ns; /* 0: never */
	char *mountpoint;
	char *mount_options; /* for the kernel, checked and joined by commas: "ro,suid" */
	bool allow_other;
	struct rules inject;
	char *file; /* the JSON file that was read */
	char *log;
	char *metrics; /* with %h and %p still in it */
	bool fail_open;
	bool debug;
	bool foreground;
	unsigned max_workers;
	unsigned fd_cache; /* 0: a share of the limit on open files */
};

/* Whether the kernel may answer reads and stats by itself. */
static inline bool config_caches_data(const struct config *config)
{
	return config->cache == CACHE_KERNEL || config->cache == CACHE_WRITEBACK;
}

enum config_command {
	CONFIG_FOR_MOUNT,
	CONFIG_FOR_RUN,
};

/*
 * ARGV[0] is the subcommand's name. Call config_free() whatever the result. Even after a failure,
 * CONFIG's fail_open and the rest of OPERANDS are what was asked for.
 */
int config_load(struct config *config, enum config_command command, int argc, char **argv,
		struct operands *operands, struct error *error);
void config_free(struct config *config);

/* Call config_free() on COPY whatever the result. */
int config_copy(struct config *copy, const struct config *config);

/* Refuses options that make no sense together. */
int config_check(const struct config *config, struct error *error);

/* The option that only a mount can honour and that must not go unheeded, or null. */
const char *config_demands_mount(const struct config *config);

/* Leaves the settings as they would be without --shortcut. */
void config_drop_shortcut(struct config *config);

/* Sets one option from text, as its flag would. */
int config_set(struct config *config, const char *name, const char *value, struct error *error);

/* The time that OP is allowed, or 0 for no limit. LOCK_WAIT ignores the general timeout. */
int64_t config_timeout_ns(const struct config *config, enum op op, bool lock_wait);

/* The settings in force, as an object that --config would accept. */
json_t *config_to_json(const struct config *config);

void config_print_help(FILE *out, enum config_command command);
