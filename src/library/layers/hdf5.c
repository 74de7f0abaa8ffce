/*
 * HDF5, from 1.10 on. Each of its functions begins by clearing the error stack, so a question just
 * before a call, or after one that has succeeded, leaves no sign there.
 *
 * An object's path is put together from the names by which it was opened. H5Iget_name() would
 * search the whole file for an object that came by a reference, and in a parallel file that can be
 * collective.
 */
#include "base/hash.h"
#include "base/util.h"
#include "library/calls/paths.h"
#include "library/layers/layer.h"
#include "library/spans/entries.h"

#define LAST_SPECIAL_SPACE 2 /* H5S_ALL, H5S_BLOCK and H5S_PLIST */
#define SPACE_IN_PLIST 2
#define COLLECTIVE_MODE 1
#define VIRTUAL_LAYOUT 3
#define DRIVER_HAS_MPI 0x100
#define DATASET_HEAD (sizeof(struct span_value_head) + sizeof("dataset") - 1)

/* Traits. */
#define ASYNC 0x40 /* three arguments come before the others */
#define QUIET 0x80 /* it is followed, but is no span */

enum type {
	TYPE_FILE = 1,
	TYPE_GROUP,
	TYPE_DATASET = 5,
};

enum helper {
	IS_VALID,
	GET_TYPE,
	GET_REF,
	FILE_NAME,
	GET_SPACE,
	POINTS,
	CLOSE_SPACE,
	TYPE_SIZE,
	GET_DRIVER,
	GET_CREATION_LIST,
	GET_LAYOUT,
	CLOSE_LIST,
	HAS_PROPERTY,
	SINCE_1_10,
	QUERY_DRIVER,
	GET_TRANSFER_MODE,
	CHUNK_SIZE,
};

enum kind {
	OPEN_FILE,   /* at: its access list */
	OPEN_OBJECT, /* at: its name, or 0 */
	OPEN_DATASET,
	LINK,
	CLOSE,
	CLOSE_ALL,
	ON_FILE,
	ON_DATASET,
	RESIZE,
	CHOOSE_MODE,
	SET_PROPERTY,
	TRANSFER,
	TRANSFER_MANY,
	TRANSFER_CHUNK,
};

