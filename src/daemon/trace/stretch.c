#include "daemon/trace/stretch.h"

#include "base/clock.h"
#include "daemon/trace/feed.h"
#include "daemon/trace/put.h"

#define MOST_SPELLS 16
#define SPREAD_LINE_MAX                                                                            \
	(ENCODE_FIXED_MAX + 21 * (sizeof(struct spread) + sizeof(struct pattern)) / 8 +            \
	 2 * 4 * 21 * MOST_SPELLS)

#define PUT_IF(at, key, value) ((value) ? put_unsigned(LABEL(at, key), (uint64_t)(value)) : (at))
#define PUT_TRAIT(at, key, has) ((has) ? PUT(at, ",\"" key "\":true") : (at))

void stretch_free(struct stretch *stretch)
{
	intern_free(&stretch->cells);
	for (int op = 0; op < OP_COUNT; op++)
		free(stretch->spreads[op]);
	rates_free(&stretch->rates);
	*stretch = (struct stretch){.cells = INTERN_OF(struct cell)};
}

static char *open_line(struct sum_lines *lines, size_t bound)
{
	size_t head = sizeof(uint64_t) + TAG_SIZE;

	return RESERVE(lines->bytes, lines->room, lines->length + head + bound)
		       ? lines->bytes + lines->length + head
		       : NULL;
}

static void close_line(struct sum_lines *lines, char *end, struct line_tag tag, uint64_t requests)
{
	char *head = lines->bytes + lines->length;

	tag.length = end_line(head + sizeof(requests) + TAG_SIZE, end);
	tag.type = RECORD_SUM;
	memcpy(mempcpy(head, &requests, sizeof(requests)), &tag, TAG_SIZE);
	lines->length += sizeof(requests) + TAG_SIZE + tag.length;
}

static char *put_text(char *at, const char *key, const struct cell_label *label,
		      enum cell_text text)
{
	if (!label->head.lengths[text])
		return at;
	at = PUT(put_word(PUT(at, ","), key), ":");
	if (label->head.op == CELL_SPAN)
		return put_string(at, label->texts[text], label->head.lengths[text]);
	return put_name(at, key, label->texts[text], label->head.lengths[text]);
}

static char *put_span(char *at, const struct cell_label *label, const struct cell *cell)
{
	unsigned traits = label->head.traits;

	at = put_string(LABEL(at, "name"), label->texts[TEXT_NAME], label->head.lengths[TEXT_NAME]);
	at = put_string(LABEL(at, "comp"), label->texts[TEXT_COMP], label->head.lengths[TEXT_COMP]);
	at = put_text(at, traits & CELL_DIRECTORY ? "directory" : "text_file", label, TEXT_PATH);
	at = put_text(at, "text_dataset", label, TEXT_DATASET);
	at = put_text(at, "text_ranks", label, TEXT_RANKS);
	if (traits & (CELL_READS | CELL_WRITES))
		at = put_word(LABEL(at, "text_access"), traits & CELL_READS ? "read" : "write");
	if (traits & (CELL_COLLECTIVE | CELL_INDEPENDENT))
		at = put_unsigned(LABEL(at, "int_collective"), !!(traits & CELL_COLLECTIVE));
	return put_inner(PUT_IF(at, "int_sequence", cell->sequence), &cell->inner);
}

static char *put_request(char *at, const struct cell_label *label, const struct cell *cell)
{
	const struct cell_head *head = &label->head;

	at = put_text(at, head->traits & CELL_DIRECTORY ? "directory" : "path", label, TEXT_PATH);
	at = put_text(at, "new_path", label, TEXT_NEW_PATH);
	if (head->op == OP_OPEN || head->op == OP_CREATE)
		at = put_flags(LABEL(at, "flags"), head->op, head->flags);
	if (head->error)
		at = put_error(LABEL(put_signed(LABEL(at, "ret"), head->error), "error"),
			       head->error);
	at = put_signed(LABEL(at, "io_ns"), cell->io_ns);
	at = put_signed(LABEL(at, "typical_ns"),
			cell->count == 1
				? cell->io_ns
				: histogram_middle((unsigned)(cell->log_sum / cell->count)));
	at = PUT_TRAIT(at, "writeback", head->traits & CELL_WRITEBACK);
	at = PUT_TRAIT(at, "mapped", head->traits & CELL_MAPPED);
	at = PUT_TRAIT(at, "wait", head->traits & CELL_WAITS);
	at = PUT_TRAIT(at, "injected", head->traits & CELL_INJECTED);
	return head->traits & CELL_SHORTCUT ? PUT(at, ",\"via\":\"shortcut\"") : at;
}

static bool encode_cell(const struct intern *cells, size_t number, const struct encoder *encoder,
			struct sum_lines *lines)
{
	const struct cell *cell = intern_at(cells, number);
	size_t length;
	struct cell_label label = cell_unpack(intern_key(cells, cell, &length));
	const struct cell_head *head = &label.head;
	bool is_span = head->op == CELL_SPAN;
	char *at = open_line(lines, ENCODE_FIXED_MAX + 8 * length);

