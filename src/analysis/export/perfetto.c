/* Trace Event JSON for Perfetto: draws each record where the timeline has put it. */
#include <inttypes.h>

#include "analysis/export/arrows.h"
#include "analysis/export/tracks.h"
#include "analysis/reader/calls.h"
#include "base/json.h"
#include "base/text.h"

/* Perfetto keeps the IDs of both kinds of arrow in one space. */
#define HANDLE_ID_BASE (UINT64_C(1) << 40)

struct drawing {
	struct export_job *job;
	FILE *out;
	struct export_timeline timeline;
	size_t drawn;  /* placements */
	size_t arrows; /* beyond those of requests, which have their placements' numbers */
};

static void begin_event(struct drawing *drawing, char phase, const char *category, const char *name,
			int64_t at_ns)
{
	fprintf(drawing->out, ",\n{\"ph\":\"%c\",\"cat\":\"%s\",\"name\":", phase, category);
	write_json_text(drawing->out, name);
	track_write_time(drawing->out, "ts", at_ns - drawing->timeline.start_ns);
}

static void write_lane(struct drawing *drawing, uint32_t number)
{
	const struct lane *lane = (struct lane *)drawing->timeline.lanes.items + number;

	fprintf(drawing->out, ",\"pid\":%zu,\"tid\":%zu", track_pid(lane->thread->process),
		track_tid(&drawing->timeline, number));
}

static void begin_slice(struct drawing *drawing, const char *category, const char *name,
			const struct slice *slice)
{
	begin_event(drawing, 'X', category, name, slice->start_ns);
	track_write_time(drawing->out, "dur", slice->end_ns - slice->start_ns);
	write_lane(drawing, slice->track);
}

static bool is_plain(const struct entry *entry)
{
	for (size_t i = 0; i < entry->line_length; i++)
		if (entry->line[i] == '\\' || (entry->line[i] & 0x80))
			return false;
	return true;
}

/*
 * An event's arguments are its record. Tools that rewrite JSON may have escaped characters as
 * surrogates, which make Perfetto refuse the file, so only a plain line is copied as it is.
 */
static void end_with_record(struct drawing *drawing, const struct entry *entry)
{
	fputs(",\"args\":", drawing->out);
	if (is_plain(entry) && !entry->shift_us) {
		fwrite(entry->line, 1, entry->line_length, drawing->out);
	} else {
		AUTO_JSON json_t *record = entry_to_json(entry);

		if (record)
			json_dumpf(record, drawing->out, JSON_COMPACT);
		else
			fprintf(drawing->out, "{\"flow\":%" PRIu64 "}", entry->flow);
	}
	fputc('}', drawing->out);
}

/* A step of an arrow binds to the slice that starts there, which must be written before it. */
static void write_step(struct drawing *drawing, char phase, const char *category, const char *name,
		       size_t id, const struct slice *slice)
{
	begin_event(drawing, phase, category, name, slice->start_ns);
	write_lane(drawing, slice->track);
	fprintf(drawing->out, ",\"id\":%zu%s}", id, phase == 's' ? "" : ",\"bp\":\"e\"");
}

static void write_arrow(struct drawing *drawing, char phase, size_t id, const struct slice *slice)
{
	write_step(drawing, phase, "flow", "request", id, slice);
}

/* A star from the open, since along a chain the viewer loads every link at each click. */
static void bind_to_handle(struct drawing *drawing, const struct placement *placed,
			   const struct entry *entry)
{
	struct export_timeline *timeline = &drawing->timeline;
	const struct placement *opening = timeline_opening(
		timeline, placed->origin, entry->open_flow ? entry->open_flow : placed->flow);

	if (!opening ||
	    (opening != placed && opening->request.start_ns >= placed->request.start_ns))
		return;
	fprintf(drawing->out, ",\"bind_id\":\"0x%" PRIx64 "\",\"flow_%s\":true",
		HANDLE_ID_BASE + (opening - timeline_placement(timeline, 0)),
		opening == placed ? "out" : "in");
}

static void write_cpu_time(struct drawing *drawing, const struct slice *slice,
			   const struct entry *entry)
{
	if (entry->cpu_ns < 0)
		return;
	/* Without a start on the thread's clock, the duration on it is ignored. */
	track_write_time(drawing->out, "tts", slice->start_ns - drawing->timeline.start_ns);
	track_write_time(drawing->out, "tdur", entry->cpu_ns);
}

