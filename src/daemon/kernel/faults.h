/* One thread's page faults on their way to the trace. A major one in a traced file stands alone. */
#pragma once

#include "daemon/kernel/mappings.h"
#include "daemon/kernel/records.h"

/* Starts as zeros. A record whose count is 0 is not there. */
struct faults {
	struct record_fault latest; /* may yet turn out to be major */
	uint64_t latest_address;
	struct record_fault sums[2]; /* by whether they are in a traced file */
};

void faults_begin(struct faults *faults, const struct subject *subject,
		  const struct mappings *mappings, uint64_t address, int64_t now_ns);
void faults_end_major(struct faults *faults, const struct subject *subject,
		      const struct mappings *mappings, uint64_t address, int64_t now_ns);

/* Writes the sums that can grow no more. */
void faults_settle(struct faults *faults, const struct subject *subject, int64_t now_ns);
void faults_flush(struct faults *faults, const struct subject *subject);
