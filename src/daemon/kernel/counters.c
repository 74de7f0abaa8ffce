#include "daemon/kernel/counters.h"

#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/util.h"

#define PER_SECOND (-1)
#define AS_IT_IS (-2)

struct formula {
	const char *name;
	const char *unit;
	int total;
	int per; /* another total, or one of the above */
	double factor;
};

static const char *next_line(const char *line)
{
	const char *newline = strchr(line, '\n');

	return newline && newline[1] ? newline + 1 : NULL;
}

static bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

/* Reads numbers up to the end of the line, and returns how many there were. */
static size_t read_numbers(const char *text, uint64_t *numbers, size_t most)
{
	size_t count = 0;

	for (char *end; count < most; text = end) {
		text += strspn(text, " \t");
		if (*text < '0' || *text > '9')
			break;
		numbers[count++] = strtoull(text, &end, 10);
	}
	return count;
}

/* The columns of /proc/diskstats. */
enum {
	DISK_READS,
	DISK_READ_SECTORS = 2,
	DISK_READ_MS,
	DISK_WRITES,
	DISK_WRITE_SECTORS = 6,
	DISK_WRITE_MS,
	DISK_IN_FLIGHT,
	DISK_BUSY_MS,
	DISK_QUEUED_MS,
	DISK_TOTALS,
};

static bool parse_disk(const char *text, const struct counter_key *key,
		       struct counter_totals *totals)
{
	for (const char *line = text; line; line = next_line(line)) {
		uint64_t device[2];

		if (read_numbers(line, device, 2) < 2 ||
		    makedev(device[0], device[1]) != key->device)
			continue;
		for (int word = 0; word < 3; word++) {
			line += strspn(line, " ");
			line += strcspn(line, " \n");
		}
		return read_numbers(line, totals->of, DISK_TOTALS) == DISK_TOTALS;
	}
	return false;
}

const struct counter_kind disk_counters = {
	"/proc/diskstats",
	parse_disk,
	(const struct formula[]){
		{"read_bytes", "B/s", DISK_READ_SECTORS, PER_SECOND, 512},
		{"write_bytes", "B/s", DISK_WRITE_SECTORS, PER_SECOND, 512},
		{"reads", "1/s", DISK_READS, PER_SECOND, 1},
		{"writes", "1/s", DISK_WRITES, PER_SECOND, 1},
		{"read_latency", "ms", DISK_READ_MS, DISK_READS, 1},
		{"write_latency", "ms", DISK_WRITE_MS, DISK_WRITES, 1},
		{"busy", "%", DISK_BUSY_MS, PER_SECOND, 0.1},
		{"queue_depth", "requests", DISK_QUEUED_MS, PER_SECOND, 0.001},
		{"in_flight", "requests", DISK_IN_FLIGHT, AS_IT_IS, 1},
		{0},
	},
};

enum {
	NFS_READ_BYTES,
	NFS_WRITE_BYTES,
	NFS_CALLS,
	NFS_REPEATS,
	NFS_TIMEOUTS,
	NFS_QUEUE_MS,
	NFS_TRIP_MS,
	NFS_READS,
	NFS_READ_MS,
	NFS_WRITES,
	NFS_WRITE_MS,
};

/* "device SOURCE mounted on POINT with fstype TYPE", with octal escapes in the names. */
static bool is_nfs_mount(const char *line, const char *point)
{
	static const char before[] = " mounted on ";
	const char *at = line + strlen("device ");

	at += strcspn(at, " \n");
	if (!starts_with(at, before))
		return false;
	for (at += strlen(before); *point; point++) {
		char escape[8];

		snprintf(escape, sizeof(escape), "\\%03o", (unsigned char)*point);
		if (starts_with(at, escape))
			at += strlen(escape);
		else if (*at++ != *point)
			return false;
	}
	return starts_with(at, " with fstype nfs");
}

