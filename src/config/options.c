#include "config/options.h"

#include "base/text.h"

#define FIELD(member) offsetof(struct config, member)
#define HELP_COLUMN 30

const char *const on_timeout_names[] = {"fail", "warn", "abort", NULL};
const char *const cache_mode_names[] = {"none", "paths", "kernel", "writeback", NULL};
const char *const library_names[] = {"mpiio", "hdf5", "pnetcdf", NULL};
const char *const engine_names[] = {"auto", "uring", "sync", NULL};
const char *const transport_names[] = {"auto", "device", "ring", NULL};
const char *const namespace_mode_names[] = {"auto", "private", "host", "prefer-private", NULL};
const char *const window_option_names[] = {
	"trace",        "force",  "categories", "buffer-size", "path",
	"min-duration", "rotate", "keep",       "label",       NULL};

/* A new option is a row here, a member of struct config, and a line in conf/ and in docs/. */
const struct option_row option_table[] = {
	{"trace", &option_trace_path, FIELD(trace), "FILE", "flowfs-%h-%p.jsonl",
	 .help = "the trace; %h is the host, %p the pid"},
	{"no-trace", &option_switch, FIELD(no_trace), .help = "keep deadlines, record nothing"},
	{"force", &option_switch, FIELD(force), .help = "overwrite an existing trace file"},
	{"label", &option_label, FIELD(label), "TEXT", .help = "names the run in reports"},
	{"categories", &option_categories, FIELD(categories), "LIST", "default",
	 .help = "what to record, of data, sync, file, meta, dir,\n"
		 "xattr, lock, app, cpu, sched, vm, store, all;\n"
		 "default is those up to app"},
	{"buffer-size", &option_size, FIELD(buffer_size), "N", "64M", .least = 64 * KIB,
	 .most = UINT64_C(64) << 30, .help = "memory for records not yet written"},
	{"path", &option_path, FIELD(path_glob), "GLOB",
	 .help = "record only operations on these paths"},
	{"min-duration", &option_duration, FIELD(min_duration_ns), "T", "0",
	 .help = "record only operations this long"},
	{"functions", &option_globs, FIELD(functions), "GLOB", .only = ONLY_RUN,
	 .help = "which functions of a program built with\n-finstrument-functions become spans; several\nhave commas between them [all]"},
	{"rotate", &option_size, FIELD(rotate_size), "SIZE", "0", .most = UINT64_C(1) << 40,
	 .help = "begin a new piece at this size; 0 is never"},
	{"keep", &option_count, FIELD(keep), "N", "0", .most = 100000,
	 .help = "keep only the last N pieces; 0 is all"},
	{"timeout", &option_timeouts, FIELD(timeouts), "[OP=|CATEGORY=]T", "120s",
	 .help = "deadline; repeatable; 0 is none; library=T\nis that of the calls of --libraries"},
	{"slow", &option_duration, FIELD(slow_ns), "T", "10s",
	 .help = "report requests this old; 0 is never"},
	{"on-timeout", &option_choice, FIELD(on_timeout), "ACTION", "fail",
	 .words = on_timeout_names, .help = "at a deadline"},
	{"cache", &option_choice, FIELD(cache), "MODE", "none", .words = cache_mode_names,
	 .help = "what the kernel may cache"},
	{"shortcut", &option_switch, FIELD(shortcut), .only = ONLY_RUN,
	 .help = "mount nothing: a preloaded library records\nand watches the calls, at the store's speed"},
	{"libraries", &option_libraries, FIELD(libraries), "LIST", .only = ONLY_RUN,
	 .help = "whose calls become spans, of mpiio, hdf5,\npnetcdf [all with --shortcut, else none]"},
	{"engine", &option_choice, FIELD(engine), "NAME", "auto", .words = engine_names,
	 .help = "backing calls"},
	{"transport", &option_choice, FIELD(transport), "NAME", "auto", .words = transport_names,
	 .help = "request channel; auto is device"},
	{"namespace", &option_choice, FIELD(namespace_mode), "WHERE", "auto", .only = ONLY_RUN,
	 .words = namespace_mode_names, .help = "who sees the mount"},
	{"kill-after", &option_duration, FIELD(kill_after_ns), "T", "120s", .only = ONLY_RUN,
	 .help = "time to end after a signal; 0 is no limit"},
	{"mountpoint", &option_path, FIELD(mountpoint), "M", .only = ONLY_RUN,
	 .help = "show DIR at M, not over itself"},
	{"options", &option_mount_options, FIELD(mount_options), "LIST", .letter = 'o',
	 .help = "mount options (ro, suid, dev...), and any\noption here as name=value"},
	{"allow-other", &option_switch, FIELD(allow_other),
	 .help = "serve other users, with their own permissions"},
	{"max-workers", &option_count, FIELD(max_workers), "N", "1024", .least = 4, .most = 16384,
	 .help = "requests served at once"},
	{"fd-cache", &option_count_or_auto, FIELD(fd_cache), "N", "auto", .least = 8,
	 .most = 1 << 30, .help = "descriptors kept for known files"},
	{"inject", &option_rules, FIELD(inject), "RULE",
	 .help = "rehearse a fault, such as op=write,delay=5s;\nrepeatable"},
	{"config", &option_path, FIELD(file), "FILE", .help = "read options from a JSON file"},
	{"log", &option_path, FIELD(log), "FILE", .help = "write messages here"},
	{"metrics", &option_trace_path, FIELD(metrics), "FILE",
	 .help = "keep metrics here, for node_exporter; a\ndirectory gets a file for each run"},
	{"fail-open", &option_switch, FIELD(fail_open), .only = ONLY_RUN,
	 .help = "if flowfs cannot start, say why and run\nCOMMAND untraced"},
	{"debug", &option_switch, FIELD(debug), .help = "log the start and end of each operation"},
	{"foreground", &option_switch, FIELD(foreground), .letter = 'f', .only = ONLY_MOUNT,
	 .help = "stay in front until unmounted"},
	{.name = NULL},
};

