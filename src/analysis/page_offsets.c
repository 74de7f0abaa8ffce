#include <string.h>

#include "analysis/page_parts.h"

#define FILES 6
#define BANDS 256

enum {
	TOUCH_READ = 1,
	TOUCH_WRITE = 2
};

struct plot {
	const json_t *file; /* in the report */
	const char *path;
	bool has_hex;
	unsigned shift; /* a band is 2^shift bytes high */
	uint8_t cells[BANDS][PAGE_COLUMNS];
};

struct offsets {
	struct page_axis axis;
	size_t count;
	struct plot plots[FILES];
};

static double bytes_of(const json_t *file)
{
	return member_number(file, "bytes_read") + member_number(file, "bytes_written");
}

/* The file that moved the most among those without a plot; null if none moved anything. */
static const json_t *next_file(const struct offsets *offsets, const json_t *files)
{
	const json_t *best = NULL;

	for (size_t i = 0; i < json_array_size(files); i++) {
		const json_t *file = json_array_get(files, i);
		bool taken = false;

		for (size_t plot = 0; plot < offsets->count; plot++)
			taken |= offsets->plots[plot].file == file;
		if (!taken && bytes_of(file) > bytes_of(best))
			best = file;
	}
	return best;
}

struct offsets *offsets_new(const json_t *report, const struct page_axis *axis)
{
	struct offsets *offsets = calloc(1, sizeof(*offsets));
	if (!offsets)
		return NULL;

	offsets->axis = *axis;
	while (offsets->count < FILES) {
		const json_t *file = next_file(offsets, json_object_get(report, "files"));
		if (!file)
			break;

		struct plot *plot = &offsets->plots[offsets->count++];
		plot->file = file;
		plot->has_hex = json_object_get(file, "path_hex") != NULL;
		plot->path = member_text(file, plot->has_hex ? "path_hex" : "path");
	}
	return offsets;
}

void offsets_free(struct offsets *offsets)
{
	free(offsets);
}

static bool is_about(const struct plot *plot, const struct entry *entry)
{
	if (!plot->has_hex)
		return strcmp(plot->path, entry->path) == 0;
	if (strlen(plot->path) != 2 * entry->path_length)
		return false;

	AUTO_JSON json_t *hex = hex_json(entry->path);
	return hex && strcmp(plot->path, json_string_value(hex)) == 0;
}

/* Doubles the height of the bands. */
static void zoom_out(struct plot *plot)
{
	for (size_t band = 1; band < BANDS; band++) {
		for (size_t column = 0; column < PAGE_COLUMNS; column++)
			plot->cells[band / 2][column] |= plot->cells[band][column];
		memset(plot->cells[band], 0, sizeof(plot->cells[band]));
	}
	plot->shift++;
}

static void plot_add(struct plot *plot, size_t column, const struct entry *entry)
{
	uint64_t first = (uint64_t)entry->offset;
	uint64_t last = first + entry_bytes(entry) - 1;

	while (last >> plot->shift >= BANDS)
		zoom_out(plot);
	for (uint64_t band = first >> plot->shift; band <= last >> plot->shift; band++)
		plot->cells[band][column] |= entry->op == OP_READ ? TOUCH_READ : TOUCH_WRITE;
}

void offsets_add(struct offsets *offsets, const struct entry *entry)
{
	if (!entry->path || entry->offset < 0 || entry_bytes(entry) == 0 ||
	    entry->op == OP_COPY_FILE_RANGE)
		return;

	size_t column = page_column(page_position(&offsets->axis, entry->ts_us, 0));
	for (size_t i = 0; i < offsets->count; i++)
		if (is_about(&offsets->plots[i], entry))
			plot_add(&offsets->plots[i], column, entry);
}

/* A string for each band up to the highest in use, with a digit of TOUCH bits for each column. */
static json_t *bands_json(const struct plot *plot)
{
	static const uint8_t untouched[PAGE_COLUMNS];
	json_t *bands = json_array();
	size_t count = BANDS;

	while (count > 0 && memcmp(plot->cells[count - 1], untouched, PAGE_COLUMNS) == 0)
		count--;
	for (size_t band = 0; band < count; band++) {
		char digits[PAGE_COLUMNS];

		for (size_t column = 0; column < PAGE_COLUMNS; column++)
			digits[column] = (char)('0' + plot->cells[band][column]);
		json_array_append_new(bands, json_stringn(digits, PAGE_COLUMNS));
	}
	return bands;
}

json_t *offsets_json(const struct offsets *offsets)
{
	json_t *list = json_array();

	for (size_t i = 0; i < offsets->count; i++) {
		const struct plot *plot = &offsets->plots[i];

		json_array_append_new(list, json_pack("{s:o, s:I, s:o}", "path",
						      page_text(member_text(plot->file, "path")),
						      "band_bytes", (json_int_t)1 << plot->shift,
						      "bands", bands_json(plot)));
	}
	return list;
}
