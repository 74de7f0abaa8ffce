/* Findings about how the program uses MPI-IO, HDF5 and PnetCDF. */
#include "analysis/findings/rules.h"
#include "base/sort.h"
#include "base/text.h"

#define MOST_NAMED 3 /* of each kind */
#define MOST_TRIED 16

#define LEAST_TIME_SHARE 0.0025 /* of the job's */
#define LEAST_BYTES_SHARE 0.1   /* of all that its layer moved */
#define LEAST_SMALL_CALLS 100
#define LEAST_PIECES 4 /* requests to a call, of which locks may be two */
#define PIECE_BYTES (64 * KIB)
#define SIEVED_FACTOR 2
#define SLOWER_FACTOR 2

#define SLOW_FACTOR 5
#define LIKE_SIZE_FACTOR 4
#define LEAST_LOST_NS 2.5e8
#define LEAST_LOST_SHARE 0.02

struct survey {
	const struct layers *layers;
	struct call_sum of_layer[LAYER_MPI][CALL_OTHER];
	struct intern upper_files; /* on which MPI-IO only does as it is told */
	double job_ns;
};

static const char *const collective_advice[LAYER_MPI][2] = {
	[LAYER_HDF5] =
		{"Pass H5Dwrite a transfer list with H5Pset_dxpl_mpio(list, H5FD_MPIO_COLLECTIVE), and call it on every rank. In h5py that is 'with dataset.collective:', and in netCDF nc_var_par_access().",
		 "Pass H5Dread a transfer list with H5Pset_dxpl_mpio(list, H5FD_MPIO_COLLECTIVE), and call it on every rank. In h5py that is 'with dataset.collective:', and in netCDF nc_var_par_access()."},
	[LAYER_PNETCDF] =
		{"Leave out ncmpi_begin_indep_data, and use ncmpi_put_*_all; or post many with ncmpi_iput_* for one ncmpi_wait_all.",
		 "Leave out ncmpi_begin_indep_data, and use ncmpi_get_*_all; or post many with ncmpi_iget_* for one ncmpi_wait_all."},
	[LAYER_MPIIO] =
		{"Use MPI_File_write_at_all or MPI_File_write_all, with as much in a call as can be, and the hint romio_cb_write=enable. In IOR that is -c.",
		 "Use MPI_File_read_at_all or MPI_File_read_all, with as much in a call as can be, and the hint romio_cb_read=enable. In IOR that is -c."},
};

static const char *const buffering_advice[2] = {
	"Set the hint romio_cb_write=enable, so that a few ranks gather the pieces, and raise cb_buffer_size.",
	"Set the hint romio_cb_read=enable, so that a few ranks read large blocks, and raise cb_buffer_size.",
};

static bool reads(enum call_kind kind)
{
	return kind == CALL_READ || kind == CALL_COLLECTIVE_READ;
}

static double bytes_of(const struct call_sum *sum)
{
	return (double)tally_op_bytes(&sum->totals);
}

static double mean_size(const struct call_sum *sum)
{
	return bytes_of(sum) / fmax((double)sum->totals.requests, 1);
}

static struct units_text size_words(double bytes)
{
	return units_size((int64_t)fmin(bytes, 0x1p62));
}

static struct words name_of(const struct dataset *dataset)
{
	struct words out = {""};

	if (*dataset->name)
		text_append(out.text, sizeof(out.text), "%s %s in ",
			    dataset->layer == LAYER_PNETCDF ? "Variable" : "Dataset",
			    words_fit(dataset->name, 100, false).text);
	text_append(out.text, sizeof(out.text), "%s%s", *dataset->name ? "" : "File ",
		    words_fit(dataset->file, PATH_COLUMNS, false).text);
	return out;
}

static void finish(json_t *finding, const struct dataset *dataset, enum call_kind kind, double ns)
{
	if (!finding)
		return;
	member_set_name(finding, "file", dataset->file);
	if (*dataset->name)
		member_set_name(finding, "name", dataset->name);
	json_object_set_new(finding, "op", json_string(reads(kind) ? "read" : "write"));
	finding_weigh(finding, CULPRIT_WEIGHT * ns);
}

/* Whether ranks that opened it together could make its calls together. */
static bool is_shared(const struct survey *survey, const struct dataset *dataset)
{
	const struct dataset *file = layers_file(survey->layers, LAYER_MPIIO, dataset->file);

	return !file || !file->is_opened || file->is_shared;
}