static void draw_request(struct drawing *drawing, const struct placement *placed,
			 const struct entry *entry)
{
	const char *category =
		entry->op < 0 ? "other" : category_names[op_table[entry->op].category];
	char name[128] = "";

	text_append(name, sizeof(name), "%s%s", entry_op_name(entry),
		    entry->injected ? " (injected)" : "");
	if (entry->type != RECORD_OP)
		text_append(name, sizeof(name),
			    placed->open_ended ? " (unfinished)" : " (end unknown)");
	begin_slice(drawing, category, name, &placed->request);
	write_cpu_time(drawing, &placed->request, entry);
	bind_to_handle(drawing, placed, entry);
	end_with_record(drawing, entry);
}

/* Draws the reply as a child of the request, and both ends of the arrow that leads there. */
static void draw_reply(struct drawing *drawing, const struct placement *placed, size_t id)
{
	struct slice reply = placed->request;

	reply.end_ns -= TIMELINE_GAP_NS;
	reply.start_ns =
		placed->backing.drawn ? placed->backing.end_ns : reply.end_ns - TIMELINE_GAP_NS;
	write_arrow(drawing, 's', id, &placed->request);
	begin_slice(drawing, "reply", "reply", &reply);
	fputc('}', drawing->out);
	write_arrow(drawing, 'f', id, &reply);
}

static void draw_backing(struct drawing *drawing, const struct placement *placed,
			 const struct entry *entry)
{
	char name[128] = "";

	text_append(name, sizeof(name), "backing %s", entry_op_name(entry));
	if (entry->type != RECORD_OP)
		text_append(name, sizeof(name),
			    entry->type == RECORD_LATE ? " (late)" : " (unfinished)");
	begin_slice(drawing, "backing", name, &placed->backing);
	if (entry->type == RECORD_OP)
		fprintf(drawing->out, ",\"args\":{\"flow\":%" PRIu64 "}}", entry->flow);
	else
		end_with_record(drawing, entry);
}

/* The ID of the arrow that passes through a placement's backing call, or 0. NUMBER counts from 1.
 */
static size_t arrow_through(struct export_timeline *timeline, const struct placement *placed,
			    size_t number)
{
	if (placed->type == RECORD_OP)
		return number;

	const struct export_trouble *trouble = timeline_trouble(timeline, placed);
	if (!trouble || !trouble->answer)
		return 0;

	const struct slice *request = &timeline_placement(timeline, trouble->answer - 1)->request;
	bool fits = slice_has_room(request) && request->start_ns == placed->request.start_ns;
	return fits ? trouble->answer : 0;
}

static void draw_instant(struct drawing *drawing, const struct process *process,
			 const struct entry *entry)
{
	const char *type = entry_type_name(entry);
	const char *detail =
		entry->type == RECORD_MARK ? member_text(entry->json, "text") : entry->op_name;
	bool global = entry->type == RECORD_MARK;
	char name[256] = "";

	if (entry->type == RECORD_BLOCKED)
		detail = json_string_value(json_object_get(entry->json, "syscall"));
	if (entry->type == ENTRY_UNSEEN)
		detail = member_text(entry->json, "reason");
	if (entry_is_of_span(entry) && entry->name)
		detail = entry->name;
	text_append(name, sizeof(name), "%s%s%s", type, detail ? ": " : "", detail ? detail : "");
	begin_event(drawing, 'i', type, name, timeline_time_ns(entry) + entry_age_ns(entry));
	fprintf(drawing->out, ",\"s\":\"%c\",\"pid\":%zu,\"tid\":%zu", global ? 'g' : 'p',
		track_pid(process), track_pid(process));
	end_with_record(drawing, entry);
}

/* A span, a point of a link, a thread's stretch or a fault. */
static void draw_other(struct drawing *drawing, const struct slice *slice,
		       const struct entry *entry)
{
	char name[4 * SPAN_NAME_MAX] = "";

	if (entry->type == RECORD_SPAN)
		text_append(name, sizeof(name), "%s%s", entry->name ?: "span",
			    entry->is_open ? " (unfinished)" : "");
	else if (entry->type == RECORD_LINK)
		text_append(name, sizeof(name), "%s: %s", member_text(entry->json, "phase"),
			    entry->name ?: "link");
	else if (entry->type == RECORD_THREAD)
		text_append(name, sizeof(name), "%s", entry->state ?: "unknown");
	else
		text_append(name, sizeof(name), "%s fault%s",
			    member_integer(entry->json, "major") > 0 ? "major" : "minor",
			    member_integer(entry->json, "count") > 1 ? "s" : "");
	text_append(name, sizeof(name), "%s", entry->sampled ? " (sampled)" : "");
	begin_slice(drawing,
		    entry_layer(entry) == LAYER_NONE ? entry_type_name(entry) : entry->comp, name,
		    slice);
	write_cpu_time(drawing, slice, entry);
	end_with_record(drawing, entry);
}

