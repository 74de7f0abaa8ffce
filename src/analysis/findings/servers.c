/* Findings about Lustre's OSTs. */
#include "analysis/findings/rules.h"
#include "base/json.h"
#include "base/text.h"

#define MOST_TARGETS 4
#define MOST_FILES 3
#define LEAST_SHARE 0.02 /* of the job's time */
#define AS_SLOW 0.75     /* of the worst loss */
#define NEIGHBOUR_FACTOR 3
#define TRANSFERS (1U << WORK_WRITE | 1U << WORK_READ | 1U << WORK_SYNC)

struct laggard {
	uint32_t target;
	struct lag lag;
};

/* One file that several callers share is slow on any OST, since they wait for each other's locks.
 */
static bool may_be_contended(const struct target_sum *sum)
{
	return !sum->files.several && !sum->shares_files && sum->callers.several;
}

static int by_loss(const void *left, const void *right)
{
	const struct laggard *a = left, *b = right;

	return COMPARE(b->lag.lost_ns, a->lag.lost_ns) ?: COMPARE(a->target, b->target);
}

static double mean_ns(const struct target_load *load)
{
	struct request_class all = {0};

	for (uint32_t i = 0; i < load->classes.count; i++)
		class_merge(&all, &load->classes.at[i]);
	return all.ns / (double)MAX(all.count, 1);
}

/* A slow OST's neighbours share its wide requests, and so must have no say in what is usual. */
static double find_limit_ns(const struct targets *targets)
{
	double least_ns = INFINITY;

	for (size_t i = 0; i < targets->loads.count; i++) {
		const struct target_load *load = intern_at(&targets->loads, i);

		if (load->key.is_wide)
			least_ns = fmin(least_ns, mean_ns(load));
	}
	return NEIGHBOUR_FACTOR * least_ns;
}

/* Only one host's requests are compared, so that a slow host does not pass for its files' OSTs. */
static size_t find_laggards(const struct targets *targets, bool wide, struct laggard *found)
{
	CLEANUP(comparison_free) struct comparison comparison = {0};
	double limit_ns = wide ? find_limit_ns(targets) : INFINITY;
	size_t count = 0;

	for (size_t i = 0; i < targets->loads.count; i++) {
		const struct target_load *load = intern_at(&targets->loads, i);

		if (load->key.is_wide == wide)
			comparison_add(&comparison, load->key.target, load->key.host,
				       &load->classes, mean_ns(load) > limit_ns);
	}
	comparison_compare(&comparison);
	for (size_t i = 0; i < targets->sums.count; i++) {
		const struct target_sum *sum = intern_at(&targets->sums, i);
		size_t row_count;
		const struct lag_row *rows = comparison_rows(&comparison, sum->number, &row_count);

		found[count] = (struct laggard){sum->number, lag_of(rows, row_count, 2, TRANSFERS)};
		count += found[count].lag.lost_ns > 0 && !may_be_contended(sum);
	}
	qsort(found, count, sizeof(*found), by_loss);
	return count;
}

/* Callers and files that only waited for the OST are its victims. */
static void excuse_victims(const struct layouts *layouts, uint32_t target, json_t *findings)
{
	for (size_t i = json_array_size(findings); i-- > 0;) {
		const json_t *finding = json_array_get(findings, i);
		const char *kind = member_text(finding, "kind");

		if ((strcmp(kind, "straggler") == 0 || strcmp(kind, "slow_process") == 0 ||
		     strcmp(kind, "slow_file") == 0) &&
		    layouts_have(layouts, member_text(finding, "path"), target))
			json_array_remove(findings, i);
	}
}

