/*
 * Each task of IOR opens its file once for each phase, so a process's handles, in order, are the
 * phases. That holds whatever file a task reads, and however far the clocks of hosts are apart.
 */
#include "analysis/ior/ior_phases.h"

#include <math.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "base/util.h"

#define ZONE_STEP_S 900.0 /* time zones differ by multiples of this */

struct phase_file {
	uint64_t mount;
	uint64_t flow;
	int32_t pid;
	int32_t rank;
	size_t host;
	bool created;
	bool read_only;
	bool wrote;
	bool read;
	int64_t start_us;
	int64_t end_us;
	struct moved {
		uint64_t bytes;
		uint64_t requests;
	} reads, writes;
	uint64_t errors;
};

/* A range of the sorted handles. */
struct phase_process {
	const struct phase_file *handles;
	size_t count;
	double distance_s; /* of its first open from the summary's start */
};

struct phase_search {
	struct ior_run *run;
	const struct filter *filter;
	int64_t origin_us;
	struct intern names;
	struct intern hosts;
	struct intern handles;
};

static const json_t *nth_result(const json_t *test, const char *access, size_t *cursor)
{
	const json_t *results = json_object_get(test, "Results");

	while (*cursor < json_array_size(results)) {
		const json_t *result = json_array_get(results, (*cursor)++);

		if (strcmp(member_text(result, "access"), access) == 0)
			return result;
	}
	return NULL;
}

static int add_phase(struct ior_run *run, struct ior_phase phase, enum ior_access access,
		     const json_t *result)
{
	size_t number = run->phases.count;
	struct ior_phase *added = intern_get(&run->phases, &number, sizeof(number));

	if (!added)
		return -ENOMEM;
	*added = phase;
	added->access = access;
	added->result = result;
	return 0;
}

/* In an ABORTED test, the repetition after the last result may have begun. */
static int plan_test(struct ior_run *run, size_t number, const json_t *test, bool aborted)
{
	const json_t *given = json_object_get(test, "Parameters");
	struct ior_phase phase = {.test = number, .parameters = given};
	bool writes = member_integer(given, "writeFile");
	bool reads = member_integer(given, "readFile") || member_integer(given, "checkRead");
	size_t cursors[2] = {0};
	int r = 0;

	phase.tasks = member_integer(json_object_get(test, "Options"), "tasks");
	for (; phase.repetition < member_integer(given, "repetitions"); phase.repetition++) {
		const json_t *written = nth_result(test, "write", &cursors[0]);
		const json_t *was_read = nth_result(test, "read", &cursors[1]);

		if (written || (writes && aborted))
			r = add_phase(run, phase, IOR_WRITE, written);
		if (r == 0 && member_integer(given, "checkWrite") &&
		    (written || aborted || !writes))
			r = add_phase(run, phase, IOR_CHECK, NULL);
		if (r == 0 && (was_read || (reads && aborted)))
			r = add_phase(run, phase, IOR_READ, was_read);
		if (r < 0 || (!written && !was_read))
			break;
	}
	return r;
}

/* NAMES is IOR's -o: paths joined by "@". The trace's paths start elsewhere, so only ends count. */
static int add_names(struct intern *table, const char *names)
{
	while (*names) {
		size_t length = strcspn(names, "@");
		const char *slash = memrchr(names, '/', length);
		const char *name = slash ? slash + 1 : names;

		if (!intern_get(table, name, (size_t)(names + length - name)))
			return -ENOMEM;
		names += length + (names[length] == '@');
	}
	return 0;
}

static int plan(struct phase_search *search)
{
	const json_t *tests = json_object_get(search->run->summary, "tests");
	int r = 0;

	for (size_t i = 0; i < json_array_size(tests) && r == 0; i++) {
		const json_t *test = json_array_get(tests, i);
		const json_t *given = json_object_get(test, "Parameters");

		r = add_names(&search->names, member_text(given, "testFileName"));
		if (r == 0)
			r = plan_test(search->run, i, test,
				      search->run->cut && i + 1 == json_array_size(tests));
	}
	return r;
}

/* IOR may add the task's number and the repetition's, each after a dot. */
static bool is_test_file(struct intern *names, const char *path)
{
	const char *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path;
	size_t length = strlen(name);

	while (!intern_find(names, name, length)) {
		const char *dot = memrchr(name, '.', length);

		if (!dot || strspn(dot + 1, "0123456789") != (size_t)(name + length - dot - 1))
			return false;
		length = (size_t)(dot - name);
	}
	return true;
}

