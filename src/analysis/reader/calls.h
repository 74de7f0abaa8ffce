/* The spans that are calls of a library, and not the program's own. */
#pragma once

#include "analysis/reader/entry.h"
#include "base/json.h"

/* From the top down. */
enum layer {
	LAYER_NONE,
	LAYER_HDF5,
	LAYER_PNETCDF,
	LAYER_MPIIO,
	LAYER_MPI, /* waits on a communicator, which are no I/O */
};

static const struct layer_names {
	const char *comp;
	const char *title;
	const char *prefix; /* of its functions */
} layer_names[] = {
	[LAYER_HDF5] = {"hdf5", "HDF5", "H5"},
	[LAYER_PNETCDF] = {"pnetcdf", "PnetCDF", "ncmpi_"},
	[LAYER_MPIIO] = {"mpiio", "MPI-IO", "MPI_"},
	[LAYER_MPI] = {"mpi", "MPI", "MPI_"},
};

/* A program may give its own spans any tag, so the name counts too. */
static inline enum layer layer_of(const char *comp, const char *name)
{
	for (enum layer layer = LAYER_HDF5; comp && name && layer <= LAYER_MPI; layer++) {
		const struct layer_names *names = &layer_names[layer];

		if (*comp == *names->comp && strcmp(comp, names->comp) == 0 &&
		    strncmp(name, names->prefix, strlen(names->prefix)) == 0)
			return layer;
	}
	return LAYER_NONE;
}

static inline bool layer_is_io(enum layer layer)
{
	return layer != LAYER_NONE && layer != LAYER_MPI;
}

static inline enum layer record_layer(const json_t *record)
{
	return layer_of(member_text(record, "comp"), member_text(record, "name"));
}

/* Of a span, or of its slow or timeout record. */
static inline enum layer entry_layer(const struct entry *entry)
{
	return entry->comp && entry_is_of_span(entry) ? layer_of(entry->comp, entry->name)
						      : LAYER_NONE;
}

/* A library's call passed a deadline that was not meant for it, which is no miss. */
static inline bool entry_is_mere_warning(const struct entry *entry)
{
	return entry->type == RECORD_TIMEOUT && entry_layer(entry) != LAYER_NONE &&
	       strcmp(member_text(entry->json, "action"), "warn") == 0;
}