static void blame_targets(const struct layouts *layouts, const struct laggard *laggards,
			  size_t count, struct blame *blame)
{
	const struct lag *lag = &laggards->lag;
	json_t *list = json_array();
	struct words names = {""};

	for (size_t i = 0; i < count; i++) {
		json_array_append_new(list, layouts_name(layouts, laggards[i].target));
		if (i < MOST_TARGETS)
			text_append(names.text, sizeof(names.text), "%s%s", i ? " or " : "",
				    words_target(json_array_get(list, i)).text);
		excuse_victims(layouts, laggards[i].target, blame->findings);
	}

	json_t *finding = finding_add(
		blame->findings, "slow_target",
		"Give that name to whoever runs the store. Until it is mended, keep new files off it with lfs setstripe -o and a list of the other OSTs.",
		"%s%s is slow: %s took %s, where the same take %s on other OSTs.%s", names.text,
		count > MOST_TARGETS ? " or another" : "", words_requests(lag).text,
		words_duration(lag->took_ns).text, words_duration(lag->took_ns - lag->lost_ns).text,
		count > 1 ? " Those requests needed these together." : "");
	if (count == 1)
		json_object_update(finding, json_array_get(list, 0));
	json_object_set_new(finding, "targets", list);
	finding_weigh(finding, CULPRIT_WEIGHT * lag->lost_ns * lag->worst.peers);
	blame->lost_ns[lag->work] = MAX(blame->lost_ns[lag->work], lag->lost_ns);
}

void find_slow_targets(const struct targets *targets, struct blame *blame)
{
	AUTO_FREE struct laggard *laggards = calloc(targets->sums.count + 1, sizeof(*laggards));
	size_t count = laggards ? find_laggards(targets, false, laggards) : 0;

	for (size_t i = 0; i < MIN(count, MOST_TARGETS); i++)
		blame_targets(targets->layouts, &laggards[i], 1, blame);
	if (!laggards || count > 0)
		return;

	/* A request that needs several is as slow as the slowest, which all the slow ones need. */
	count = find_laggards(targets, true, laggards);
	while (count > 0 && laggards[count - 1].lag.lost_ns < AS_SLOW * laggards->lag.lost_ns)
		count--;
	if (count > 0)
		blame_targets(targets->layouts, laggards, count, blame);
}

static struct words quote_directory(const char *path)
{
	const char *end = path + directory_length(path, strlen(path));
	struct words out = {"'"};

	for (; path < end; path++)
		text_append(out.text, sizeof(out.text), *path == '\'' ? "'\\''" : "%c", *path);
	text_append(out.text, sizeof(out.text), "'");
	return out;
}

void find_poor_striping(const json_t *report, json_t *findings)
{
	const json_t *files = json_object_get(report, "single_stripe_files");
	double job_ns = member_number(json_object_get(report, "overhead"), "job_ns");

	for (size_t i = 0; i < MIN(json_array_size(files), MOST_FILES); i++) {
		const json_t *file = json_array_get(files, i);
		const char *path = member_text(file, "store_path");
		int callers = (int)member_integer(file, "callers");
		char advice[2 * sizeof(struct words)] = "";

		if (member_number(file, "dur_ns") < LEAST_SHARE * job_ns)
			break;
		text_append(advice, sizeof(advice),
			    "Before the file is made anew, run: lfs setstripe -c %d %s", callers,
			    *path ? quote_directory(path).text : "DIRECTORY");

		AUTO_JSON json_t *harmless = printable_json(advice);
		json_t *finding = finding_add(
			findings, "striping", json_string_value(harmless) ?: "",
			"%s lies on a single stripe, so %d%s processes moved %s through %s alone, in %s.",
			words_fit(member_text(file, "path"), PATH_COLUMNS, false).text, callers,
			callers == COUNTED_CALLERS ? " or more" : "",
			units_size(member_integer(file, "bytes_read") +
				   member_integer(file, "bytes_written"))
				.text,
			words_target(json_object_get(file, "target")).text,
			words_duration(member_number(file, "dur_ns")).text);
		json_object_set(finding, "path", json_object_get(file, "path"));
		finding_weigh(finding, member_number(file, "dur_ns"));
	}
}
