/* PnetCDF. Its hundreds of transfers are known by the parts of their names: ncmpi_iput_vara_int. */
#include "base/util.h"
#include "library/layers/layer.h"

#define NAME_MAX_BYTES 256
#define MOST_DIMENSIONS 1024

enum helper {
	VARIABLE,
	DIMENSIONS,
	DIMENSION_LENGTH,
	WRITTEN,
	READ,
};

enum kind {
	OPEN,
	CLOSE,
	ON_FILE,
	ON_VARIABLE,

	/* Transfers, by what says their size. */
	WHOLE,
	ONE_ELEMENT,
	ONE_BLOCK,
	MANY_BLOCKS,
	BY_FILE_TYPE,
	MANY_VARIABLES,
};

enum note {
	ELEMENT_TYPE,
	RANK,
	MOVED_BEFORE,
};

static const struct row rows[] = {
	{"create", OPEN, COLLECTIVE, 0},
	{"open", OPEN, COLLECTIVE, 0},
	{"close", CLOSE, COLLECTIVE, 0},
	{"abort", CLOSE, COLLECTIVE, 0},
	{"enddef", ON_FILE, COLLECTIVE, 0},
	{"_enddef", ON_FILE, COLLECTIVE, 0},
	{"redef", ON_FILE, COLLECTIVE, 0},
	{"sync", ON_FILE, COLLECTIVE, 0},
	{"sync_numrecs", ON_FILE, COLLECTIVE, 0},
	{"flush", ON_FILE, COLLECTIVE, 0},
	{"begin_indep_data", ON_FILE, COLLECTIVE, 0},
	{"end_indep_data", ON_FILE, COLLECTIVE, 0},
	{"wait", ON_FILE, INDEPENDENT, 0},
	{"wait_all", ON_FILE, COLLECTIVE, 0},
	{"fill_var_rec", ON_VARIABLE, COLLECTIVE, 0},
	{0},
};

/* Whether a posted transfer is collective is decided by the wait for it. */
static const struct row verbs[] = {
	{"put", 0, WRITES | INDEPENDENT, 0},
	{"get", 0, READS | INDEPENDENT, 0},
	{"iput", 0, WRITES, 0},
	{"bput", 0, WRITES, 0},
	{"iget", 0, READS, 0},
	{"mput", MANY_VARIABLES, WRITES | INDEPENDENT, 0},
	{"mget", MANY_VARIABLES, READS | INDEPENDENT, 0},
	{0},
};

static const struct row shapes[] = {
	{"var", WHOLE, 0, 0},         {"var1", ONE_ELEMENT, 0, 0},
	{"vara", ONE_BLOCK, 0, 0},    {"vars", ONE_BLOCK, 0, 0},
	{"varm", ONE_BLOCK, 0, 0},    {"varn", MANY_BLOCKS, 0, 0},
	{"vard", BY_FILE_TYPE, 0, 0}, {0},
};

static const char *recognise(const char *symbol, struct row *row)
{
	struct row shape;

	if (*symbol != 'n' || !layer_starts_with(symbol, "ncmpi_"))
		return NULL;

	const char *verb = symbol + strlen("ncmpi_"), *rest = strchr(verb, '_');
	if (layer_find_row(rows, verb, strlen(verb), row))
		return symbol;
	if (!rest || !layer_find_row(verbs, verb, (size_t)(rest - verb), row) ||
	    !layer_find_row(shapes, rest + 1, strcspn(rest + 1, "_"), &shape))
		return NULL;
	row->kind = row->kind ?: shape.kind;
	if (strcmp(strrchr(rest, '_'), "_all") == 0)
		row->traits = (row->traits & ~INDEPENDENT) | COLLECTIVE;
	return symbol;
}

/* The library's own count, which includes what it writes to the file's header. */
static int64_t moved_so_far(const struct layer_call *call)
{
	int64_t bytes = 0;

	ASK(int, call, call->row->traits &WRITES ? WRITTEN : READ, call->arguments[0], &bytes);
	return bytes;
}

