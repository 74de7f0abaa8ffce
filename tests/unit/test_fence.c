/* Fences against the rules of docs/deadlines.md, with sets of nodes as bit masks. */
#include "base/clock.h"
#include "base/util.h"
#include "daemon/serve/fence.h"
#include "unit.h"

#define STEPS 60
#define NODES 6

/* A request; they are kept oldest first. */
struct model {
	struct claim claim;
	uint64_t blamed;
	unsigned nodes;
	unsigned changed;
	unsigned trial;
	bool raised;
	bool hung;
	bool announced;
};

static void invent(struct model *new, uint64_t *seed)
{
	*new = (struct model){.claim.signature = random_next(seed) % 16};
	for (uint64_t left = random_next(seed) % (CLAIM_NODES + 1); left > 0; left--) {
		unsigned node = random_next(seed) % NODES;
		bool changed = random_next(seed) % 4 == 0;

		claim_add(&new->claim, node + 1, changed);
		new->nodes |= 1U << node;
		new->changed |= (unsigned)changed << node;
	}
}

static bool is_near(const struct model *old, const struct model *new)
{
	return old->raised && (old->nodes & new->nodes);
}

static struct passage judge(struct model *all, const struct model *new)
{
	struct passage passage = {0};

	for (struct model *old = all; old < new; old++) {
		bool repeat = old->trial && old->claim.signature == new->claim.signature;

		if (!is_near(old, new) || !old->hung)
			continue;
		if (repeat || old->trial == LAST_TRIAL || (old->changed & new->changed)) {
			passage =
				(struct passage){old->blamed, LAST_TRIAL, true, !old->announced, 0};
			old->announced = true;
			return passage;
		}
		if (!passage.behind)
			passage.behind = old->blamed;
		passage.trial = MAX(passage.trial, old->trial + 1);
	}
	for (const struct model *old = all; old < new && !passage.behind; old++)
		if (is_near(old, new))
			passage.behind = old->blamed;
	return passage;
}

/* The oldest hung change in the way, or else the newest whose caller was killed. */
static uint64_t obstacle(const struct model *all, const struct model *new)
{
	uint64_t flow = 0;

	for (const struct model *old = all; old < new; old++) {
		if (!old->raised || !(old->changed & new->changed))
			continue;
		flow = old->blamed;
		if (old->hung)
			break;
	}
	return flow;
}

static void play(uint64_t seed, unsigned refusals[2])
{
	const atomic_bool give_up = true;
	struct model all[STEPS];
	struct fences fences;

	fences_init(&fences);
	for (unsigned step = 0; step < STEPS; step++) {
		struct model *new = &all[step];

		invent(new, &seed);
		struct passage expected = judge(all, new);
		struct passage passage = fence_judge(&fences, &new->claim, 0);
		assert_int_equal(passage.behind, expected.behind);
		assert_int_equal(passage.trial, expected.trial);
		assert_int_equal(passage.refused, expected.refused);
		assert_int_equal(passage.first_refusal, expected.first_refusal);
		assert_int_equal(fence_pass(&fences, &new->claim, true, &give_up),
				 obstacle(all, new));
		refusals[passage.refused]++;

		if (!passage.refused && random_next(&seed) % 2) {
			new->raised = true;
			new->hung = random_next(&seed) % 4;
			new->trial = expected.trial;
			new->blamed = expected.trial ? expected.behind : step + 1;
			fence_raise(&fences, &new->claim, step + 1, new->hung);
		}

		struct model *old = &all[random_next(&seed) % (step + 1)];
		if (old->raised && random_next(&seed) % 4) {
			fence_lower(&fences, &old->claim);
			old->raised = false;
		} else if (old->raised) {
			fence_open(&fences, &old->claim);
			old->changed = 0;
		}
	}
}

static void test_fences_agree_with_the_rules(void **state)
{
	unsigned refusals[2] = {0};

	(void)state;
	for (uint64_t seed = 0; seed < 2000; seed++)
		play(seed, refusals);
	assert_true(refusals[false] > 1000 && refusals[true] > 1000);
}

static void test_all_trials_take_under_half_a_deadline(void **state)
{
	uint64_t seed = 1;

	(void)state;
	for (int i = 0; i < 1000; i++) {
		int64_t deadline_ns = 1000 + random_number(&seed) / 2;
		int64_t sum_ns = 0;

		for (unsigned trial = 1; trial <= LAST_TRIAL; trial++)
			sum_ns += fence_trial_ns(deadline_ns, trial);
		assert_in_range(sum_ns, deadline_ns / 4, deadline_ns / 2);
	}
	assert_true(fence_trial_ns(1, LAST_TRIAL) > 0); /* 0 would be no deadline */
}

#define DEADLINE_NS (1000 * NS_PER_S)

static struct passage look_up(struct fences *fences, struct claim *claim, uint64_t name, pid_t tid,
			      int64_t born_ns)
{
	*claim = (struct claim){.signature = name, .of_name = true, .tid = tid, .born_ns = born_ns};
	claim_add(claim, 1, false);
	return fence_judge(fences, claim, DEADLINE_NS);
}

static void test_a_queue_of_hung_names_drains_and_leaves_its_directory_open(void **state)
{
	struct claim claims[STEPS], later;
	struct fences fences;
	int64_t sum_ns = 0;
	pid_t last = 0;

	(void)state;
	fences_init(&fences);
	for (pid_t tid = 1; tid <= STEPS; tid++) {
		struct passage passage = look_up(&fences, &claims[tid - 1], tid, tid, 0);

		if (passage.refused)
			continue;
		sum_ns += passage.allowed_ns;
		last = tid;
		fence_raise(&fences, &claims[tid - 1], tid, true);
	}
	assert_in_range(sum_ns, DEADLINE_NS, DEADLINE_NS * 3 / 2 + 10 * NS_PER_S);

	/* Neither a thread that has just been answered nor a new one was in that queue. */
	int64_t quarter_ns = fence_trial_ns(DEADLINE_NS, 1);
	assert_int_equal(look_up(&fences, &later, 99, last, 0).allowed_ns, quarter_ns);
	assert_int_equal(look_up(&fences, &later, 99, 99, clock_now_ns() + 1).allowed_ns,
			 quarter_ns);
	assert_true(look_up(&fences, &later, 2, last, 0).refused);

	clock_sleep_ns(200 * NS_PER_MS);
	assert_false(look_up(&fences, &later, 99, 99, 0).refused);

	later = (struct claim){.signature = 100};
	claim_add(&later, 1, true);
	assert_int_equal(fence_judge(&fences, &later, DEADLINE_NS).allowed_ns, quarter_ns);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_fences_agree_with_the_rules),
		cmocka_unit_test(test_a_queue_of_hung_names_drains_and_leaves_its_directory_open),
		cmocka_unit_test(test_all_trials_take_under_half_a_deadline),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
