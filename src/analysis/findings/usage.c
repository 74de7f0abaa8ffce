/* Findings about how the program uses the store, with advice for the command that does so. */
#include "analysis/findings/rules.h"
#include "analysis/reader/partial.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

#define SMALL_BITS 20      /* of a size below SMALL_TRANSFER */
#define LEAST_SHARE 0.0025 /* of the job's time */
#define LEAST_MISSED 100

/* Requests without the time lost in stalls. */
struct usage {
	double count[WORK_COUNT];
	double ns[WORK_COUNT];
	double small_count[WORK_COUNT];
	double missed_ns; /* in lookups that failed */
};

struct command {
	struct request_classes classes;
	struct usage usage;
	int32_t rank;
	bool has_ranks; /* more than one */
};

struct survey {
	struct usage all;
	struct intern commands;
	double least_ns;     /* that is worth a finding */
	double missed_count; /* lookups of names that were never made */
	json_t *findings;
};

static void add_usage(struct usage *usage, const struct request_class *alike)
{
	enum work work = work_of(alike->likeness);
	enum op op = alike->likeness.op;
	double count = (double)alike->count, ns = alike->ns;

	/* That much of a lookup comes with flowfs. */
	if (op == OP_LOOKUP)
		ns -= MIN(ns, count * MIN(class_typical_ns(alike), CACHED_LOOKUP_NS));
	usage->count[work] += count;
	usage->ns[work] += ns;
	if (alike->likeness.size <= SMALL_BITS && !alike->likeness.background)
		usage->small_count[work] += alike->likeness.size ? count : 0;
	if (alike->likeness.failed &&
	    (op == OP_LOOKUP || op == OP_STAT || op == OP_ACCESS || op == OP_OPEN))
		usage->missed_ns += ns;
}

static void make_survey(struct survey *survey, const struct peers *peers)
{
	struct comparison comparison = {0};

	for (size_t i = 0; i < peers->processes.count; i++) {
		const struct peer_process *process = intern_at(&peers->processes, i);
		const struct peer_key *key = &process->key;
		struct command *command =
			intern_get(&survey->commands, key->comm, strlen(key->comm));

		if (!command)
			return;
		if (command->classes.count == 0 || command->rank < 0)
			command->rank = key->rank;
		command->has_ranks |= key->rank >= 0 && key->rank != command->rank;
		if (classes_merge(&command->classes, &process->classes) < 0)
			return;
	}
	for (uint32_t i = 0; i < survey->commands.count; i++) {
		const struct command *command = intern_at(&survey->commands, i);

		comparison_add(&comparison, i, 0, &command->classes, false);
	}
	comparison_settle(&comparison);
	for (size_t i = 0; i < comparison.count; i++) {
		struct command *command = intern_at(&survey->commands, comparison.rows[i].member);

		add_usage(&command->usage, &comparison.rows[i].alike);
		add_usage(&survey->all, &comparison.rows[i].alike);
	}
	comparison_free(&comparison);
}

/* The command that makes over SHARE of WORK's requests, or of the SMALL ones. */
struct maker {
	const char *name; /* "" for none */
	bool has_ranks;
};

static struct maker maker_of(const struct survey *survey, enum work work, bool small, double share)
{
	double all = (small ? survey->all.small_count : survey->all.count)[work];

	for (size_t i = 0; i < survey->commands.count; i++) {
		const struct command *command = intern_at(&survey->commands, i);

		if ((small ? command->usage.small_count : command->usage.count)[work] > share * all)
			return (struct maker){intern_key(&survey->commands, command, NULL),
					      command->has_ranks};
	}
	return (struct maker){.name = ""};
}

static bool is_named(struct maker maker, const char *name)
{
	return strcmp(maker.name, name) == 0;
}

static struct words mostly_by(struct maker maker)
{
	struct words words = {""};

	if (*maker.name)
		text_append(words.text, sizeof(words.text), " Most come from %s.", maker.name);
	return words;
}

static const char *small_advice(struct maker maker)
{
	if (is_named(maker, "ior"))
		return "Unless small transfers are what you measure, raise IOR's -t to 1m or more.";
	if (is_named(maker, "dd"))
		return "Raise dd's bs to 1M or more.";
	if (maker.has_ranks)
		return "Gather them into larger transfers: a bigger buffer or, where ranks share a file, collective MPI-IO.";
	return "Gather them with a bigger buffer. If the program cannot be changed, keep these files on a local disk.";
}

static const char *misaligned_advice(struct maker maker)
{
	if (is_named(maker, "ior"))
		return "Unless that is what you measure, make IOR's -t and -b multiples of the block or stripe size.";
	return "Make sizes and offsets multiples of the block or stripe size, and pad file headers.";
}

static const char *random_advice(struct maker maker, enum work work)
{
	if (is_named(maker, "ior"))
		return "Unless random access is what you measure, leave out IOR's -z.";
	if (work == WORK_READ)
		return "Sort the reads by offset, or read whole regions and pick from memory.";
	return "Sort the writes by offset, or put whole regions together in memory first.";
}