static const struct row rows[] = {
#define ALSO_ASYNC(name, kind, traits, at)                                                         \
	{name, kind, traits, at},                                                                  \
	{                                                                                          \
		name "_async", kind, ASYNC | (traits), at                                          \
	}
#define ALL_FORMS(name, kind, traits)                                                              \
	{name "1", kind, traits, 1}, {name "2", kind, traits, 1},                                  \
	{                                                                                          \
		name "_async", kind, ASYNC | (traits), 1                                           \
	}
	ALSO_ASYNC("H5Fcreate", OPEN_FILE, 0, 3),
	ALSO_ASYNC("H5Fopen", OPEN_FILE, 0, 2),
	ALSO_ASYNC("H5Fflush", ON_FILE, 0, 0),
	ALSO_ASYNC("H5Fclose", CLOSE, 0, 0),
	ALL_FORMS("H5Gcreate", OPEN_OBJECT, QUIET),
	ALL_FORMS("H5Gopen", OPEN_OBJECT, QUIET),
	ALSO_ASYNC("H5Gclose", CLOSE, QUIET, 0),
	ALSO_ASYNC("H5Oopen", OPEN_OBJECT, 0, 1),
	ALSO_ASYNC("H5Oclose", CLOSE, 0, 0),
	ALL_FORMS("H5Dcreate", OPEN_DATASET, 0),
	ALL_FORMS("H5Dopen", OPEN_DATASET, 0),
	ALSO_ASYNC("H5Dset_extent", RESIZE, 0, 0),
	ALSO_ASYNC("H5Dclose", CLOSE, 0, 0),
	ALSO_ASYNC("H5Dread", TRANSFER, READS, 0),
	ALSO_ASYNC("H5Dwrite", TRANSFER, WRITES, 0),
	ALSO_ASYNC("H5Dread_multi", TRANSFER_MANY, READS, 0),
	ALSO_ASYNC("H5Dwrite_multi", TRANSFER_MANY, WRITES, 0),
	{"H5Dread_chunk", TRANSFER_CHUNK, READS, 0},
	{"H5Dread_chunk1", TRANSFER_CHUNK, READS, 0},
	{"H5Dread_chunk2", TRANSFER_CHUNK, READS, 0},
	{"H5Dwrite_chunk", TRANSFER_CHUNK, WRITES, 0},
	{"H5Dcreate_anon", OPEN_DATASET, 0, 0},
	{"H5Dflush", ON_DATASET, 0, 0},
	{"H5Dextend", RESIZE, 0, 0},
	{"H5Drefresh", RESIZE, 0, 0},
	ALSO_ASYNC("H5Orefresh", RESIZE, QUIET, 0),
	{"H5Tset_size", SET_PROPERTY, QUIET, 0},
	{"H5Tset_precision", SET_PROPERTY, QUIET, 0},
	{"H5Tset_offset", SET_PROPERTY, QUIET, 0},
	{"H5Tpack", SET_PROPERTY, QUIET, 0},
	{"H5Rdereference1", OPEN_OBJECT, QUIET, 0},
	{"H5Rdereference2", OPEN_OBJECT, QUIET, 0},
	{"H5Pset_dxpl_mpio", CHOOSE_MODE, QUIET, 0},
	{"H5Pset", SET_PROPERTY, QUIET, 0},
	{"H5Pcopy_prop", SET_PROPERTY, QUIET, 0},
	{"H5Olink", LINK, QUIET, 2},
	{"H5Idec_ref", CLOSE, 0, 0}, /* as h5py closes everything */
	{"H5close", CLOSE_ALL, QUIET, 0},
	{0},
};

/* It changes whenever a dataset's extent, a type's size or a list's transfer mode may have. */
static _Atomic uint64_t epoch = 1;

/* What the library last answered about a list or a type. A question costs more than a span. */
static _Thread_local struct answer {
	const struct provider *provider;
	uintptr_t id;
	uint64_t epoch;
	int64_t value;
} latest_list, latest_type;

static bool is_known(const struct answer *answer, const struct layer_call *call, uintptr_t id)
{
	return answer->id == id && answer->provider == call->provider && answer->epoch == epoch;
}

static const char *recognise(const char *symbol, struct row *row)
{
	return *symbol == 'H' && layer_find_row(rows, symbol, strlen(symbol), row) ? symbol : NULL;
}

static const uintptr_t *arguments_of(const struct layer_call *call)
{
	return call->arguments + (call->row->traits & ASYNC ? 3 : 0);
}

static uint64_t hash_of(const char *name)
{
	return hash_bytes(0, name, strlen(name)) | 1;
}

/*
 * Of a file, group or dataset, by the name under which that file was opened. Where two files have
 * had that name, it is the one of LOCATION.
 */
static bool ask_for_file(const struct layer_call *call, uintptr_t id, uintptr_t location,
			 struct facts *facts, struct values *values)
{
	char name[CALL_PATH_MAX];
	int type = ASK(int, call, IS_VALID, id) > 0 ? ASK(int, call, GET_TYPE, id) : 0;

	*facts = (struct facts){0};
	values->length = 0;
	if ((type != TYPE_FILE && type != TYPE_GROUP && type != TYPE_DATASET) ||
	    ASK(ssize_t, call, FILE_NAME, id, name, sizeof(name)) <= 0)
		return false;
	name[sizeof(name) - 1] = '\0';

	uint64_t named = hash_of(name);
	if (handles_get(layer_key(call, HANDLE_OPEN, location), facts, values) &&
	    facts->named == named) {
		values->length = facts->file_length;
	} else if (!handles_get(layer_key(call, HANDLE_NAMED, named), facts, values)) {
		values->length = 0;
		layer_add_file(values, name);
		*facts = (struct facts){.named = named, .file_length = (uint16_t)values->length};
	}
	facts->is_counted = false;
	facts->epoch = 0;
	facts->points = 0;
	facts->type = (uint8_t)type;
	return true;
}