static void count_request(struct phase_search *search, struct phase_file *handle,
			  const struct entry *entry)
{
	struct moved *moved = entry->op == OP_WRITE ? &handle->writes : &handle->reads;

	handle->wrote |= entry->op == OP_WRITE;
	handle->read |= entry->op == OP_READ;
	if (search->filter && !filter_passes(search->filter, entry, search->origin_us))
		return;
	handle->errors += entry->ret < 0;
	if (entry->op == OP_WRITE || entry->op == OP_READ) {
		moved->bytes += entry_bytes(entry);
		moved->requests++;
	}
}

static int add_request(struct phase_search *search, const struct entry *entry, bool opens)
{
	uint64_t key[] = {entry->mount, opens ? entry->flow : entry->open_flow};
	struct phase_file *handle = intern_get(&search->handles, key, sizeof(key));
	const void *host = intern_get(&search->hosts, entry->host, strlen(entry->host));

	if (!handle || !host)
		return -ENOMEM;
	if (!handle->flow || opens) {
		handle->mount = key[0];
		handle->flow = key[1];
		handle->pid = entry->pid;
		handle->rank = entry->rank;
		handle->host = intern_number(host);
		handle->start_us = entry->ts_us;
	}
	if (opens) {
		handle->created = entry->op == OP_CREATE;
		handle->read_only = entry->flags && strstr(entry->flags, "O_RDONLY");
	}
	handle->start_us = MIN(handle->start_us, entry->ts_us);
	handle->end_us = MAX(handle->end_us, entry->ts_us + entry->dur_ns / NS_PER_US);
	count_request(search, handle, entry);
	return 0;
}

static int visit(void *context, const struct entry *entry)
{
	struct phase_search *search = context;
	bool opens = (entry->op == OP_OPEN || entry->op == OP_CREATE) && entry->ret >= 0;
	bool uses = entry->open_flow && (entry->op == OP_READ || entry->op == OP_WRITE ||
					 entry->op == OP_FSYNC || entry->op == OP_CLOSE);

	if (entry->type == RECORD_DROPPED)
		search->run->dropped += (uint64_t)member_integer(entry->json, "count");
	search->run->summed |= entry->type == RECORD_SUM;
	search->run->unseen |= entry->type == ENTRY_UNSEEN;
	if (entry->type == RECORD_HEADER)
		search->run->cached |= strcmp(member_text(entry->json, "cache"), "kernel") == 0 ||
				       strcmp(member_text(entry->json, "cache"), "writeback") == 0;
	if (entry->type != RECORD_OP || !(opens || uses) || !entry->path ||
	    !is_test_file(&search->names, entry->path))
		return 0;
	return add_request(search, entry, opens);
}

static int by_process(const void *left, const void *right)
{
	const struct phase_file *a = left;
	const struct phase_file *b = right;

	if (a->mount != b->mount)
		return COMPARE(a->mount, b->mount);
	return a->pid != b->pid ? COMPARE(a->pid, b->pid) : COMPARE(a->flow, b->flow);
}

static int by_likelihood(const void *left, const void *right)
{
	const struct phase_process *a = left;
	const struct phase_process *b = right;
	int ranked = COMPARE(b->handles->rank >= 0, a->handles->rank >= 0);

	return ranked ? ranked : COMPARE(a->distance_s, b->distance_s);
}

/* The summary's time is cut to the second, and in a zone that it does not name. */
static double distance_s(const json_t *summary, int64_t start_us)
{
	struct tm began = {0};

	if (!strptime(member_text(summary, "Began"), "%a %b %d %T %Y", &began))
		return 0;
	return fabs(remainder((double)start_us / 1e6 - (double)timegm(&began) - 0.5, ZONE_STEP_S));
}

/* A cache can leave a handle without reads or writes. Libraries also open files just to look. */
static bool fits(const struct phase_file *handle, const struct ior_phase *phase)
{
	const char *api = member_text(phase->parameters, "api");
	bool writing = phase->access == IOR_WRITE;

	if (handle->wrote || handle->read)
		return handle->wrote == writing;
	if (strcasecmp(api, "POSIX") != 0 && strcasecmp(api, "MMAP") != 0)
		return false;
	return writing ? !handle->read_only : !handle->created;
}

