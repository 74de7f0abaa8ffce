/*
 * MPI-IO, and the waits that tell what a rank does in place of a collective. Fortran's interfaces
 * call these functions, under their MPI_ or PMPI_ names. A handle is a pointer in Open MPI and an
 * int in the MPICH family, and a file is a pointer in both.
 */
#include <limits.h>

#include "base/hash.h"
#include "base/util.h"
#include "library/layers/layer.h"

#define LARGE_COUNT 0x80 /* a trait */

enum family {
	UNKNOWN,
	OPEN_MPI,
	MPICH,
	STANDARD, /* the ABI of MPI 5 */
};

/* Open MPI's handles are here as Fortran has them. */
static const struct constants {
	uintptr_t world, no_communicator, byte, no_type, no_status;
	int congruent;
} constants[] = {
	[OPEN_MPI] = {0, 2, 1, 0, 0, 1},
	[MPICH] = {0x44000000, 0x04000000, 0x4c00010d, 0x0c000000, 1, 1},
	[STANDARD] = {0x101, 0x100, 0x247, 0x200, 0, 202},
};

enum helper {
	COMM_GROUP,
	GROUP_SIZE,
	GROUP_TRANSLATE,
	GROUP_FREE,
	COMM_COMPARE,
	INITIALIZED,
	FINALIZED,
	TYPE_SIZE,
	GET_ELEMENTS,
	COMM_F2C,
	TYPE_F2C,
	OF_OPEN_MPI,
	OF_MPICH,
};

enum kind {
	OPEN,
	DELETE,
	CLOSE,
	ON_FILE,
	TRANSFER, /* at: its count, which its type follows */
	READ_NOW, /* the same, and then its status */
};

/* Each transfer also has a form with a large count, whose name ends in _c. */
static const struct row file_rows[] = {
	{"open", OPEN, COLLECTIVE, 0},
	{"close", CLOSE, COLLECTIVE, 0},
	{"delete", DELETE, 0, 0},
	{"get_size", ON_FILE, 0, 0},
	{"preallocate", ON_FILE, COLLECTIVE, 0},
	{"seek_shared", ON_FILE, COLLECTIVE, 0},
	{"set_atomicity", ON_FILE, COLLECTIVE, 0},
	{"set_info", ON_FILE, COLLECTIVE, 0},
	{"set_size", ON_FILE, COLLECTIVE, 0},
	{"set_view", ON_FILE, COLLECTIVE, 0},
	{"sync", ON_FILE, COLLECTIVE, 0},
#define BOTH_WAYS(start, end, read_kind, traits, at)                                               \
	{start "read" end, read_kind, READS | (traits), at},                                       \
	{                                                                                          \
		start "write" end, TRANSFER, WRITES | (traits), at                                 \
	}
	BOTH_WAYS("", "", READ_NOW, INDEPENDENT, 2),
	BOTH_WAYS("", "_at", READ_NOW, INDEPENDENT, 3),
	BOTH_WAYS("", "_shared", READ_NOW, INDEPENDENT, 2),
	BOTH_WAYS("", "_all", READ_NOW, COLLECTIVE, 2),
	BOTH_WAYS("", "_at_all", READ_NOW, COLLECTIVE, 3),
	BOTH_WAYS("", "_ordered", READ_NOW, COLLECTIVE, 2),
	BOTH_WAYS("i", "", TRANSFER, INDEPENDENT, 2),
	BOTH_WAYS("i", "_at", TRANSFER, INDEPENDENT, 3),
	BOTH_WAYS("i", "_shared", TRANSFER, INDEPENDENT, 2),
	BOTH_WAYS("i", "_all", TRANSFER, COLLECTIVE, 2),
	BOTH_WAYS("i", "_at_all", TRANSFER, COLLECTIVE, 3),
	BOTH_WAYS("", "_all_begin", TRANSFER, COLLECTIVE, 2),
	BOTH_WAYS("", "_at_all_begin", TRANSFER, COLLECTIVE, 3),
	BOTH_WAYS("", "_ordered_begin", TRANSFER, COLLECTIVE, 2),
	{"read_all_end", ON_FILE, COLLECTIVE, 0},
	{"read_at_all_end", ON_FILE, COLLECTIVE, 0},
	{"read_ordered_end", ON_FILE, COLLECTIVE, 0},
	{"write_all_end", ON_FILE, COLLECTIVE, 0},
	{"write_at_all_end", ON_FILE, COLLECTIVE, 0},
	{"write_ordered_end", ON_FILE, COLLECTIVE, 0},
	{0},
};

static const struct row wait_rows[] = {
	{.name = "Allgather"},  {.name = "Allgatherv"}, {.name = "Allreduce"}, {.name = "Alltoall"},
	{.name = "Alltoallv"},  {.name = "Barrier"},    {.name = "Bcast"},     {.name = "Comm_dup"},
	{.name = "Comm_split"}, {.name = "Finalize"},   {.name = "Gather"},    {.name = "Gatherv"},
	{.name = "Probe"},      {.name = "Recv"},       {.name = "Reduce"},    {.name = "Scatter"},
	{.name = "Scatterv"},   {.name = "Wait"},       {.name = "Waitall"},   {0},
};

