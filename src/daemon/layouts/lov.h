/* Lustre's attribute "lustre.lov", which says on which OSTs a file lies. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define LOV_ATTRIBUTE "lustre.lov"
#define LOV_MAX 65536 /* bytes */
#define LOV_COMPONENTS 32

/* A range of the file that is striped in one way. One that lies on the MDT has no stripes. */
struct lov_component {
	int64_t start;
	int64_t end; /* INT64_MAX if there is none */
	uint32_t stripe_size;
	unsigned stripes;
	const char *objects;
};

struct lov {
	size_t count;
	struct lov_component components[LOV_COMPONENTS];
	int64_t settled_end; /* a write from here on makes Lustre choose more OSTs */
};

/*
 * LOV points into VALUE. It has no components if the value makes no sense, or if the file has
 * several good mirrors, of which a read may take any.
 */
void lov_parse(struct lov *lov, const char *value, size_t size);

uint32_t lov_target(const struct lov_component *component, unsigned stripe);