static bool is_in_pieces(const struct call_sum *sum)
{
	const struct below *below = &sum->below;

	return below->requests >= LEAST_SMALL_CALLS &&
	       below->requests >= LEAST_PIECES * (double)sum->totals.requests &&
	       bytes_of(sum) < below->requests * PIECE_BYTES;
}

/* What is wrong with these independent calls, or nothing. */
static struct words harm_of(const struct call_sum *sum, const struct call_sum *collective)
{
	double moved = sum->below.bytes_read + sum->below.bytes_written;
	bool has_model = bytes_of(collective) > 0, is_small = mean_size(sum) < MIB;
	double slower = sum->totals.dur_ns / bytes_of(sum) * bytes_of(collective) /
			fmax(collective->totals.dur_ns, 1);
	struct words out = {""};

	if (moved >= SIEVED_FACTOR * bytes_of(sum) && moved >= MIB)
		text_append(out.text, sizeof(out.text), ", and move %s in the store for %s of data",
			    size_words(moved).text, size_words(bytes_of(sum)).text);
	else if (is_in_pieces(sum))
		text_append(out.text, sizeof(out.text), ", and fall into %s",
			    words_count((int64_t)sum->below.requests, "request").text);
	else if (slower >= SLOWER_FACTOR && (is_small || sum->totals.dur_ns >= LEAST_LOST_NS))
		text_append(out.text, sizeof(out.text),
			    ", %.0f times as long for a byte as the collective ones", slower);
	else if (is_small && (has_model || sum->totals.requests >= LEAST_SMALL_CALLS))
		text_append(out.text, sizeof(out.text), ", and reach the store ungathered");
	return out;
}

static void try_independent(const struct survey *survey, const struct dataset *dataset,
			    enum call_kind kind, json_t *findings)
{
	const struct call_sum *sum = &dataset->kinds[kind];
	const struct call_sum *all = survey->of_layer[dataset->layer];
	const struct call_sum *collective = &all[CALL_COLLECTIVE_WRITE + reads(kind)];

	/* In a program that makes collective calls elsewhere, it is likely an oversight. */
	bool is_oversight = bytes_of(collective) > 0 &&
			    bytes_of(sum) >= LEAST_BYTES_SHARE * bytes_of(collective);
	if (!dataset->has_ranks || !bytes_of(sum) ||
	    (sum->totals.dur_ns < LEAST_TIME_SHARE * survey->job_ns && !is_oversight) ||
	    (sum->totals.requests < LEAST_SMALL_CALLS && !is_oversight && bytes_of(sum) < MIB))
		return;

	struct words harm = harm_of(sum, collective);
	if (!*harm.text || !is_shared(survey, dataset))
		return;
	finish(finding_add(findings, "independent_io",
			   collective_advice[dataset->layer][reads(kind)],
			   "%s is %s independently: %s of %s on average take %s%s.",
			   name_of(dataset).text, reads(kind) ? "read" : "written",
			   words_count((int64_t)sum->totals.requests, "call").text,
			   size_words(mean_size(sum)).text, words_duration(sum->totals.dur_ns).text,
			   harm.text),
	       dataset, kind, sum->totals.dur_ns);
}

static void try_collective(const struct survey *survey, const struct dataset *dataset,
			   enum call_kind kind, json_t *findings)
{
	const struct call_sum *sum = &dataset->kinds[kind];

	if (!is_in_pieces(sum) || sum->below.requests < 10 * LEAST_SMALL_CALLS ||
	    sum->below.request_ns < LEAST_TIME_SHARE * survey->job_ns ||
	    !is_shared(survey, dataset))
		return;
	finish(finding_add(
		       findings, "independent_io", buffering_advice[reads(kind)],
		       "%s is %s in collective calls that gather nothing: %s fall into %s, which take %s.",
		       name_of(dataset).text, reads(kind) ? "read" : "written",
		       words_count((int64_t)sum->totals.requests, "call").text,
		       words_count((int64_t)sum->below.requests, "request").text,
		       words_duration(sum->below.request_ns).text),
	       dataset, kind, sum->below.request_ns);
}

/* The rest of a collective's time may be a wait for a rank that computes. */
static double cost_ns(const struct dataset *dataset, enum call_kind kind)
{
	const struct call_sum *sum = &dataset->kinds[kind];

	return kind >= CALL_COLLECTIVE_WRITE ? sum->below.request_ns : sum->totals.dur_ns;
}

/* Beside datasets whose calls are of its kind and not much larger. */
static void try_slow(const struct survey *survey, const struct dataset *dataset,
		     enum call_kind kind, json_t *findings)
{
	const struct intern *datasets = &survey->layers->datasets;
	const struct call_sum *sum = &dataset->kinds[kind];
	double ns = cost_ns(dataset, kind), others_ns = 0, others_bytes = 0;

