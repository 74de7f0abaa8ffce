/* What the files behind page.h share. */
#pragma once

#include "base/json.h"
#include "reader/entry.h"

/* Every chart over time has this many steps, so neither memory nor the page grows with a trace. */
#define PAGE_COLUMNS 160

struct page_axis {
	int64_t start_us;
	double step_us;
};

/* In steps from the start, within 0 and PAGE_COLUMNS. */
static inline double page_position(const struct page_axis *axis, int64_t ts_us, int64_t later_ns)
{
	double since_us = (double)ts_us - (double)axis->start_us + (double)later_ns / 1000;

	return MIN(MAX(since_us / axis->step_us, 0), PAGE_COLUMNS);
}

static inline size_t page_column(double position)
{
	return MIN((size_t)position, PAGE_COLUMNS - 1);
}

/* Who was busy when: by rank, or by process if the report has no ranks. */
struct heatmap *heatmap_new(const json_t *report, const struct page_axis *axis);
void heatmap_free(struct heatmap *map);
int heatmap_add(struct heatmap *map, const struct entry *entry);
json_t *heatmap_json(const struct heatmap *map);

/* Which parts of the busiest files were read and written when. REPORT must outlive it. */
struct offsets *offsets_new(const json_t *report, const struct page_axis *axis);
void offsets_free(struct offsets *offsets);
void offsets_add(struct offsets *offsets, const struct entry *entry);
json_t *offsets_json(const struct offsets *offsets);

/* When the spans of the names that took longest were open. Takes span records. */
struct span_rows *span_rows_new(const json_t *report, const struct page_axis *axis);
void span_rows_free(struct span_rows *rows);
void span_rows_add(struct span_rows *rows, const struct entry *entry);
json_t *span_rows_json(const struct span_rows *rows);

/* A string for people, without its middle if it is long. */
json_t *page_text(const char *text);

/* Prints VALUE so that it cannot end a script element. Only measures if OUT is null. */
ssize_t page_print_json(FILE *out, const json_t *value);

/* A copy of REPORT that prints in ROOM bytes. Its key "totals" has each list's full length. */
json_t *page_fit_report(const json_t *report, size_t room);

/* The files in page/, which tools/embed turns into strings. */
extern const unsigned char page_head_html[], page_style_css[], page_body_html[], page_script_js[];
