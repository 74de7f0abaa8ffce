#include "daemon/layouts/lov.h"

#include <stdbool.h>
#include <string.h>

#include "base/util.h"

#define PLAIN_MAGIC 0x0BD10BD0
#define POOL_MAGIC 0x0BD30BD0
#define COMPOSITE_MAGIC 0x0BD60BD0
#define POOL_NAME_SIZE 16

#define ON_THE_MDT 0x100
#define RELEASED 0x80000000 /* to an archive */

#define STALE 0x01
#define INSTANTIATED 0x10
#define PARITY 0x80

struct plain {
	uint32_t magic;
	uint32_t pattern;
	uint64_t id[2];
	uint32_t stripe_size;
	uint16_t stripes;
	uint16_t generation;
};

struct object {
	uint64_t id[2];
	uint32_t generation;
	uint32_t target;
};

struct composite {
	uint32_t magic;
	uint32_t size;
	uint32_t generation;
	uint16_t flags;
	uint16_t count;
	char rest[16];
};

struct component {
	uint32_t id;
	uint32_t flags;
	uint64_t start;
	uint64_t end;
	uint32_t offset;
	uint32_t size;
	char rest[16];
};

static bool add_plain(struct lov *lov, const char *value, size_t size, uint64_t start, uint64_t end)
{
	struct plain plain;

	if (size < sizeof(plain) || lov->count == LOV_COMPONENTS || start >= MIN(end, INT64_MAX))
		return false;
	memcpy(&plain, value, sizeof(plain));

	size_t head = sizeof(plain) + (plain.magic == POOL_MAGIC ? POOL_NAME_SIZE : 0);
	unsigned stripes = plain.pattern & ON_THE_MDT ? 0 : plain.stripes;
	if ((plain.magic != PLAIN_MAGIC && plain.magic != POOL_MAGIC) || plain.pattern & RELEASED ||
	    plain.stripe_size == 0 || (stripes == 0 && !(plain.pattern & ON_THE_MDT)) ||
	    size < head + stripes * sizeof(struct object) ||
	    (lov->count > 0 && (int64_t)start < lov->components[lov->count - 1].end))
		return false;
	lov->components[lov->count++] =
		(struct lov_component){(int64_t)start, (int64_t)MIN(end, INT64_MAX),
				       plain.stripe_size, stripes, value + head};
	return true;
}

static bool add_components(struct lov *lov, const char *value, size_t size, unsigned count)
{
	struct component part;

	if (size < sizeof(struct composite) + count * sizeof(part))
		return false;
	for (unsigned i = 0; i < count; i++) {
		memcpy(&part, value + sizeof(struct composite) + i * sizeof(part), sizeof(part));
		if (part.flags & (STALE | PARITY))
			continue;
		if (!(part.flags & INSTANTIATED))
			lov->settled_end = (int64_t)MIN((uint64_t)lov->settled_end, part.start);
		else if (part.offset > size || part.size > size - part.offset ||
			 !add_plain(lov, value + part.offset, part.size, part.start, part.end))
			return false;
	}
	return true;
}

void lov_parse(struct lov *lov, const char *value, size_t size)
{
	struct composite head = {0};

	lov->count = 0;
	lov->settled_end = INT64_MAX;
	memcpy(&head, value, MIN(size, sizeof(head)));
	if (!(head.magic == COMPOSITE_MAGIC ? add_components(lov, value, size, head.count)
					    : add_plain(lov, value, size, 0, INT64_MAX))) {
		lov->count = 0;
		lov->settled_end = INT64_MAX;
	}
}

uint32_t lov_target(const struct lov_component *component, unsigned stripe)
{
	struct object object;

	memcpy(&object, component->objects + stripe * sizeof(object), sizeof(object));
	return object.target;
}