	if (!at)
		return false;
	at = put_word(PUT(at, "{\"type\":\"sum\",\"op\":"),
		      is_span ? "span" : op_table[head->op].name);
	at = put_word(LABEL(at, "cat"),
		      category_names[is_span ? CATEGORY_APP : op_table[head->op].category]);
	at = put_host(put_time(at, encoder, cell->first_ns), encoder);
	at = put_signed(LABEL(at, "length_ns"), cell->last_ns - cell->first_ns);
	at = PUT_IF(at, "pid", head->pid);
	if (head->rank != NO_RANK)
		at = put_signed(LABEL(at, "rank"), head->rank);
	if (*head->comm)
		at = put_string(LABEL(at, "comm"), head->comm, sizeof(head->comm));
	at = (is_span ? put_span : put_request)(at, &label, cell);
	at = put_unsigned(LABEL(at, "count"), cell->count);
	at = put_unsigned(LABEL(at, "errors"), cell->errors);
	at = put_unsigned(LABEL(at, "bytes"), cell->bytes);
	at = put_signed(LABEL(at, "dur_ns"), cell->dur_ns);
	at = put_signed(LABEL(at, "max_ns"), cell->max_ns);
	at = PUT_IF(at, "cpu_ns", cell->cpu_ns);
	at = PUT_TRAIT(at, "overflow", head->traits & CELL_OVERFLOW);
	at = PUT_TRAIT(at, "folded", head->traits & (CELL_FOLDED | CELL_DIRECTORY));
	close_line(lines, at,
		   (struct line_tag){.ts_us = encoder_time_us(encoder, cell->first_ns),
				     .pid = head->pid},
		   is_span ? 0 : cell->count);
	return true;
}

static char *put_counts(char *at, const uint64_t *counts, size_t count)
{
	while (count > 0 && counts[count - 1] == 0)
		count--;
	at = PUT(at, "[");
	for (size_t i = 0; i < count; i++)
		at = put_unsigned(i ? PUT(at, ",") : at, counts[i]);
	return PUT(at, "]");
}

static char *put_spells(char *at, const struct spells *spells, int64_t start_ns)
{
	at = PUT(at, "[");
	for (size_t i = 0; i < spells->count; i++) {
		const struct spell *spell = &spells->list[i];
		int64_t first_ns = MAX(spell->first_ns, start_ns);

		at = put_signed(i ? PUT(at, ",") : at, first_ns - start_ns);
		at = put_signed(PUT(at, ","), MAX(spell->last_ns - first_ns, 0));
		at = put_unsigned(PUT(put_signed(PUT(at, ","), spell->idle_ns), ","),
				  spell->requests);
	}
	return PUT(at, "]");
}

static char *put_latency(char *at, const struct spread *spread)
{
	size_t first = histogram_bucket(spread->min_ns) / HISTOGRAM_COARSE;

	at = put_unsigned(LABEL(at, "bytes"), spread->bytes);
	at = put_signed(LABEL(at, "dur_ns"), spread->dur_ns);
	at = put_signed(LABEL(at, "min_ns"), spread->min_ns);
	at = put_signed(LABEL(at, "max_ns"), spread->max_ns);
	return put_counts(LABEL(at, "latency"), spread->latency + first,
			  COUNT_OF(spread->latency) - first);
}

static char *put_pattern(char *at, const struct pattern *pattern)
{
#define PUT_COUNT(name) at = PUT_IF(at, #name, pattern->name);
	PATTERN_COUNTS(PUT_COUNT)
#undef PUT_COUNT
	return pattern->transfers
		       ? put_counts(LABEL(at, "sizes"), pattern->sizes, COUNT_OF(pattern->sizes))
		       : at;
}

static bool encode_spread(struct stretch *stretch, enum op op, const struct encoder *encoder,
			  struct sum_lines *lines)
{
	bool transfers = op == OP_READ || op == OP_WRITE;
	const struct pattern *pattern = &stretch->patterns[op == OP_WRITE];
	struct spells none = {0}, *own = &stretch->rates.ops[op];
	struct spells *moving =
		transfers ? &stretch->rates
				     .directions[op == OP_READ ? DIRECTION_READ : DIRECTION_WRITE]
			  : &none;
	int64_t start_ns = clock_now_ns();

	if (!own->count && !moving->count &&
	    !(transfers && (pattern->transfers || pattern->whole_files)))
		return true;
	spells_coarsen(own, MOST_SPELLS);
	spells_coarsen(moving, MOST_SPELLS);
	start_ns = MIN(start_ns, own->count ? own->list->first_ns : INT64_MAX);
	start_ns = MIN(start_ns, moving->count ? moving->list->first_ns : INT64_MAX);
	start_ns = MAX(start_ns, stretch->not_before_ns);

	char *at = open_line(lines, SPREAD_LINE_MAX);
	if (!at)
		return false;

	/* The spells count from the whole microsecond. */
	int64_t ts_us = encoder_time_us(encoder, start_ns);
	start_ns = ts_us * NS_PER_US - encoder->epoch_offset_ns;
	at = put_word(PUT(at, "{\"type\":\"spread\",\"op\":"), op_table[op].name);
	at = put_host(put_time(at, encoder, start_ns), encoder);
	at = put_spells(LABEL(at, "spells"), own, start_ns);
	if (moving->count)
		at = put_spells(LABEL(at, "moving"), moving, start_ns);
	if (stretch->spreads[op])
		at = put_latency(at, stretch->spreads[op]);
	close_line(lines, transfers ? put_pattern(at, pattern) : at,
		   (struct line_tag){.ts_us = ts_us}, 0);
	return true;
}

bool stretch_encode(struct stretch *stretch, const struct encoder *encoder, struct sum_lines *lines)
{
	CLEANUP(intern_free) struct intern folded = INTERN_OF(struct cell);
	const struct intern *cells =
		cells_fold_copy(&stretch->cells, MOST_SUMS, &folded) ? &folded : &stretch->cells;
	size_t before = lines->length;
	bool fits = true;

	for (size_t i = 0; fits && i < cells->count; i++)
		fits = encode_cell(cells, i, encoder, lines);
	for (enum op op = 0; fits && op < OP_COUNT; op++)
		fits = encode_spread(stretch, op, encoder, lines);
	if (!fits)
		lines->length = before;
	return fits;
}