/* Returns whether it is in a traced file. The values are that file, and its path if that is known.
 */
static bool know(struct layer_call *call, uintptr_t id)
{
	struct handle_key key = layer_key(call, HANDLE_OPEN, id);

	if (!handles_get(key, &call->facts, &call->values) &&
	    ask_for_file(call, id, id, &call->facts, &call->values))
		handles_put(key, &call->facts, &call->values);
	return call->facts.file_length > 0;
}

/* Adds the path of NAME in LOCATION. It stays as it is if that has come by a reference. */
static void add_path(struct layer_call *call, uintptr_t location, const char *name)
{
	char path[2 * CALL_PATH_MAX];
	struct values known;
	struct facts facts;
	struct path base = {0};
	size_t length = paths_is_readable(name) ? strnlen(name, CALL_PATH_MAX) : 0;
	bool plain;

	if (length == 0 || !handles_get(layer_key(call, HANDLE_OPEN, location), &facts, &known))
		return;
	if (facts.type == TYPE_FILE || *name == '/')
		base = (struct path){"/", 1};
	else if (known.length > facts.file_length)
		base = (struct path){known.bytes + facts.file_length + DATASET_HEAD,
				     known.length - facts.file_length - DATASET_HEAD};
	if (base.text) {
		length = paths_join(path, base, name, length, &plain);
		name = path;
	}
	values_add(&call->values, "dataset", true, name, span_cut(name, length, DETAIL_MAX));
}

/* Now, since an ID that others hold too stays open, and afterwards one cannot ask. */
static bool forget(struct layer_call *call, uintptr_t id)
{
	struct handle_key key = layer_key(call, HANDLE_OPEN, id);

	if (!handles_get(key, &call->facts, &call->values) ||
	    (ASK(int, call, IS_VALID, id) > 0 && ASK(int, call, GET_REF, id) > 1))
		return false;
	handles_drop(key);
	if (call->facts.is_counted)
		handles_count(layer_key(call, HANDLE_NAMED, call->facts.named), -1);
	return call->facts.file_length > 0 && call->facts.type != TYPE_GROUP;
}

static bool is_traced(struct layer_call *call)
{
	const uintptr_t *arguments = arguments_of(call);

	switch (call->row->kind) {
	case OPEN_FILE:
		layer_add_file(&call->values, (const char *)arguments[0]);
		call->facts.file_length = (uint16_t)call->values.length;
		return call->values.length > 0;
	case CLOSE:
		return forget(call, arguments[0]);
	case CLOSE_ALL:
	case CHOOSE_MODE:
	case SET_PROPERTY:
		return false;
	case LINK:
		return know(call, arguments[1]);
	case TRANSFER_MANY:
		return arguments[0] > 0 && arguments[1] &&
		       know(call, *(const uintptr_t *)arguments[1]);
	default:
		return know(call, arguments[0]);
	}
}

/* It is asked before the call, for a span that never ends, and so of a list that may be bad. */
static bool asks_for_collective(const struct layer_call *call, uintptr_t list)
{
	if (list && !is_known(&latest_list, call, list)) {
		uint64_t now = epoch;
		int mode = 0;

		if (ASK(int, call, GET_TYPE, list) == call->facts.list_type &&
		    ASK(int, call, HAS_PROPERTY, list, "io_xfer_mode") > 0)
			ASK(int, call, GET_TRANSFER_MODE, list, &mode);
		latest_list = (struct answer){call->provider, list, now, mode};
	}
	return list && latest_list.value == COLLECTIVE_MODE;
}

