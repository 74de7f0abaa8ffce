/* Trace Event JSON for Perfetto: draws each record where the timeline has put it. */
#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"
#include "export/tracks.h"

/* Perfetto keeps the IDs of both kinds of arrow in one space. */
#define HANDLE_ID_BASE (UINT64_C(1) << 40)

struct drawing {
	struct export_job *job;
	FILE *out;
	struct export_timeline timeline;
	size_t spans_drawn;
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

/* A step of a request's arrow binds to the slice that was written before it. */
static void write_arrow(struct drawing *drawing, char phase, size_t id, const struct slice *slice)
{
	begin_event(drawing, phase, "flow", "request", slice->start_ns);
	write_lane(drawing, slice->track);
	fprintf(drawing->out, ",\"id\":%zu%s}", id, phase == 's' ? "" : ",\"bp\":\"e\"");
}

/* A star from the open, since along a chain the viewer loads every link at each click. */
static void bind_to_handle(struct drawing *drawing, const struct span *span,
			   const struct entry *entry)
{
	struct export_timeline *timeline = &drawing->timeline;
	const struct span *opening = timeline_opening(
		timeline, span->origin, entry->open_flow ? entry->open_flow : span->flow);

	if (!opening || (opening != span && opening->request.start_ns >= span->request.start_ns))
		return;
	fprintf(drawing->out, ",\"bind_id\":\"0x%" PRIx64 "\",\"flow_%s\":true",
		HANDLE_ID_BASE + (opening - timeline_span(timeline, 0)),
		opening == span ? "out" : "in");
}

static void draw_request(struct drawing *drawing, const struct span *span,
			 const struct entry *entry)
{
	const char *category =
		entry->op < 0 ? "other" : category_names[op_table[entry->op].category];
	char name[128] = "";

	text_append(name, sizeof(name), "%s%s", entry_op_name(entry),
		    entry->injected ? " (injected)" : "");
	if (entry->type != RECORD_OP)
		text_append(name, sizeof(name),
			    span->open_ended ? " (unfinished)" : " (end unknown)");
	begin_slice(drawing, category, name, &span->request);
	if (entry->cpu_ns >= 0) {
		/* Without a start on the thread's clock, the duration on it is ignored. */
		track_write_time(drawing->out, "tts",
				 span->request.start_ns - drawing->timeline.start_ns);
		track_write_time(drawing->out, "tdur", entry->cpu_ns);
	}
	bind_to_handle(drawing, span, entry);
	end_with_record(drawing, entry);
}

/* Draws the reply as a child of the request, and both ends of the arrow that leads there. */
static void draw_reply(struct drawing *drawing, const struct span *span, size_t id)
{
	struct slice reply = span->request;

	reply.end_ns -= TIMELINE_GAP_NS;
	reply.start_ns =
		span->backing.drawn ? span->backing.end_ns : reply.end_ns - TIMELINE_GAP_NS;
	write_arrow(drawing, 's', id, &span->request);
	begin_slice(drawing, "reply", "reply", &reply);
	fputc('}', drawing->out);
	write_arrow(drawing, 'f', id, &reply);
}

static void draw_backing(struct drawing *drawing, const struct span *span,
			 const struct entry *entry)
{
	char name[128] = "";

	text_append(name, sizeof(name), "backing %s", entry_op_name(entry));
	if (entry->type != RECORD_OP)
		text_append(name, sizeof(name),
			    entry->type == RECORD_LATE ? " (late)" : " (unfinished)");
	begin_slice(drawing, "backing", name, &span->backing);
	if (entry->type == RECORD_OP)
		fprintf(drawing->out, ",\"args\":{\"flow\":%" PRIu64 "}}", entry->flow);
	else
		end_with_record(drawing, entry);
}

/* The ID of the arrow that passes through a span's backing call, or 0. NUMBER counts from 1. */
static size_t arrow_through(struct export_timeline *timeline, const struct span *span,
			    size_t number)
{
	if (span->type == RECORD_OP)
		return number;

	const struct export_trouble *trouble = timeline_trouble(timeline, span);
	if (!trouble || !trouble->answer)
		return 0;

	const struct slice *request = &timeline_span(timeline, trouble->answer - 1)->request;
	bool fits = slice_has_room(request) && request->start_ns == span->request.start_ns;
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
	text_append(name, sizeof(name), "%s%s%s", type, detail ? ": " : "", detail ? detail : "");
	begin_event(drawing, 'i', type, name, timeline_time_ns(entry) + entry_age_ns(entry));
	fprintf(drawing->out, ",\"s\":\"%c\",\"pid\":%zu,\"tid\":%zu", global ? 'g' : 'p',
		track_pid(process), track_pid(process));
	end_with_record(drawing, entry);
}

static void draw_span(struct drawing *drawing, const struct entry *entry)
{
	const struct span *span = timeline_span(&drawing->timeline, drawing->spans_drawn++);
	size_t number = drawing->spans_drawn;

	if (span->request.drawn)
		draw_request(drawing, span, entry);
	if (span->type == RECORD_OP && slice_has_room(&span->request))
		draw_reply(drawing, span, number);
	if (!span->backing.drawn)
		return;

	size_t id = arrow_through(&drawing->timeline, span, number);
	draw_backing(drawing, span, entry);
	if (id)
		write_arrow(drawing, 't', id, &span->backing);
}

static int refuse_change(struct drawing *drawing)
{
	return error_set(drawing->job->error, -ESTALE, "a trace was rewritten during the export");
}

static int draw(void *context, const struct entry *entry)
{
	struct drawing *drawing = context;
	struct export_timeline *timeline = &drawing->timeline;
	bool has_span = timeline_has_span(entry);
	bool has_caller = has_span || entry->type == RECORD_BLOCKED;

	if (!has_caller && entry->type != RECORD_MARK && entry->type != RECORD_DROPPED)
		return 0;

	const struct origin *origin = origins_note(&timeline->origins, entry);
	if (!origin)
		return -ENOMEM;

	const struct process *process = timeline_process(
		timeline, intern_number(origin), has_caller ? MAX(entry->pid, 0) : DAEMON_PID);
	if (!process || (has_span && drawing->spans_drawn == timeline->spans.count))
		return refuse_change(drawing);
	if (has_span)
		draw_span(drawing, entry);
	if (entry->type != RECORD_OP && entry->type != RECORD_LATE)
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
	if (drawing->spans_drawn != drawing->timeline.spans.count)
		return refuse_change(drawing);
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