static const char *recognise(const char *symbol, const char *start, const struct row *rows,
			     struct row *row)
{
	const char *name = symbol + (*symbol == 'P');

	if (*name != 'M' || !layer_starts_with(name, start))
		return NULL;

	const char *rest = name + strlen(start);
	size_t length = strlen(rest);
	bool is_large = length > 2 && strcmp(rest + length - 2, "_c") == 0;
	if (!layer_find_row(rows, rest, length - (is_large ? 2 : 0), row))
		return NULL;
	row->traits |= is_large ? LARGE_COUNT : 0;
	return name;
}

static const char *recognise_file_call(const char *symbol, struct row *row)
{
	return recognise(symbol, "MPI_File_", file_rows, row);
}

static const char *recognise_wait(const char *symbol, struct row *row)
{
	return recognise(symbol, "MPI_", wait_rows, row);
}

static enum family family_of(const struct provider *provider)
{
	void *const *helpers = provider->helpers;

	if (strstr(provider->map->l_name, "libmpi_abi"))
		return STANDARD;
	if (helpers[OF_OPEN_MPI] && helpers[COMM_F2C] && helpers[TYPE_F2C])
		return OPEN_MPI;
	return helpers[OF_MPICH] ? MPICH : UNKNOWN;
}

/* A file's type is its family. */
#define CONSTANT(call, name) (constants[(call)->facts.type].name)
#define HANDLE(call, name, helper)                                                                 \
	((call)->facts.type == OPEN_MPI ? ASK(uintptr_t, call, helper, CONSTANT(call, name))       \
					: CONSTANT(call, name))

/*
 * A question about a bad handle would call an error handler. MPICH's two highest bits say where an
 * object is kept, and the next four what it is.
 */
static bool is_sound(const struct layer_call *call, uintptr_t handle, uintptr_t null)
{
	if (call->facts.type == MPICH)
		return (uint32_t)handle >> 30 != 0 && ((uint32_t)handle >> 26 & 15) == null >> 26;
	return handle && handle != null;
}

/* With sessions there may be no world. */
static bool may_ask_about(const struct layer_call *call, uintptr_t communicator)
{
	int is_started = false, is_ended = true;

	if (call->facts.type == UNKNOWN)
		return false;
	ASK(int, call, INITIALIZED, &is_started);
	ASK(int, call, FINALIZED, &is_ended);
	return is_started && !is_ended &&
	       is_sound(call, communicator, HANDLE(call, no_communicator, COMM_F2C));
}

static char *put_number(char *out, char before, int number)
{
	char digits[12], *first = digits + sizeof(digits);

	do
		*--first = (char)('0' + number % 10);
	while (number /= 10);
	if (before)
		*out++ = before;
	return mempcpy(out, first, (size_t)(digits + sizeof(digits) - first));
}

/* RANKS ascend. Adds nothing if the text would be too long. */
static bool add_ranges(struct values *values, const int *ranks, int count)
{
	char text[DETAIL_MAX + 48], *at = text;

	for (int first = 0, last; first < count && at - text <= DETAIL_MAX; first = last + 1) {
		int stride = first + 1 < count ? ranks[first + 1] - ranks[first] : 1;

		for (last = first; last + 1 < count && ranks[last + 1] - ranks[last] == stride;)
			last++;
		if (stride > 1 && last == first + 1)
			last = first;
		at = put_number(at, first ? ',' : 0, ranks[first]);
		if (last > first)
			at = put_number(at, '-', ranks[last]);
		if (last > first && stride > 1)
			at = put_number(at, ':', stride);
	}
	if (at - text <= DETAIL_MAX)
		values_add(values, "ranks", true, text, (size_t)(at - text));
	return at - text <= DETAIL_MAX;
}

static int compare_ranks(const void *a, const void *b)
{
	return COMPARE(*(const int *)a, *(const int *)b);
}

/* False if they cannot be told, as where some are of another world. */
static bool add_ranks(struct layer_call *call, uintptr_t communicator)
{
	uintptr_t group = 0, everyone = 0;
	int count = 0, likeness = INT_MAX;

	if (!may_ask_about(call, communicator) ||
	    ASK(int, call, COMM_GROUP, communicator, &group) != 0)
		return false;

	uintptr_t world = HANDLE(call, world, COMM_F2C);
	ASK(int, call, GROUP_SIZE, group, &count);
	ASK(int, call, COMM_COMPARE, communicator, world, &likeness);

	AUTO_FREE int *ranks = count > 0 ? calloc(2 * (size_t)count, sizeof(*ranks)) : NULL;
	for (int i = 0; ranks && i < count; i++)
		ranks[i] = ranks[count + i] = i;
	if (ranks && likeness > CONSTANT(call, congruent)) {
		ASK(int, call, COMM_GROUP, world, &everyone);
		ASK(int, call, GROUP_TRANSLATE, group, count, ranks + count, everyone, ranks);
		ASK(int, call, GROUP_FREE, &everyone);
		qsort(ranks, (size_t)count, sizeof(*ranks), compare_ranks);
	}
	ASK(int, call, GROUP_FREE, &group);
	return ranks && ranks[0] >= 0 && add_ranges(&call->values, ranks, count);
}

