/* From traces to the object that `report --json` prints. docs/reports.md describes it. */
#pragma once

#include "reader/traces.h"

/*
 * Reads the set once. Times called *_us are since the epoch. Its keys:
 *
 *   start_us, end_us, requests, bytes_read, bytes_written, dur_ns, io_ns, dropped, injected
 *   traces      [{file, and the header's keys}]
 *   timeouts    [the record, with "late_ret" and "late_dur_ns" if its call returned]
 *   unfinished  [the slow or timeout record of a request whose call never returned]
 *   errors      [{op, error, count, path}], without routine ones
 *   ops         {name: {cat, count, errors, bytes, dur_ns, io_ns, p50_ns, p99_ns, max_ns,
 *                       active_ns (first start to last end, less pauses), bytes_per_s,
 *                       latency: [{below_ns, count}]}}
 *   slowest     [{op, flow, dur_ns, ts_us, path, rank, pid, host, offset, size}]
 *   files       [{path, requests, bytes_read, bytes_written, dur_ns}], the busiest; file_count
 *   ranks       [{rank, host, requests, bytes_read, bytes_written, dur_ns, data_ns, meta_ns}]
 *   hosts       [{host, ranks, and the same totals}]
 *   access      {read and write: {transfers, sequential, small, misaligned,
 *                                 sizes: [{up_to, count}]}}
 *   timeline    {start_us, step_us, read: [bytes], write: [bytes]}
 *   marks       [{ts_us, text, host}]
 *   findings    [{kind, text, advice, and rank or host where one is meant}]
 *   warnings    [{kind, text}]
 */
int report_build(struct traces *traces, const struct filter *filter, json_t **report,
		 struct error *error);

/* Prints it within 80 columns; if BRIEF, only what matters most. */
void report_print(FILE *out, const json_t *report, bool brief);
