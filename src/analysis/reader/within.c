/*
 * A span's record comes after those of the spans within it. So each span's place in the tree goes
 * to a temporary file, which is then read from its end.
 */
#include "analysis/reader/within.h"

#include <stdio.h>
#include <string.h>

#include "analysis/reader/flows.h"
#include "analysis/reader/sources.h"

#define EDGES_AT_ONCE 2048
#define MOST_SWEEPS 4 /* enough for spans in the order in which they are written */

struct edge {
	uint64_t mount;
	uint64_t flow;
	uint64_t outer;
};

struct search {
	const struct filter *filter;
	struct intern *within;
	FILE *edges;
	size_t count;
};

static void search_free(struct search *search)
{
	if (search->edges)
		fclose(search->edges);
}

static int note_span(void *context, const struct entry *entry)
{
	struct search *search = context;
	const struct edge edge = {entry->mount, entry->flow, entry->span};

	if (!entry_is_of_span(entry) || !entry->flow)
		return 0;
	if (filter_names_span(search->filter, entry->name)) {
		int r = flows_add(search->within, entry->mount, entry->flow);

		return MIN(r, 0);
	}
	if (entry->span) {
		fwrite(&edge, sizeof(edge), 1, search->edges);
		search->count++;
	}
	return 0;
}

static int take_edge(struct search *search, const struct edge *edge)
{
	if (!flows_have(search->within, edge->mount, edge->outer))
		return 0;
	return flows_add(search->within, edge->mount, edge->flow);
}

static int read_edges(struct search *search, struct edge *edges, size_t first, size_t count)
{
	ssize_t got = pread(fileno(search->edges), edges, count * sizeof(*edges),
			    (off_t)(first * sizeof(*edges)));

	if (got == (ssize_t)(count * sizeof(*edges)))
		return 0;
	return got < 0 ? -errno : -EIO;
}

/* Returns whether it found more. */
static int sweep(struct search *search, bool backwards)
{
	struct edge edges[EDGES_AT_ONCE];
	int found = 0;

	for (size_t done = 0; done < search->count; done += EDGES_AT_ONCE) {
		size_t count = MIN(search->count - done, EDGES_AT_ONCE);
		size_t first = backwards ? search->count - done - count : done;
		int r = read_edges(search, edges, first, count);

		if (r < 0)
			return r;
		for (size_t i = 0; i < count; i++) {
			r = take_edge(search, &edges[backwards ? count - 1 - i : i]);
			if (r < 0)
				return r;
			found |= r;
		}
	}
	return found;
}

static int by_outer(const void *left, const void *right)
{
	const struct edge *a = left, *b = right;

	return COMPARE(a->mount, b->mount) ?: COMPARE(a->outer, b->outer);
}

static size_t first_within(const struct edge *edges, size_t count, const struct edge *key)
{
	size_t low = 0;

	for (size_t high = count; low < high;) {
		size_t middle = (low + high) / 2;

		if (by_outer(&edges[middle], key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* For a trace whose lines were shuffled: a sweep for each level would take too long. */
static int descend(struct search *search)
{
	size_t count = search->count, waiting = 0;
	AUTO_FREE struct edge *edges = calloc(count, sizeof(*edges));
	AUTO_FREE size_t *found = calloc(count, sizeof(*found));
	int r = 0;

	if (!edges || !found)
		return -ENOMEM;
	for (size_t done = 0; done < count; done += EDGES_AT_ONCE) {
		r = read_edges(search, &edges[done], done, MIN(count - done, EDGES_AT_ONCE));
		if (r < 0)
			return r;
	}
	qsort(edges, count, sizeof(*edges), by_outer);
	for (size_t i = 0; i < count && r >= 0; i++)
		if ((r = take_edge(search, &edges[i])) > 0)
			found[waiting++] = i;
	while (waiting > 0 && r >= 0) {
		const struct edge *outer = &edges[found[--waiting]];
		const struct edge key = {.mount = outer->mount, .outer = outer->flow};

		for (size_t i = first_within(edges, count, &key);
		     i < count && by_outer(&edges[i], &key) == 0 && r >= 0; i++)
			if ((r = take_edge(search, &edges[i])) > 0)
				found[waiting++] = i;
	}
	return MIN(r, 0);
}

static int fail_to_keep(struct error *error, int r)
{
	return error_set(error, r, "--span cannot keep a list of spans in %s (TMPDIR): %s",
			 temporary_directory(), strerror(-r));
}

int within_find(struct filter *filter, struct traces *traces, struct error *error)
{
	CLEANUP(search_free) struct search search = {filter, .within = filter_within(filter)};

	if (!search.within)
		return 0;
	intern_free(search.within);

	AUTO_CLOSE int fd = open_temporary();
	search.edges = fd < 0 ? NULL : fdopen(fd, "w");
	if (!search.edges)
		return fail_to_keep(error, -errno);
	take_fd(&fd);

	int r = traces_read(traces, NULL, note_span, &search, error);
	if (r < 0)
		return r == -ENOMEM ? error_set(error, r, "out of memory") : r;
	if (search.within->count == 0)
		return error_set(error, -ENOENT, "--span: the trace has no span of that name");
	if (fflush(search.edges) != 0 || ferror(search.edges))
		return fail_to_keep(error, errno ? -errno : -EIO);

	/* The spans of another process may end after the one around them. */
	r = 1;
	for (int sweeps = 0; r > 0; sweeps++)
		r = sweeps < MOST_SWEEPS ? sweep(&search, sweeps % 2 == 0) : descend(&search);
	return r < 0 ? fail_to_keep(error, r) : 0;
}