static void draw_arrow(void *context, const char *category, const char *name,
		       const struct slice *from, const struct slice *to)
{
	struct drawing *drawing = context;
	size_t id = drawing->timeline.placements.count + ++drawing->arrows;

	write_step(drawing, 's', category, name, id, from);
	write_step(drawing, 'f', category, name, id, to);
}

static void draw_counter(struct drawing *drawing, const struct process *daemon,
			 const struct entry *entry)
{
	const char *unit = member_text(entry->json, "unit");

	begin_event(drawing, 'C', "store", entry->name ?: "counter", timeline_time_ns(entry));
	fprintf(drawing->out, ",\"pid\":%zu,\"tid\":%zu,\"args\":{", track_pid(daemon),
		track_pid(daemon));
	write_json_text(drawing->out, *unit ? unit : "value");
	fprintf(drawing->out, ":%.15g}}", member_number(entry->json, "value"));
}

static void draw_placed(struct drawing *drawing, const struct entry *entry)
{
	const struct placement *placed = timeline_placement(&drawing->timeline, drawing->drawn++);
	size_t number = drawing->drawn;

	if (!timeline_is_request(placed)) {
		draw_other(drawing, &placed->request, entry);
		return;
	}
	if (placed->request.drawn)
		draw_request(drawing, placed, entry);
	if (placed->type == RECORD_OP && slice_has_room(&placed->request))
		draw_reply(drawing, placed, number);
	if (!placed->backing.drawn)
		return;

	size_t id = arrow_through(&drawing->timeline, placed, number);
	draw_backing(drawing, placed, entry);
	if (id)
		write_arrow(drawing, 't', id, &placed->backing);
}

static int refuse_change(struct drawing *drawing)
{
	return error_set(drawing->job->error, -ESTALE, "a trace was rewritten during the export");
}

static int draw(void *context, const struct entry *entry)
{
	struct drawing *drawing = context;
	struct export_timeline *timeline = &drawing->timeline;
	bool is_placed = timeline_places(entry);
	bool has_caller = is_placed || entry->type == RECORD_BLOCKED || entry_is_of_span(entry);

	if (!has_caller && entry->type != RECORD_MARK && entry->type != RECORD_DROPPED &&
	    entry->type != ENTRY_UNSEEN && entry->type != RECORD_COUNTER)
		return 0;

	const struct origin *origin = origins_note(&timeline->origins, entry);
	if (!origin)
		return -ENOMEM;

	const struct process *process = timeline_process(
		timeline, intern_number(origin), has_caller ? MAX(entry->pid, 0) : DAEMON_PID);
	if (!process || (is_placed && drawing->drawn == timeline->placements.count))
		return refuse_change(drawing);
	if (is_placed)
		draw_placed(drawing, entry);
	if (entry->type == RECORD_COUNTER)
		draw_counter(drawing, process, entry);
	else if (!is_placed || entry->type == RECORD_SLOW || entry->type == RECORD_TIMEOUT)
		draw_instant(drawing, process, entry);
	return 0;
}

static int write_file(struct drawing *drawing)
{
	FILE *out = drawing->out;

	/* A first event that is always there lets every other begin with a comma. */
	fputs("{\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"flowfs\",\"pid\":1,\"tid\":1,\"args\":{}}",
	      out);
	if (tracks_write_names(out, &drawing->timeline) < 0 ||
	    tracks_write_counters(out, &drawing->timeline) < 0)
		return -ENOMEM;

	int r = export_read(drawing->job, draw, drawing);
	if (r < 0)
		return r;
	if (drawing->drawn != drawing->timeline.placements.count)
		return refuse_change(drawing);
	arrows_visit(&drawing->timeline, draw_arrow, drawing);
	fputs("\n],\"displayTimeUnit\":\"ns\"}\n", out);
	return 0;
}

int export_perfetto(struct export_job *job)
{
	struct drawing drawing = {.job = job, .out = job->out};

	int r = timeline_build(&drawing.timeline, job);
	if (r >= 0)
		r = write_file(&drawing);
	timeline_free(&drawing.timeline);
	return r;
}
