/* What the files behind page.h share. */
#pragma once

#include "analysis/reader/entry.h"
#include "base/json.h"

/*
 * Charts over time are summed in up to PAGE_COLUMNS steps, so that memory does not grow with a
 * trace and a zoom has detail to show. Each then joins neighbouring steps until it fits its room in
 * the page, down to the PAGE_FEWEST_COLUMNS in which the whole run is drawn.
 */
#define PAGE_FEWEST_COLUMNS 160
#define PAGE_COLUMNS (PAGE_FEWEST_COLUMNS << 7)

struct page_axis {
	int64_t start_us;
	double length_us;
};

/* Its ends are fractions of the axis. */
struct interval {
	double from;
	double to;
};

static inline struct interval page_interval(const struct page_axis *axis, int64_t ts_us,
					    int64_t dur_ns)
{
	double from = ((double)ts_us - (double)axis->start_us) / axis->length_us;
	double to = from + (double)MAX(dur_ns, 0) / 1000 / axis->length_us;

	return (struct interval){MIN(MAX(from, 0), 1), MIN(MAX(to, 0), 1)};
}

static inline size_t page_column(double fraction, size_t columns)
{
	return MIN((size_t)(fraction * (double)columns), columns - 1);
}

/*
 * A series has an amount for each of COLUMNS steps. It is kept as COLUMNS + 1 differences between
 * neighbours, so that a long request costs no more to add than a short one.
 */
void series_add(uint64_t *series, size_t columns, double at, uint64_t amount);
void series_spread(uint64_t *series, size_t columns, struct interval interval, uint64_t amount);

/* As runs, with JOINED steps in each. */
json_t *series_json(const uint64_t *series, size_t columns, size_t joined);

/* Numbers in a string, such as "7,0,-3,5", where -N repeats the one before it N times. */
struct runs {
	FILE *out;
	char *text;
	size_t length;
	uint64_t last;
	size_t count; /* of LAST */
};

void runs_begin(struct runs *runs);
void runs_add(struct runs *runs, uint64_t value, size_t count);
json_t *runs_end(struct runs *runs);

/* The first of MAKE(CHART, 1), MAKE(CHART, 2), MAKE(CHART, 4)... that fits in ROOM, or the last. */
json_t *page_finest(json_t *(*make)(const void *chart, size_t joined), const void *chart,
		    size_t columns, size_t room);

/* Who was busy when: by rank, or by process if the report has no ranks. */
struct heatmap *heatmap_new(const json_t *report, const struct page_axis *axis);
void heatmap_free(struct heatmap *map);
int heatmap_add(struct heatmap *map, const struct entry *entry);
int heatmap_name_process(struct heatmap *map, const struct entry *entry);
json_t *heatmap_json(const struct heatmap *map, size_t room);

/* Which parts of the report's first files were read and written when. REPORT must outlive it. */
struct offsets *offsets_new(const json_t *report, const struct page_axis *axis);
void offsets_free(struct offsets *offsets);
void offsets_add(struct offsets *offsets, const struct entry *entry);
json_t *offsets_json(const struct offsets *offsets, size_t room);

/* When the spans of the names that took longest were open. Takes span records. */
struct span_rows *span_rows_new(const json_t *report, const struct page_axis *axis);
void span_rows_free(struct span_rows *rows);
void span_rows_add(struct span_rows *rows, const struct entry *entry);
json_t *span_rows_json(const struct span_rows *rows, size_t room);

/* A copy counts as both. */
static inline uint64_t page_bytes_read(const struct entry *entry)
{
	return entry->op == OP_WRITE ? 0 : entry_bytes(entry);
}

static inline uint64_t page_bytes_written(const struct entry *entry)
{
	return entry->op == OP_READ ? 0 : entry_bytes(entry);
}

/* A string for people, without its middle if it is long. */
json_t *page_text(const char *text);

/* Prints VALUE so that it cannot end a script element. Only measures if OUT is null. */
ssize_t page_print_json(FILE *out, const json_t *value);

/* A copy of REPORT that prints in ROOM bytes. Its key "totals" has each list's full length. */
json_t *page_fit_report(const json_t *report, size_t room);

/* The files in page/, which tools/embed turns into strings. */
extern const unsigned char page_head_html[], page_style_css[], page_body_html[], page_script_js[];

/* When the requests of a record with that INTERVAL began. */
static inline struct interval page_starts(const struct entry *entry, struct interval interval)
{
	return entry->type == RECORD_OP ? (struct interval){interval.from, interval.from}
					: interval;
}
