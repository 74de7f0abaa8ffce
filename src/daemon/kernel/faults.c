#include "daemon/kernel/faults.h"

#include "base/clock.h"

#define SUM_NS (20 * NS_PER_MS)

static void write_out(struct record_fault *fault, const struct subject *subject)
{
	if (fault->count > 0)
		trace_fault(subject, fault);
	fault->count = 0;
}

static void pass_latest(struct faults *faults, const struct subject *subject)
{
	struct record_fault *latest = &faults->latest;
	struct record_fault *sum = &faults->sums[latest->path != NULL];

	if (latest->count == 0)
		return;

	bool alone = latest->path && latest->major;
	if (alone || sum->path != latest->path || latest->start_ns - sum->start_ns >= SUM_NS)
		write_out(sum, subject);
	if (sum->count == 0) {
		*sum = *latest;
	} else {
		sum->count++;
		sum->major += latest->major;
		sum->dur_ns = latest->start_ns + latest->dur_ns - sum->start_ns;
	}
	latest->count = 0;
	if (alone)
		write_out(sum, subject);
}

void faults_begin(struct faults *faults, const struct subject *subject,
		  const struct mappings *mappings, uint64_t address, int64_t now_ns)
{
	const struct mapping *mapping = mappings_find(mappings, address);

	pass_latest(faults, subject);
	faults->latest_address = address;
	faults->latest = (struct record_fault){.start_ns = now_ns, .count = 1};
	if (mapping) {
		faults->latest.path = mapping->path;
		faults->latest.offset = mapping->offset + (int64_t)(address - mapping->start);
	}
}

void faults_end_major(struct faults *faults, const struct subject *subject,
		      const struct mappings *mappings, uint64_t address, int64_t now_ns)
{
	/* It began before anybody listened. */
	if (faults->latest.count == 0 || faults->latest_address != address)
		faults_begin(faults, subject, mappings, address, now_ns);
	faults->latest.major = 1;
	faults->latest.dur_ns = now_ns - faults->latest.start_ns;
	pass_latest(faults, subject);
}

void faults_settle(struct faults *faults, const struct subject *subject, int64_t now_ns)
{
	for (int traced = 0; traced < 2; traced++)
		if (now_ns - faults->sums[traced].start_ns >= SUM_NS)
			write_out(&faults->sums[traced], subject);
}

void faults_flush(struct faults *faults, const struct subject *subject)
{
	pass_latest(faults, subject);
	write_out(&faults->sums[false], subject);
	write_out(&faults->sums[true], subject);
}