static void add_handle(struct ior_phase *phase, const struct phase_file *handle)
{
	const struct moved *moved = phase->access == IOR_WRITE ? &handle->writes : &handle->reads;

	if (phase->processes++ == 0)
		phase->start_us = handle->start_us;
	phase->start_us = MIN(phase->start_us, handle->start_us);
	phase->end_us = MAX(phase->end_us, handle->end_us);
	phase->bytes += moved->bytes;
	phase->requests += moved->requests;
	phase->errors += handle->errors;
}

static void assign(struct ior_run *run, const struct phase_process *process)
{
	size_t next = 0;
	bool fits_none[16] = {false}; /* of the phases that are left, by all that fits() asks */

	for (size_t i = 0; i < process->count; i++) {
		const struct phase_file *handle = &process->handles[i];
		int kind = handle->wrote | handle->read << 1 | handle->read_only << 2 |
			   handle->created << 3;
		size_t at = fits_none[kind] ? run->phases.count : next;

		while (at < run->phases.count && !fits(handle, intern_at(&run->phases, at)))
			at++;
		if (at == run->phases.count) {
			fits_none[kind] = true;
			run->other_bytes += handle->reads.bytes + handle->writes.bytes;
			continue;
		}
		add_handle(intern_at(&run->phases, at), handle);
		next = at + 1;
	}
}

/* A trace may hold several runs on the same files. Each rank's nearest process is this run's. */
static int choose(struct phase_search *search, struct phase_process *processes, size_t count)
{
	CLEANUP(intern_free) struct intern ranks = INTERN_OF(char);
	struct ior_run *run = search->run;
	int64_t wanted = 0;

	for (size_t i = 0; i < run->phases.count; i++)
		wanted = MAX(wanted, ((struct ior_phase *)intern_at(&run->phases, i))->tasks);
	if (wanted == 0)
		wanted = INT64_MAX;

	qsort(processes, count, sizeof(*processes), by_likelihood);
	for (size_t i = 0; i < count; i++) {
		const struct phase_file *first = processes[i].handles;
		bool *taken = intern_get(&ranks, &first->rank, sizeof(first->rank));

		if (!taken)
			return -ENOMEM;
		if (wanted == 0 || (*taken && first->rank >= 0)) {
			run->other_processes++;
			continue;
		}
		*taken = true;
		wanted--;
		assign(run, &processes[i]);
		if (!intern_get(&run->hosts, &first->host, sizeof(first->host)))
			return -ENOMEM;
	}
	return 0;
}

static int match(struct phase_search *search)
{
	size_t total = search->handles.count;
	AUTO_FREE struct phase_file *handles = calloc(total + 1, sizeof(*handles));
	AUTO_FREE struct phase_process *processes = calloc(total + 1, sizeof(*processes));
	size_t count = 0;

	if (!handles || !processes)
		return -ENOMEM;
	for (size_t i = 0; i < total; i++)
		handles[i] = *(struct phase_file *)intern_at(&search->handles, i);
	qsort(handles, total, sizeof(*handles), by_process);

	for (size_t i = 0; i < total; i++) {
		const struct phase_file *at = &handles[i];

		if (i == 0 || at->mount != at[-1].mount || at->pid != at[-1].pid)
			processes[count++] = (struct phase_process){
				at, 0, distance_s(search->run->summary, at->start_us)};
		processes[count - 1].count++;
	}
	return choose(search, processes, count);
}

int ior_phases_find(struct ior_run *run, struct traces *traces, const struct filter *filter,
		    struct error *error)
{
	struct phase_search search = {
		.run = run,
		.filter = filter,
		.origin_us = traces_origin_us(traces),
		.names = INTERN_OF(char),
		.hosts = INTERN_OF(char),
		.handles = INTERN_OF(struct phase_file),
	};

	/* The filter only selects what is counted: every handle is needed to tell the phases. */
	int r = plan(&search);
	if (r == 0)
		r = traces_read(traces, NULL, visit, &search, error);
	if (r == 0)
		r = match(&search);
	intern_free(&search.names);
	intern_free(&search.hosts);
	intern_free(&search.handles);
	return r == -ENOMEM ? error_set(error, r, "out of memory") : r;
}