static void add_variable(struct layer_call *call)
{
	char name[NAME_MAX_BYTES + 1];
	int type = 0, rank = 0;

	if (ASK(int, call, VARIABLE, call->arguments[0], call->arguments[1], name, &type, &rank) ==
	    0)
		values_add(&call->values, "dataset", true, name, strnlen(name, NAME_MAX_BYTES));
	call->notes[ELEMENT_TYPE] = type;
	call->notes[RANK] = rank;
}

static bool before(struct layer_call *call)
{
	struct handle_key key = layer_key(call, HANDLE_OPEN, (uint32_t)call->arguments[0]);
	enum kind kind = call->row->kind;

	if (kind == OPEN) {
		layer_add_file(&call->values, (const char *)call->arguments[1]);
		call->facts.file_length = (uint16_t)call->values.length;
		return call->values.length > 0;
	}
	if (!handles_get(key, &call->facts, &call->values))
		return false;
	if (kind == CLOSE)
		handles_drop(key);
	if (kind >= ON_VARIABLE && kind != MANY_VARIABLES)
		add_variable(call);
	if (kind >= BY_FILE_TYPE)
		call->notes[MOVED_BEFORE] = moved_so_far(call);
	return true;
}

/* Without COUNTS it is one element. */
static int64_t block_elements(const struct layer_call *call, const int64_t *counts)
{
	int64_t elements = 1;

	for (int i = 0; counts && i < call->notes[RANK]; i++)
		elements *= counts[i];
	return elements;
}

static int64_t all_elements(const struct layer_call *call)
{
	int dimensions[MOST_DIMENSIONS];
	int64_t elements = 1;

	if (call->notes[RANK] > MOST_DIMENSIONS ||
	    ASK(int, call, DIMENSIONS, call->arguments[0], call->arguments[1], dimensions) != 0)
		return 0;
	for (int i = 0; i < call->notes[RANK]; i++) {
		int64_t length = 0;

		ASK(int, call, DIMENSION_LENGTH, call->arguments[0], dimensions[i], &length);
		elements *= length;
	}
	return elements;
}

/* As the file has them. */
static int64_t bytes_moved(const struct layer_call *call)
{
	static const uint8_t sizes[] = {0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8};
	const uintptr_t *arguments = call->arguments;
	enum kind kind = call->row->kind;
	int64_t elements = kind == ONE_ELEMENT;

	if (kind >= BY_FILE_TYPE)
		return moved_so_far(call) - call->notes[MOVED_BEFORE];
	if (kind == WHOLE)
		elements = all_elements(call);
	if (kind == ONE_BLOCK)
		elements = block_elements(call, (const int64_t *)arguments[3]);
	for (int i = 0; kind == MANY_BLOCKS && i < (int)arguments[2]; i++)
		elements += block_elements(
			call, arguments[4] ? ((const int64_t *const *)arguments[4])[i] : NULL);

	size_t type = (size_t)call->notes[ELEMENT_TYPE];
	return type < COUNT_OF(sizes) ? elements * sizes[type] : 0;
}

static bool after(struct layer_call *call, bool is_span)
{
	bool succeeded = (int)call->result == 0;

	if (is_span && call->row->traits & (READS | WRITES))
		values_add_int(&call->values, "bytes", succeeded ? bytes_moved(call) : 0);
	if (is_span && succeeded && call->row->kind == OPEN) {
		call->values.length = call->facts.file_length;
		handles_put(layer_key(call, HANDLE_OPEN, *(const uint32_t *)call->arguments[4]),
			    &call->facts, &call->values);
		call->values.length = 0;
	}
	return succeeded;
}

const struct layer layer_pnetcdf = {
	.index = LAYER_PNETCDF,
	.comp = "pnetcdf",
	.helpers =
		{
			[VARIABLE] = "ncmpi_inq_var",
			[DIMENSIONS] = "ncmpi_inq_vardimid",
			[DIMENSION_LENGTH] = "ncmpi_inq_dimlen",
			[WRITTEN] = "ncmpi_inq_put_size",
			[READ] = "ncmpi_inq_get_size",
		},
	.required = READ + 1,
	.recognise = recognise,
	.before = before,
	.after = after,
};
