/*
 * The metrics of runs, as text. A daemon gives its own as an object:
 *
 *   labels  directory, job_id, run
 *   ops     a list of op, requests, errors, bytes if it moves any, seconds, and buckets: a list of
 *           seconds, and the requests that took at most so long
 *
 * and a number for each other row of the table in metrics_text.c.
 */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* How any such text begins. */
#define METRICS_OPENING "# HELP flowfs_"

enum metrics_format {
	METRICS_PROMETHEUS, /* the only one that node_exporter's textfile collector takes */
	METRICS_OPENMETRICS,
};

/* RUNS is a list of those objects. */
void metrics_print(FILE *out, const json_t *runs, enum metrics_format format);