static void find_poor_access(const struct survey *survey, const json_t *report, enum work work)
{
	const char *op = work == WORK_READ ? "read" : "write";
	const json_t *pattern = json_object_get(json_object_get(report, "access"), op);
	double transfers = member_number(pattern, "transfers");
	double small = member_number(pattern, "small");
	double misaligned = member_number(pattern, "misaligned");
	double random = member_number(pattern, "random");
	struct maker of_small = maker_of(survey, work, true, 0.5);
	struct maker of_all = maker_of(survey, work, false, 0.9);
	const struct {
		const char *kind;
		double count;
		double least;
		double share;
		double each_ns;
		const char *trait;
		const char *advice;
		struct maker maker;
	} rules[] = {
		{"small_io", small - member_number(pattern, "whole_files"), 1000, 0.1,
		 member_number(pattern, "small_ns") / MAX(small, 1), "are smaller than 1 MiB",
		 small_advice(of_small), of_small},
		{"misaligned_io", misaligned, 100, 0.1,
		 member_number(pattern, "misaligned_ns") / MAX(misaligned, 1),
		 "start off a 4 KiB boundary", misaligned_advice(of_all), of_all},
		{"random_io", random, 100, 0.2,
		 member_number(pattern, "random_ns") / MAX(random, 1),
		 "neither follow the one before nor keep a stride", random_advice(of_all, work),
		 of_all},
	};

	for (size_t i = 0; i < COUNT_OF(rules); i++) {
		double count = rules[i].count;

		if (count <= rules[i].least || count <= rules[i].share * transfers ||
		    count * rules[i].each_ns < survey->least_ns)
			continue;

		json_t *finding = finding_add(
			survey->findings, rules[i].kind, rules[i].advice,
			"%.0f of %.0f %ss (%.0f%%) %s, and take about %s in the store.%s", count,
			transfers, op, 100 * count / transfers, rules[i].trait,
			words_duration(count * rules[i].each_ns).text,
			mostly_by(rules[i].maker).text);
		json_object_set_new(finding, "op", json_string(op));
		finding_weigh(finding, count * rules[i].each_ns);
	}
}

static const char *metadata_advice(const struct survey *survey, struct maker maker)
{
	const struct usage *all = &survey->all;

	if (is_named(maker, "mdtest"))
		return "That is what mdtest measures; the table of operations shows which of them cost the most.";
	if (survey->missed_count > all->count[WORK_META] / 4 ||
	    (survey->missed_count > LEAST_MISSED && all->missed_ns > all->ns[WORK_META] / 2))
		return "Much of it goes to names that do not exist. Shorten the search paths, such as -I, PYTHONPATH or LD_LIBRARY_PATH, or put first what is found most.";
	if (all->count[WORK_WRITE] < all->count[WORK_READ] / 10)
		return "Keep files open, pack small ones into larger ones, or copy them to a local disk first.";
	return "Use fewer, larger files and keep them open; spread new files over directories, and keep temporary ones on a local disk.";
}

/* With a DISTORTED job, what mostly waited for flowfs is left out. */
static void find_dominance(const struct survey *survey, const struct summary *summary,
			   const struct blame *blame, bool distorted)
{
	const struct cost *groups = summary->overhead.groups;
	struct maker of_meta = maker_of(survey, WORK_META, false, 0.5);
	struct maker of_syncs = maker_of(survey, WORK_SYNC, false, 0.5);
	const struct {
		enum work work;
		double added_ns;
		const char *kind;
		double least;
		const char *name;
		const char *advice;
		struct maker maker;
	} rules[] = {
		{WORK_META, groups[COST_LOOKUPS].added_ns + groups[COST_OTHERS].added_ns,
		 "metadata", 1000, "Metadata operations", metadata_advice(survey, of_meta),
		 of_meta},
		{WORK_SYNC, groups[COST_SYNCS].added_ns, "fsync", 50, "Calls of fsync",
		 is_named(of_syncs, "ior")
			 ? "Unless that is what you measure, use IOR's -e, which syncs once, in place of -Y."
			 : "Sync once for each batch or checkpoint, not for each write; fdatasync is cheaper.",
		 of_syncs},
	};
	double long_ns = 5e9 * (double)MAX(summary->ranks.count, 1);
	double own_ns[WORK_COUNT], total_ns = 0;

	/* What a culprit lost has its finding already. */
	for (int work = 0; work < WORK_PAUSE; work++) {
		own_ns[work] = MAX(survey->all.ns[work] - blame->lost_ns[work], 0);
		total_ns += survey->all.ns[work];
	}

	/* In any short run, its few creates or its one fsync may well take the most time. */
	for (size_t i = 0; i < COUNT_OF(rules); i++) {
		double ns = own_ns[rules[i].work], count = survey->all.count[rules[i].work];

		if ((distorted && rules[i].added_ns > ns) || ns <= total_ns / 2 ||
		    ns < survey->least_ns || (count <= rules[i].least && ns <= long_ns))
			continue;
		finding_weigh(finding_add(survey->findings, rules[i].kind, rules[i].advice,
					  "%s take %.0f%% of the store's time: %s in %s.%s",
					  rules[i].name, 100 * ns / total_ns,
					  words_duration(ns).text,
					  words_count((int64_t)count, "request").text,
					  mostly_by(rules[i].maker).text),
			      ns);
	}
}

void find_usage(const struct summary *summary, const json_t *report, const struct blame *blame,
		bool distorted)
{
	struct survey survey = {
		.commands = INTERN_OF(struct command),
		.least_ns =
			LEAST_SHARE * member_number(json_object_get(report, "overhead"), "job_ns"),
		.missed_count = member_number(json_object_get(report, "failed_lookups"), "count"),
		.findings = blame->findings,
	};

	make_survey(&survey, summary->peers);
	if (!partial_lacks(report, PARTIAL_ANY))
		find_dominance(&survey, summary, blame, distorted);
	find_poor_access(&survey, report, WORK_WRITE);
	find_poor_access(&survey, report, WORK_READ);
	for (size_t i = 0; i < survey.commands.count; i++)
		free(((struct command *)intern_at(&survey.commands, i))->classes.at);
	intern_free(&survey.commands);
}
