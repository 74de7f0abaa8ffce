/*
 * The one wrapper of all the layers' functions. Each binding has a stub, which puts its number into
 * a floating-point register, where none of these functions has an argument, and jumps here.
 */
#include <strings.h>

#include "library/calls/call.h"
#include "library/layers/layer.h"
#include "library/spans/entries.h"
#include "library/spans/stack.h"

#define STUBS 2048 /* PnetCDF's Fortran interface alone imports some 800 functions */
#define STUB_BYTES 16
#define TEXT_OF_(number) #number
#define TEXT_OF(number) TEXT_OF_(number)

#if defined(__x86_64__)
#define STUB "endbr64\n movl $number, %eax\n jmp 1f\n"
#define STUBS_END "1: movd %eax, %xmm0\n jmp layer_enter\n"
#elif defined(__aarch64__)
#define STUB "hint 34\n mov w16, #number\n b 1f\n" /* the hint is "bti c" */
#define STUBS_END "1: fmov s0, w16\n b layer_enter\n"
#else
#define STUB "" /* and imports.c finds nothing to wrap */
#define STUBS_END ""
#endif

/* clang-format off */
__asm__(".pushsection .text\n"
	".balign " TEXT_OF(STUB_BYTES) "\n"
	".globl layer_stubs\n"
	".hidden layer_stubs\n"
	"layer_stubs:\n"
	".cfi_startproc\n"
	".set number, 0\n"
	".rept " TEXT_OF(STUBS) "\n"
	STUB
	".balign " TEXT_OF(STUB_BYTES) "\n"
	".set number, number + 1\n"
	".endr\n"
	STUBS_END
	".cfi_endproc\n"
	".popsection\n");
/* clang-format on */

extern __attribute__((visibility("hidden"))) const char layer_stubs[];

#define WORDS                                                                                      \
	uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, \
		uintptr_t h, uintptr_t i, uintptr_t j, uintptr_t k, uintptr_t l

/* A library in other people's programs has nowhere else to keep these. */
static struct binding bindings[STUBS];
static size_t binding_count;
static _Thread_local const struct layer_call *current[LAYER_COUNT];

void *layer_wrap(const struct binding *binding)
{
	size_t i = 0;

	while (i < binding_count && (bindings[i].target != binding->target ||
				     bindings[i].provider != binding->provider ||
				     strcmp(bindings[i].name, binding->name) != 0))
		i++;
	if (i == STUBS)
		return NULL;
	if (i == binding_count)
		bindings[binding_count++] = *binding;
	return (void *)(layer_stubs + i * STUB_BYTES);
}

bool layer_is_wrapper(const void *address)
{
	return (uintptr_t)address - (uintptr_t)layer_stubs < (uintptr_t)STUBS * STUB_BYTES;
}

bool layer_find_row(const struct row *rows, const char *name, size_t length, struct row *row)
{
	for (; rows->name; rows++) {
		if (strncmp(rows->name, name, length) == 0 && !rows->name[length]) {
			*row = *rows;
			return true;
		}
	}
	return false;
}

/* By "lustre:/scratch/f" a program chooses MPI-IO's driver. */
static const char *without_driver(const char *name)
{
	static const char drivers[][10] = {
		"ufs:", "nfs:",  "lustre:", "gpfs:", "xfs:",    "pvfs2:", "panfs:",
		"ime:", "daos:", "testfs:", "bgl:",  "beegfs:", "weka:",  "quobyte:"};

	for (size_t i = 0; i < COUNT_OF(drivers); i++)
		if (strncasecmp(name, drivers[i], strlen(drivers[i])) == 0)
			return name + strlen(drivers[i]);
	return name;
}

bool layer_add_file(struct values *values, const char *name)
{
	char path[CALL_PATH_MAX];
	size_t length =
		paths_is_readable(name) && *name ? call_find_traced(without_driver(name), path) : 0;

	if (length)
		values_add(values, "file", true, path, span_cut(path, length, SPAN_TEXT_MAX));
	return length;
}

/* A call lies on the stack of its wrapper, so one that is not above this has been jumped out of. */
static bool lies_in(const struct layer_call *call, enum layer_index layer)
{
	return (uintptr_t)current[layer] > (uintptr_t)call;
}

static struct span_key key_of(const struct layer *layer, const struct layer_call *call)
{
	return (struct span_key){layer, call};
}

static bool begin(const struct binding *binding, struct layer_call *call)
{
	const struct layer *layer = binding->layer;
	unsigned traits = binding->row.traits;

	if (current[layer->index])
		span_pop_with(key_of(layer, current[layer->index]), NULL, 0);
	current[layer->index] = call;
	call->row = &binding->row;
	call->provider = binding->provider;
	call->facts = (struct facts){0};
	call->values.length = 0;
	if (!layer->before(call))
		return false;

	if (traits & READS)
		values_add(&call->values, "access", true, "read", strlen("read"));
	if (traits & WRITES)
		values_add(&call->values, "access", true, "write", strlen("write"));
	if (traits & (COLLECTIVE | INDEPENDENT))
		values_add_int(&call->values, "collective", !!(traits & COLLECTIVE));
	span_push_start(&(struct span_start){layer->comp, binding->name, binding->name_length,
					     call->values.bytes, call->values.length, true,
					     layer->index == LAYER_WAITS},
			key_of(layer, call));
	return true;
}

static void end(const struct layer *layer, struct layer_call *call, bool is_span)
{
	call->values.length = 0;
	if (layer->after && !layer->after(call, is_span))
		values_add_int(&call->values, "failed", 1);
	if (is_span)
		span_pop_with(key_of(layer, call), call->values.bytes, call->values.length);
	current[layer->index] = NULL;
}

uintptr_t layer_enter(WORDS, float number);

/*
 * The words past a function's own are whatever lies in its caller's frame, so they are only read.
 * What a call does through its own layer is part of it, be that the library or another tracer.
 */
__attribute__((used)) uintptr_t layer_enter(WORDS, float number)
{
	uint32_t index;
	struct layer_call call;
	uintptr_t *all = call.arguments;

	memcpy(&index, &number, sizeof(index));
	memcpy(all, (uintptr_t[]){a, b, c, d, e, f, g, h, i, j, k, l}, sizeof(call.arguments));

	const struct binding *binding = &bindings[index];
	const struct layer *layer = binding->layer;
	bool is_nested = lies_in(&call, layer->index) ||
			 (layer->index == LAYER_WAITS && lies_in(&call, LAYER_MPIIO));
	int *error = &errno, kept = *error;
	bool is_span = !is_nested && begin(binding, &call);

	*error = kept;
	call.result = ((uintptr_t(*)(WORDS))binding->target)(all[0], all[1], all[2], all[3], all[4],
							     all[5], all[6], all[7], all[8], all[9],
							     all[10], all[11]);
	kept = *error;
	if (!is_nested)
		end(layer, &call, is_span);
	*error = kept;
	return call.result;
}