static void add_nfs_line(const char *line, bool of_calls, uint64_t *sums)
{
	enum {
		CALLS,
		SENDS,
		TIMEOUTS,
		QUEUE_MS = 5,
		TRIP_MS,
		COLUMNS
	};
	enum {
		SERVER_READ = 4,
		SERVER_WRITTEN
	};
	const char *name = line + strspn(line, " \t");
	const char *colon = name + strcspn(name, ":\n");
	uint64_t row[COLUMNS];

	if (*colon != ':' || read_numbers(colon + 1, row, COLUMNS) < COLUMNS)
		return;
	if (starts_with(name, "bytes:")) {
		sums[NFS_READ_BYTES] = row[SERVER_READ];
		sums[NFS_WRITE_BYTES] = row[SERVER_WRITTEN];
	}
	if (!of_calls)
		return;
	sums[NFS_CALLS] += row[CALLS];
	sums[NFS_REPEATS] += row[SENDS] - MIN(row[CALLS], row[SENDS]);
	sums[NFS_TIMEOUTS] += row[TIMEOUTS];
	sums[NFS_QUEUE_MS] += row[QUEUE_MS];
	sums[NFS_TRIP_MS] += row[TRIP_MS];
	if (starts_with(name, "READ:") || starts_with(name, "READ_PLUS:")) {
		sums[NFS_READS] += row[CALLS];
		sums[NFS_READ_MS] += row[TRIP_MS];
	} else if (starts_with(name, "WRITE:")) {
		sums[NFS_WRITES] += row[CALLS];
		sums[NFS_WRITE_MS] += row[TRIP_MS];
	}
}

/* Of several mounts on one point, the last is the one in use. */
static bool parse_nfs(const char *text, const struct counter_key *key,
		      struct counter_totals *totals)
{
	bool found = false;
	bool inside = false;
	bool of_calls = false;

	for (const char *line = text; line; line = next_line(line)) {
		if (starts_with(line, "device ") || starts_with(line, "no device ")) {
			inside = line[0] == 'd' && is_nfs_mount(line, key->point);
			of_calls = false;
			found |= inside;
			if (inside)
				*totals = (struct counter_totals){0};
		} else if (inside) {
			of_calls |= starts_with(line, "\tper-op statistics");
			add_nfs_line(line, of_calls, totals->of);
		}
	}
	return found;
}

const struct counter_kind nfs_counters = {
	"/proc/self/mountstats",
	parse_nfs,
	(const struct formula[]){
		{"read_bytes", "B/s", NFS_READ_BYTES, PER_SECOND, 1},
		{"write_bytes", "B/s", NFS_WRITE_BYTES, PER_SECOND, 1},
		{"reads", "1/s", NFS_READS, PER_SECOND, 1},
		{"writes", "1/s", NFS_WRITES, PER_SECOND, 1},
		{"read_latency", "ms", NFS_READ_MS, NFS_READS, 1},
		{"write_latency", "ms", NFS_WRITE_MS, NFS_WRITES, 1},
		{"calls", "1/s", NFS_CALLS, PER_SECOND, 1},
		{"round_trip", "ms", NFS_TRIP_MS, NFS_CALLS, 1},
		{"queue_time", "ms", NFS_QUEUE_MS, NFS_CALLS, 1},
		{"retransmissions", "1/s", NFS_REPEATS, PER_SECOND, 1},
		{"timeouts", "1/s", NFS_TIMEOUTS, PER_SECOND, 1},
		{0},
	},
};

enum {
	PRESSURE_SOME_US,
	PRESSURE_FULL_US
};

static bool parse_pressure(const char *text, const struct counter_key *key,
			   struct counter_totals *totals)
{
	static const char label[] = "total=";
	const char *some = strstr(text, label);
	const char *full = some ? strstr(some + 1, label) : NULL;

	(void)key;
	return full && read_numbers(some + strlen(label), &totals->of[PRESSURE_SOME_US], 1) &&
	       read_numbers(full + strlen(label), &totals->of[PRESSURE_FULL_US], 1);
}

const struct counter_kind pressure_counters = {
	"/proc/pressure/io",
	parse_pressure,
	(const struct formula[]){
		{"io_pressure_some", "%", PRESSURE_SOME_US, PER_SECOND, 1e-4},
		{"io_pressure_full", "%", PRESSURE_FULL_US, PER_SECOND, 1e-4},
		{0},
	},
};

void counters_compare(const struct counter_kind *kind, const struct counter_totals *before,
		      const struct counter_totals *after, int64_t dur_ns, counter_visitor *visit,
		      void *context)
{
	for (const struct formula *formula = kind->formulas; formula->name; formula++) {
		double value = (double)after->of[formula->total];
		double per = 1;

		if (formula->per != AS_IT_IS) {
			value -= (double)before->of[formula->total];
			per = formula->per == PER_SECOND ? (double)dur_ns / NS_PER_S
							 : (double)after->of[formula->per] -
								   (double)before->of[formula->per];
		}
		if (value < 0 || per <= 0)
			continue;
		value *= formula->factor / per;

		/* The kernel counts in ticks, which overshoot in a short interval. */
		visit(context, formula->name, *formula->unit == '%' ? MIN(value, 100) : value,
		      formula->unit);
	}
}