const struct option_row *option_find(const char *name, size_t length)
{
	for (const struct option_row *row = option_table; row->name; row++)
		if (flags_name_matches(row->name, name, length))
			return row;
	return NULL;
}

bool option_applies(const struct option_row *row, enum config_command command)
{
	return !row->only || (row->only & 1U << command);
}

void option_list_names(struct error *error)
{
	for (const struct option_row *row = option_table; row->name; row++)
		text_append(error->text, sizeof(error->text), "%s%s",
			    row == option_table ? "" : ", ", row->name);
}

json_t *config_to_json(const struct config *config)
{
	json_t *object = json_object();

	for (const struct option_row *row = option_table; object && row->name; row++) {
		/* One file cannot name another. */
		if (row->offset == FIELD(file))
			continue;

		json_t *value = row->type->to_json(row, (const char *)config + row->offset);
		if (value)
			json_object_set_new(object, row->name, value);
	}
	return object;
}

static void print_row(FILE *out, const struct option_row *row)
{
	char usage[64] = "";

	if (row->letter)
		text_append(usage, sizeof(usage), "-%c, ", row->letter);
	text_append(usage, sizeof(usage), "--%s %s", row->name, row->argument ? row->argument : "");
	fprintf(out, "  %-*s", HELP_COLUMN - 2, usage);
	for (const char *c = row->help; *c; c++)
		fprintf(out, "%c%*s", *c, *c == '\n' ? HELP_COLUMN : 0, "");
	for (size_t i = 0; row->words && row->words[i]; i++)
		fprintf(out, "%s%s", i ? ", " : ": ", row->words[i]);
	if (row->initial && row->type != &option_categories)
		fprintf(out, " [%s]", row->initial);
	fputc('\n', out);
}

void config_print_help(FILE *out, enum config_command command)
{
	fputs("Options, with their [defaults]:\n", out);
	for (const struct option_row *row = option_table; row->name; row++)
		if (option_applies(row, command))
			print_row(out, row);
	fprintf(out, "  %-*s%s\n", HELP_COLUMN - 2, "-h, --help", "show this help");
	fputs("\nEach option is also a variable (FLOWFS_BUFFER_SIZE=256M) and a key of the --config\n"
	      "file. Flags beat the environment, which beats the file.\n",
	      out);
}
