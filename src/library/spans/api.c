/* The calls of flowfs/span.h. */
#include "flowfs/span.h"

#include "library/spans/entries.h"
#include "library/spans/stack.h"

static void begin(const char *comp, const char *name, const void *scope)
{
	name = span_or_unnamed(name);
	span_push(span_or_other(comp), name, strnlen(name, SPAN_NAME_MAX + 1),
		  (struct span_key){.frame = scope});
}

void flowfs_begin(const char *comp, const char *name)
{
	if (span_is_on())
		begin(comp, name, NULL);
}

void flowfs_end(void)
{
	if (span_is_on())
		span_pop_own();
}

char flowfs_scope_begin(const char *comp, const char *name, void *scope)
{
	if (!span_is_on())
		return 0;
	begin(comp, name, scope);
	return 1;
}

void flowfs_scope_end(void *scope)
{
	if (span_is_on())
		span_pop((struct span_key){.frame = scope});
}

void flowfs_int(const char *key, int64_t value)
{
	if (span_is_on())
		span_set_value(span_or_unnamed(key), false, &value, sizeof(value));
}

void flowfs_text(const char *key, const char *value)
{
	if (span_is_on())
		span_set_value(span_or_unnamed(key), true, value ? value : "",
			       value ? strnlen(value, SPAN_TEXT_MAX + 1) : 0);
}

void flowfs_deadline(double seconds)
{
	if (span_is_on())
		span_set_deadline(span_allowed_ns(seconds));
}

void flowfs_link_begin(const char *name, int64_t id)
{
	if (span_is_on())
		span_link(span_or_unnamed(name), id, LINK_BEGIN);
}

void flowfs_link_step(const char *name, int64_t id)
{
	if (span_is_on())
		span_link(span_or_unnamed(name), id, LINK_STEP);
}

void flowfs_link_end(const char *name, int64_t id)
{
	if (span_is_on())
		span_link(span_or_unnamed(name), id, LINK_END);
}

int flowfs_enabled(void)
{
	return span_is_on();
}