	for (size_t i = 0; i < datasets->count; i++) {
		const struct dataset *other = intern_at(datasets, i);

		if (other == dataset || other->layer != dataset->layer || !*other->name ||
		    mean_size(&other->kinds[kind]) > LIKE_SIZE_FACTOR * mean_size(sum))
			continue;
		others_ns += cost_ns(other, kind);
		others_bytes += bytes_of(&other->kinds[kind]);
	}

	double usual_ns = others_ns * bytes_of(sum) / fmax(others_bytes, 1);
	if (usual_ns <= 0 || others_bytes < LEAST_BYTES_SHARE * bytes_of(sum) ||
	    ns < SLOW_FACTOR * usual_ns ||
	    ns - usual_ns < fmax(LEAST_LOST_NS, LEAST_LOST_SHARE * survey->job_ns))
		return;

	bool is_store = sum->below.request_ns >= ns / 2;
	finish(finding_add(
		       findings, "slow_dataset",
		       is_store
			       ? "Check its chunks against the way in which it is used, and where in the store it lies; report --path shows its file's requests."
			       : "The time goes to the library. Check its compression and other filters, conversions of type, and its chunks against the chunk cache.",
		       "%s is slow: %s %s took %s, where as much of the others takes %s. Of that, %s went to %s.",
		       name_of(dataset).text, reads(kind) ? "reading" : "writing",
		       size_words(bytes_of(sum)).text, words_duration(ns).text,
		       words_duration(usual_ns).text, words_duration(sum->below.request_ns).text,
		       words_count((int64_t)sum->below.requests, "request").text),
	       dataset, kind, ns - usual_ns);
}

static bool is_named_in(const json_t *findings, const struct dataset *dataset)
{
	const json_t *finding;
	size_t i;

	json_array_foreach(findings, i, finding)
		if (strcmp(member_text(finding, "name"), dataset->name) == 0 &&
		    strcmp(member_text(finding, "file"), dataset->file) == 0)
			return true;
	return false;
}

static void make_survey(struct survey *survey)
{
	for (size_t i = 0; i < survey->layers->datasets.count; i++) {
		const struct dataset *dataset = intern_at(&survey->layers->datasets, i);

		for (enum call_kind kind = 0; kind < CALL_OTHER; kind++)
			call_sum_merge(&survey->of_layer[dataset->layer][kind],
				       &dataset->kinds[kind]);
		if (dataset->layer != LAYER_MPIIO)
			intern_get(&survey->upper_files, dataset->file, strlen(dataset->file));
	}
}

static bool is_programs_own(const struct survey *survey, const struct dataset *dataset)
{
	return *dataset->file &&
	       (dataset->layer != LAYER_MPIIO ||
		!intern_has(&survey->upper_files, dataset->file, strlen(dataset->file)));
}

static void add_weightiest(json_t *findings, json_t *found)
{
	json_array_extend(findings,
			  sort_keep_first(sort_by_member(found, "weight", DESCENDING), MOST_NAMED));
}

void find_poor_calls(const struct summary *summary, const json_t *report, json_t *findings)
{
	struct survey survey = {
		.layers = &summary->layers,
		.upper_files = INTERN_OF(bool),
		.job_ns = member_number(json_object_get(report, "overhead"), "job_ns"),
	};
	AUTO_FREE void **sorted = tallies_sorted(&summary->layers.datasets, SORT_TIME);
	AUTO_JSON json_t *independent = json_array();
	AUTO_JSON json_t *slow = json_array();

	make_survey(&survey);
	for (size_t i = 0, tried = 0; sorted && sorted[i]; i++) {
		const struct dataset *dataset = sorted[i];

		if (!is_programs_own(&survey, dataset))
			continue;
		for (enum call_kind kind = 0; kind < CALL_OTHER; kind++)
			(kind < CALL_COLLECTIVE_WRITE ? try_independent : try_collective)(
				&survey, dataset, kind, independent);

		/* A hang makes whatever it caught look slow. */
		if (!*dataset->name || tried++ >= MOST_TRIED || is_named_in(independent, dataset) ||
		    member_integer(report, "incident_count"))
			continue;
		for (enum call_kind kind = 0; kind < CALL_OTHER; kind++)
			try_slow(&survey, dataset, kind, slow);
	}
	add_weightiest(findings, independent);
	add_weightiest(findings, slow);
	intern_free(&survey.upper_files);
}
