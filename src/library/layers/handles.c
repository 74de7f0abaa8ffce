#include "library/layers/handles.h"

#include "base/util.h"
#include "library/system.h"

#define BUCKET_BITS 12

struct handle {
	struct handle *next;
	struct handle_key key;
	int64_t count;
	struct facts facts;
	size_t length;
	char values[];
};

/* A library in other people's programs has nowhere else to keep these. */
static struct handle *buckets[1 << BUCKET_BITS];
static atomic_bool is_locked;

static void lock(void)
{
	while (atomic_exchange_explicit(&is_locked, true, memory_order_acquire))
		SYSTEM(sched_yield);
}

static void unlock(void)
{
	atomic_store_explicit(&is_locked, false, memory_order_release);
}

/* Each change of a chain is one store, so a child of fork finds them whole. */
void handles_init(void)
{
	pthread_atfork(NULL, NULL, unlock);
}

static struct handle **place_of(struct handle_key key)
{
	struct handle **place =
		&buckets[key.id * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];

	while (*place && ((*place)->key.id != key.id || (*place)->key.kind != key.kind ||
			  (*place)->key.provider != key.provider))
		place = &(*place)->next;
	return place;
}

void handles_put(struct handle_key key, const struct facts *facts, const struct values *values)
{
	struct handle *handle = malloc(sizeof(*handle) + values->length);

	if (!handle) {
		handles_drop(key);
		return;
	}
	*handle = (struct handle){.key = key, .facts = *facts, .length = values->length};
	memcpy(handle->values, values->bytes, values->length);

	lock();
	struct handle **place = place_of(key), *old = *place;
	if (old) {
		handle->next = old->next;
		handle->count = old->count;
	}
	atomic_thread_fence(memory_order_release);
	*place = handle;
	unlock();
	free(old);
}

void handles_update(struct handle_key key, const struct facts *facts)
{
	lock();
	struct handle *handle = *place_of(key);
	if (handle)
		handle->facts = *facts;
	unlock();
}

bool handles_get(struct handle_key key, struct facts *facts, struct values *values)
{
	lock();
	const struct handle *handle = *place_of(key);
	if (handle)
		*facts = handle->facts;
	if (handle && values)
		memcpy(values->bytes, handle->values, values->length = handle->length);
	unlock();
	return handle;
}

int64_t handles_count(struct handle_key key, int change)
{
	lock();
	struct handle *handle = *place_of(key);
	int64_t count = handle ? handle->count += change : 0;
	unlock();

	if (handle && count <= 0)
		handles_drop(key);
	if (handle || change <= 0)
		return count;

	struct values none;
	none.length = 0;
	handles_put(key, &(struct facts){0}, &none);
	lock();
	handle = *place_of(key);
	count = handle ? handle->count += change : 0;
	unlock();
	return count;
}

void handles_drop(struct handle_key key)
{
	lock();
	struct handle **place = place_of(key), *old = *place;
	if (old)
		*place = old->next;
	unlock();
	free(old);
}

void handles_drop_all(const void *provider)
{
	struct handle *dropped = NULL;

	lock();
	for (size_t i = 0; i < COUNT_OF(buckets); i++) {
		for (struct handle **place = &buckets[i], *handle; (handle = *place);) {
			if (handle->key.provider != provider) {
				place = &handle->next;
				continue;
			}
			*place = handle->next;
			handle->next = dropped;
			dropped = handle;
		}
	}
	unlock();
	for (struct handle *next; dropped; dropped = next) {
		next = dropped->next;
		free(dropped);
	}
}