static bool before(struct layer_call *call)
{
	const uintptr_t *arguments = arguments_of(call);
	const struct row *row = call->row;

	if (!is_traced(call) || row->traits & QUIET)
		return false;
	if (call->facts.type != TYPE_DATASET || row->kind == ON_FILE || row->kind == OPEN_OBJECT ||
	    row->kind == OPEN_DATASET || (row->kind == TRANSFER_MANY && arguments[0] > 1))
		call->values.length = call->facts.file_length;
	if (row->kind == OPEN_DATASET && row->at)
		add_path(call, arguments[0], (const char *)arguments[row->at]);
	if (row->traits & (READS | WRITES) && call->facts.list_type)
		values_add_int(&call->values, "collective",
			       row->kind != TRANSFER_CHUNK &&
				       asks_for_collective(
					       call, arguments[row->kind == TRANSFER ? 4 : 5]));
	return true;
}

static bool is_parallel(const struct layer_call *call, uintptr_t access_list)
{
	void *const *helpers = call->provider->helpers;
	unsigned long features = 0;

	if (!access_list || !helpers[GET_TRANSFER_MODE] || !helpers[QUERY_DRIVER])
		return false;

	int64_t driver = ASK(int64_t, call, GET_DRIVER, access_list);
	if (driver > 0)
		ASK(int, call, QUERY_DRIVER, driver, &features);
	return features & DRIVER_HAS_MPI;
}

static void note_file(struct layer_call *call)
{
	const uintptr_t *arguments = arguments_of(call);
	struct facts *facts = &call->facts;

	facts->named = hash_of((const char *)arguments[0]);
	facts->is_counted = true;
	facts->type = TYPE_FILE;
	if (is_parallel(call, arguments[call->row->at]))
		facts->list_type = (uint8_t)ASK(int, call, GET_TYPE, arguments[call->row->at]);
	call->values.length = facts->file_length;
	handles_put(layer_key(call, HANDLE_OPEN, call->result), facts, &call->values);
	handles_put(layer_key(call, HANDLE_NAMED, facts->named), facts, &call->values);
	handles_count(layer_key(call, HANDLE_NAMED, facts->named), 1);
	call->values.length = 0;
}

/* By an external link it may be in another file than its location. */
static void note_object(struct layer_call *call, uintptr_t id, uintptr_t location)
{
	struct values *values = &call->values;
	const struct row *row = call->row;

	if (!ask_for_file(call, id, location, &call->facts, values))
		return;
	if (row->at && call->facts.file_length)
		add_path(call, location, (const char *)arguments_of(call)[row->at]);
	handles_put(layer_key(call, HANDLE_OPEN, id), &call->facts, values);

	/* Only now is it known that H5Oopen() was of a dataset. */
	bool is_news = row->kind == OPEN_OBJECT && call->facts.type == TYPE_DATASET;
	values->length = is_news ? values->length - call->facts.file_length : 0;
	memmove(values->bytes, values->bytes + call->facts.file_length, values->length);
}

static bool is_virtual(const struct layer_call *call, uintptr_t dataset)
{
	uintptr_t list = ASK(uintptr_t, call, GET_CREATION_LIST, dataset);
	bool found = ASK(int, call, GET_LAYOUT, list) == VIRTUAL_LAYOUT;

	ASK(int, call, CLOSE_LIST, list);
	return found;
}

/* 0 for a virtual dataset, since a question about its extent can change that. */
static int64_t all_points(const struct layer_call *call, uintptr_t dataset)
{
	struct handle_key key = layer_key(call, HANDLE_OPEN, dataset);
	struct facts facts = {0};
	uint64_t now = epoch;

	handles_get(key, &facts, NULL);
	if (facts.epoch == now)
		return facts.points;
	if (facts.points > 0 || !is_virtual(call, dataset)) {
		uintptr_t space = ASK(uintptr_t, call, GET_SPACE, dataset);

		facts.points = ASK(int64_t, call, POINTS, space);
		ASK(int, call, CLOSE_SPACE, space);
	}
	facts.epoch = now;
	handles_update(key, &facts);
	return facts.points;
}

