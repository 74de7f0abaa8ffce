#include "analysis/sums/rates.h"

#include "analysis/sums/spreads.h"

int rates_add(struct rates *rates, struct rate_handles *handles, const struct entry *entry,
	      const struct tally *one, bool has_sums)
{
	uint64_t flow =
		entry->op == OP_OPEN || entry->op == OP_CREATE ? entry->flow : entry->open_flow;

	if (entry->type == RECORD_OP && !has_sums)
		return rates_note(rates, handles, entry->op, flow ? flow + entry->mount : 0, one);
	rates->bytes[DIRECTION_READ] += (double)one->bytes_read;
	rates->bytes[DIRECTION_WRITE] += (double)one->bytes_written;
	if (entry->type == RECORD_SUM)
		return 0;
	return spells_add(&rates->ops[entry->op < 0 ? OP_COUNT : entry->op],
			  (struct spell){one->first_ns, one->first_ns + 1, .requests = 1});
}

int rates_add_spread(struct rates *rates, const struct entry *entry, int64_t start_ns)
{
	struct spells *moving =
		&rates->directions[entry->op == OP_READ ? DIRECTION_READ : DIRECTION_WRITE];
	struct spell spell;
	int r = 0;

	for (size_t i = 0; r == 0 && spread_spell(entry, "spells", i, start_ns, &spell); i++)
		r = spells_add(&rates->ops[entry->op < 0 ? OP_COUNT : entry->op], spell);
	for (size_t i = 0; r == 0 && spread_spell(entry, "moving", i, start_ns, &spell); i++)
		r = spells_add(moving, spell);
	return r;
}

static int64_t length_of(const struct spells *spells)
{
	return spells_between(spells, 0, INT64_MAX);
}

static json_t *bandwidth_json(double bytes, int64_t own_ns)
{
	return whole_json(own_ns > 0 ? bytes * 1e9 / (double)own_ns : 0);
}

json_t *per_second_json(double count, double ns)
{
	return json_real(ns > 0 ? round(1e12 * count / ns) / 1e3 : 0);
}

json_t *bandwidth_put(json_t *object, enum io_direction direction, double bytes, int64_t own_ns)
{
	bool reads = direction == DIRECTION_READ;

	json_object_set_new(object, reads ? "read_bytes_per_s" : "write_bytes_per_s",
			    bandwidth_json(bytes, own_ns));
	json_object_set_new(object, reads ? "reading_ns" : "writing_ns", json_integer(own_ns));
	return object;
}

json_t *rates_put(json_t *object, const struct rates *rates)
{
	for (enum io_direction direction = 0; direction < DIRECTIONS; direction++)
		bandwidth_put(object, direction, rates->bytes[direction],
			      length_of(&rates->directions[direction]));
	return object;
}

json_t *rates_put_op(json_t *object, const struct rates *rates, int op, const struct tally *totals)
{
	int64_t own_ns = length_of(rates_of_op(rates, op));
	enum io_direction direction = op == OP_READ ? DIRECTION_READ : DIRECTION_WRITE;

	json_object_set_new(object, "active_ns", json_integer(own_ns));
	json_object_set_new(object, "per_s",
			    per_second_json((double)totals->requests, (double)own_ns));
	json_object_set_new(object, "bytes_per_s",
			    op == OP_READ || op == OP_WRITE
				    ? bandwidth_json(rates->bytes[direction],
						     length_of(&rates->directions[direction]))
				    : bandwidth_json((double)tally_op_bytes(totals), own_ns));
	return object;
}
