/* From a program's own file calls to their records. */
#include "base/describe.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/collect/state.h"

const char *calls_relative_path(const struct spans *spans, const char *path)
{
	const char *root = spans->listening.root;
	size_t length = spans->root_length;

	if (!path || !root)
		return path;
	if (strncmp(path, root, length) != 0 || (path[length] && path[length] != '/'))
		return NULL;
	return path[length] ? path + length : "/";
}

void calls_sign(const struct span_thread *thread, struct span_call *call)
{
	struct record_request *request = &call->request;

	request->flow = request->open_flow = 0;
	request->span = span_ends_resolve(thread->spans, thread, request->span, request->start_ns);
	request->pid = thread->caller.process.pid;
	request->tid = thread->caller.tid;
	request->rank = thread->caller.process.rank;
	request->comm = thread->caller.process.comm;
	request->path = calls_relative_path(thread->spans, request->path);
	request->new_path = calls_relative_path(thread->spans, request->new_path);
}

static uint64_t next_flow(struct monitor *monitor, struct record_request *request)
{
	monitor_begin(monitor, &(struct work){.record = request});
	return request->flow;
}

/* Another thread's use of a file may come before its open, which then takes the flow that it got.
 */
static void give_flows(struct span_thread *thread, struct span_call *call)
{
	struct monitor *monitor = thread->spans->monitor;
	struct record_request *request = &call->request;
	struct open_flow *opened =
		call->token ? open_flows_get(&thread->spans->open_flows, call->token) : NULL;
	uint64_t flow = thread->watched_count ? calls_take_flow(thread, call) : 0;

	if (opened && call->traits & CALL_OPENS && !opened->has_record) {
		request->flow = opened->flow = flow ?: opened->flow ?: next_flow(monitor, request);
		opened->has_record = true;
		return;
	}
	if (opened) {
		opened->flow = opened->flow ?: next_flow(monitor, request);
		opened->closed = call->traits & CALL_CLOSES;
		request->open_flow = opened->flow;
	}
	request->flow = flow ?: next_flow(monitor, request);
}

void calls_record(struct span_thread *thread, struct span_call *call, struct tally *totals)
{
	struct monitor *monitor = thread->spans->monitor;
	const struct record_request *request = &call->request;

	calls_sign(thread, call);
	give_flows(thread, call);
	monitor_record(monitor, thread->spans->feed, request, &call->result);
	tally_add_result(totals, request->op, &call->result);
	if (monitor->config->debug)
		log_debug(monitor->log, "end '%s' after %s: %s", op_table[request->op].name,
			  units_duration(call->result.dur_ns).text,
			  request_describe(request, tracer_host(monitor->tracer)).text);
}

void calls_record_unfinished(struct span_thread *thread, struct tally *totals)
{
	struct span_item item;

	for (unsigned level = CALL_DEPTH; level-- > 0;) {
		if (!span_reader_is_calling(&thread->reader, level) ||
		    !span_reader_call(&thread->reader, level, clock_now_ns(), &item) ||
		    span_reader_is_last_call(&thread->reader, &item.call))
			continue;
		item.call.request.unfinished = true;
		item.call.result.ret = -EINTR;
		calls_record(thread, &item.call, totals);
	}
}