/* As the program has them in memory. */
static int64_t bytes_of(const struct layer_call *call, uintptr_t dataset, uintptr_t type,
			uintptr_t memory_space, uintptr_t file_space)
{
	uintptr_t space = file_space > LAST_SPECIAL_SPACE ? file_space : memory_space;
	int64_t points = 0;

	if (space > LAST_SPECIAL_SPACE)
		points = ASK(int64_t, call, POINTS, space);
	else if (file_space != SPACE_IN_PLIST)
		points = all_points(call, dataset);
	if (points > 0 && !is_known(&latest_type, call, type)) {
		latest_type = (struct answer){call->provider, type, epoch, 0};
		latest_type.value = ASK(int64_t, call, TYPE_SIZE, type);
	}
	return points > 0 ? points * latest_type.value : 0;
}

static int64_t bytes_moved(const struct layer_call *call)
{
	const uintptr_t *at = arguments_of(call);
	int64_t bytes = 0;

	if (call->row->kind == TRANSFER) {
		bytes = bytes_of(call, at[0], at[1], at[2], at[3]);
	} else if (call->row->kind == TRANSFER_MANY) {
		for (size_t i = 0; i < at[0]; i++)
			bytes += bytes_of(
				call, ((const uintptr_t *)at[1])[i], ((const uintptr_t *)at[2])[i],
				((const uintptr_t *)at[3])[i], ((const uintptr_t *)at[4])[i]);
	} else if (call->row->traits & WRITES) {
		bytes = (int64_t)at[4];
	} else if (call->provider->helpers[CHUNK_SIZE] && !call->facts.list_type) {
		ASK(int, call, CHUNK_SIZE, at[0], at[2], &bytes);
	}
	return bytes;
}

static bool after(struct layer_call *call, bool is_span)
{
	const uintptr_t *arguments = arguments_of(call);
	enum kind kind = call->row->kind;
	bool gives_id = kind == OPEN_FILE || kind == OPEN_OBJECT || kind == OPEN_DATASET;
	bool succeeded = gives_id ? (int64_t)call->result >= 0 : (int)call->result >= 0;
	bool transfers = is_span && call->row->traits & (READS | WRITES);

	if (kind == RESIZE || kind == SET_PROPERTY || kind == CLOSE_ALL)
		epoch++;
	if (kind == CLOSE_ALL)
		handles_drop_all(call->provider); /* its IDs begin anew */
	else if (succeeded && kind == CHOOSE_MODE)
		latest_list =
			(struct answer){call->provider, arguments[0], ++epoch, (int)arguments[1]};
	else if (transfers)
		values_add_int(&call->values, "bytes", succeeded ? bytes_moved(call) : 0);
	else if (succeeded && kind == OPEN_FILE)
		note_file(call);
	else if (succeeded && kind == LINK)
		note_object(call, arguments[0], arguments[1]);
	else if (succeeded && gives_id)
		note_object(call, call->result, arguments[0]);
	return succeeded;
}

const struct layer layer_hdf5 = {
	.index = LAYER_HDF5,
	.comp = "hdf5",
	.helpers =
		{
			[IS_VALID] = "H5Iis_valid",
			[GET_TYPE] = "H5Iget_type",
			[GET_REF] = "H5Iget_ref",
			[FILE_NAME] = "H5Fget_name",
			[GET_SPACE] = "H5Dget_space",
			[POINTS] = "H5Sget_select_npoints",
			[CLOSE_SPACE] = "H5Sclose",
			[TYPE_SIZE] = "H5Tget_size",
			[GET_DRIVER] = "H5Pget_driver",
			[GET_CREATION_LIST] = "H5Dget_create_plist",
			[GET_LAYOUT] = "H5Pget_layout",
			[HAS_PROPERTY] = "H5Pexist",
			[CLOSE_LIST] = "H5Pclose",
			[SINCE_1_10] = "H5Drefresh", /* before that, an ID had 32 bits */
			[QUERY_DRIVER] = "H5FDdriver_query",
			[GET_TRANSFER_MODE] = "H5Pget_dxpl_mpio",
			[CHUNK_SIZE] = "H5Dget_chunk_storage_size",
		},
	.required = QUERY_DRIVER,
	.recognise = recognise,
	.before = before,
	.after = after,
};