static bool know_opening(struct layer_call *call)
{
	struct values *values = &call->values;

	if (!layer_add_file(values, (const char *)call->arguments[1]))
		return false;
	call->facts.file_length = (uint16_t)values->length;
	call->facts.type = family_of(call->provider);
	if (add_ranks(call, call->arguments[0]))
		call->facts.named = hash_bytes(0, values->bytes, values->length) | 1;
	call->notes[0] = (int64_t)values->length;
	return true;
}

static bool know_file(struct layer_call *call)
{
	uintptr_t file = call->arguments[0];

	if (call->row->kind == CLOSE)
		file = file ? *(const uintptr_t *)file : 0;

	struct handle_key key = layer_key(call, HANDLE_OPEN, file);
	if (!handles_get(key, &call->facts, &call->values))
		return false;

	/* Now, since afterwards another thread may be given the same handle. */
	if (call->row->kind == CLOSE)
		handles_drop(key);
	return true;
}

static bool before_file_call(struct layer_call *call)
{
	const struct row *row = call->row;

	if (row->kind == DELETE)
		return layer_add_file(&call->values, (const char *)call->arguments[0]);
	if (!(row->kind == OPEN ? know_opening(call) : know_file(call)))
		return false;

	if (!(row->traits & COLLECTIVE))
		call->values.length = call->facts.file_length;
	else if (call->facts.named)
		values_add_int(&call->values, "sequence",
			       handles_count(layer_key(call, HANDLE_NAMED, call->facts.named), 1));

	/* Only its status says that a read was short. */
	uintptr_t *status = &call->arguments[row->at + 2];
	if (row->kind == READ_NOW && call->facts.type != UNKNOWN &&
	    *status == CONSTANT(call, no_status))
		*status = (uintptr_t)memset(call->notes, 0, sizeof(call->notes));
	return true;
}

static int64_t bytes_moved(const struct layer_call *call)
{
	const uintptr_t *at = &call->arguments[call->row->at];
	int64_t count = call->row->traits & LARGE_COUNT ? (int64_t)at[0] : (int)at[0];
	int64_t size = 0, got = -1;

	/* Some return success from a call that has failed, if the program's handler has seen that.
	 */
	if (count > 0 && is_sound(call, at[1], HANDLE(call, no_type, TYPE_F2C)))
		ASK(int, call, TYPE_SIZE, at[1], &size);
	if (size > 0 && call->row->kind == READ_NOW && call->facts.type != UNKNOWN)
		ASK(int, call, GET_ELEMENTS, at[2], HANDLE(call, byte, TYPE_F2C), &got);
	return got >= 0 ? MIN(got, count * size) : count * size;
}

static bool after_file_call(struct layer_call *call, bool is_span)
{
	bool succeeded = (int)call->result == 0;

	if (is_span && call->row->traits & (READS | WRITES))
		values_add_int(&call->values, "bytes", succeeded ? bytes_moved(call) : 0);
	if (is_span && succeeded && call->row->kind == OPEN && call->arguments[4]) {
		call->values.length = (size_t)call->notes[0];
		handles_put(layer_key(call, HANDLE_OPEN, *(const uintptr_t *)call->arguments[4]),
			    &call->facts, &call->values);
		call->values.length = 0;
	}
	return succeeded;
}

static bool before_wait(struct layer_call *call)
{
	(void)call;
	return true;
}

const struct layer layer_mpiio = {
	.index = LAYER_MPIIO,
	.comp = "mpiio",
	.helpers =
		{
			[COMM_GROUP] = "PMPI_Comm_group",
			[GROUP_SIZE] = "PMPI_Group_size",
			[GROUP_TRANSLATE] = "PMPI_Group_translate_ranks",
			[GROUP_FREE] = "PMPI_Group_free",
			[COMM_COMPARE] = "PMPI_Comm_compare",
			[INITIALIZED] = "PMPI_Initialized",
			[FINALIZED] = "PMPI_Finalized",
			[TYPE_SIZE] = "PMPI_Type_size_x",
			[GET_ELEMENTS] = "PMPI_Get_elements_x",
			[COMM_F2C] = "PMPI_Comm_f2c",
			[TYPE_F2C] = "PMPI_Type_f2c",
			[OF_OPEN_MPI] = "ompi_mpi_comm_world",
			[OF_MPICH] = "MPIR_Dup_fn",
		},
	.required = COMM_F2C,
	.recognise = recognise_file_call,
	.before = before_file_call,
	.after = after_file_call,
};

const struct layer layer_waits = {
	.index = LAYER_WAITS,
	.comp = "mpi",
	.helpers = {"PMPI_Comm_group"},
	.required = 1,
	.recognise = recognise_wait,
	.before = before_wait,
};
