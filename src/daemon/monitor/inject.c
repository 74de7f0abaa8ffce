#include "daemon/monitor/inject.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"
#include "base/thread.h"

void injector_init(struct injector *injector)
{
	pthread_mutex_init(&injector->lock, NULL);
	pthread_cond_init(&injector->cleared, NULL);
}

int injector_add(struct injector *injector, const struct rule *rule)
{
	pthread_mutex_lock(&injector->lock);
	bool room = injector->count < MAX_RULES;
	injector->ops |= room ? rule->ops : 0;
	if (room)
		injector->rules[injector->count++] = (struct armed_rule){.rule = *rule};
	pthread_mutex_unlock(&injector->lock);
	return room ? 0 : -ENOSPC;
}

void injector_clear(struct injector *injector)
{
	pthread_mutex_lock(&injector->lock);
	injector->count = 0;
	injector->ops = 0;
	injector->clearings++;
	pthread_cond_broadcast(&injector->cleared);
	pthread_mutex_unlock(&injector->lock);
}

json_t *injector_to_json(struct injector *injector)
{
	json_t *list = json_array();

	pthread_mutex_lock(&injector->lock);
	for (unsigned i = 0; i < injector->count; i++) {
		const struct armed_rule *armed = &injector->rules[i];

		json_array_append_new(list, json_pack("{s:o,s:I,s:I}", "rule",
						      printable_json(armed->rule.text), "matched",
						      (json_int_t)armed->matched, "hit",
						      (json_int_t)armed->hit));
	}
	pthread_mutex_unlock(&injector->lock);
	return list;
}

static bool matches(const struct rule *rule, const struct record_request *request)
{
	return (rule->ops >> request->op & 1) &&
	       (rule->first_rank < 0 ||
		(request->rank >= rule->first_rank && request->rank <= rule->last_rank)) &&
	       (!rule->path[0] || text_path_matches(rule->path, request->path) ||
		text_path_matches(rule->path, request->new_path));
}

/* The dice depend only on the seed and on how many requests have matched. */
static bool hits(struct armed_rule *armed)
{
	const struct rule *rule = &armed->rule;
	uint64_t dice = hash_mix(hash_mix(1, rule->seed), ++armed->matched) >> 11;

	if (armed->matched <= rule->after || armed->hit >= rule->count ||
	    (double)dice >= rule->probability * 0x1p53)
		return false;
	armed->hit++;
	return true;
}

bool injector_choose(struct injector *injector, const struct record_request *request, bool may_fail,
		     struct fault *fault)
{
	bool hit = false;

	pthread_mutex_lock(&injector->lock);
	for (unsigned i = 0; !hit && i < injector->count; i++) {
		const struct rule *rule = &injector->rules[i].rule;

		hit = (may_fail || rule->delay_ns > 0) && matches(rule, request) &&
		      hits(&injector->rules[i]);
		*fault = (struct fault){rule->delay_ns, may_fail ? -rule->error : 0,
					injector->clearings};
	}
	pthread_mutex_unlock(&injector->lock);
	return hit;
}

void injector_delay(struct injector *injector, const struct fault *fault)
{
	int64_t until_ns =
		fault->delay_ns == DELAY_FOR_EVER ? INT64_MAX : clock_now_ns() + fault->delay_ns;

	pthread_mutex_lock(&injector->lock);
	while (fault->delay_ns > 0 && injector->clearings == fault->clearings &&
	       thread_wait_until(&injector->cleared, &injector->lock, until_ns))
		;
	pthread_mutex_unlock(&injector->lock);
}
