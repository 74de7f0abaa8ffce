#include "daemon/stack/unwind.h"

#include <dwarf.h>
#include <stdio.h>

#include "daemon/stack/machine.h"

#define WORD sizeof(uint64_t)
#define SEARCHED_BYTES (64 * MIB)
#define MOST_TRIALS 1000
#define LONGEST_PROLOGUE 24

enum outcome {
	STEPPED,
	AT_THE_END,
	LOST,
	LACKS_FP,
	LACKS_LR,
};

/* Most of what looks like a return address is left over from earlier calls. */
enum quest {
	FOR_SURE_CALLER, /* whose call names the function */
	FOR_ANY_CALLER,
	FOR_CALLER_OF_LEAF,
};

struct cursor {
	struct registers registers;
	bool is_exact; /* PC is that of an instruction to come, and not a return address */
};

static uint64_t value_of(const struct registers *registers, uint64_t number)
{
	if (number == (uint64_t)MACHINE_SP)
		return registers->sp;
	if (number == (uint64_t)MACHINE_FP)
		return registers->fp;
	return number == (uint64_t)MACHINE_LR ? registers->lr : 0;
}

/* As much of DWARF's expressions as compilers use for frames. 0 if the result is not known. */
static uint64_t evaluate(struct capture *capture, const struct registers *registers, uint64_t cfa,
			 const Dwarf_Op *ops, size_t count)
{
	uint64_t value = 0;

	for (const Dwarf_Op *op = ops; op < ops + count; op++) {
		uint64_t offset = 0;

		if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31) {
			value = value_of(registers, op->atom - DW_OP_breg0);
			offset = op->number;
		} else if (op->atom == DW_OP_bregx || op->atom == DW_OP_regx) {
			value = value_of(registers, op->number);
			offset = op->atom == DW_OP_bregx ? op->number2 : 0;
		} else if (op->atom == DW_OP_call_frame_cfa) {
			value = cfa;
		} else if (op->atom == DW_OP_plus_uconst) {
			offset = op->number;
		} else if (op->atom != DW_OP_stack_value &&
			   (op->atom != DW_OP_deref || !capture_word(capture, value, &value))) {
			return 0;
		}
		if (!value)
			return 0;
		value += offset;
	}
	return value;
}

struct rule {
	Dwarf_Op room[3];
	Dwarf_Op *ops;
	size_t count; /* 0 if the register is as it was, or with OPS, if it has no value */
};

static void find_rule(Dwarf_Frame *row, int number, struct rule *rule)
{
	if (dwarf_frame_register(row, number, rule->room, &rule->ops, &rule->count) != 0)
		*rule = (struct rule){0};
}

static uint64_t restore(struct capture *capture, const struct registers *registers, uint64_t cfa,
			const struct rule *rule)
{
	uint64_t value = evaluate(capture, registers, cfa, rule->ops, rule->count);
	uint8_t last = rule->ops[rule->count - 1].atom;

	if (last == DW_OP_stack_value || last == DW_OP_regx)
		return value;
	return value && capture_word(capture, value, &value) ? value : 0;
}

/* Without a stack pointer: the frame pointer points at where the caller's is saved. */
static uint64_t cfa_by_saved_fp(const struct registers *registers, const struct rule *fp)
{
	bool is_saved = fp->count == 2 && fp->ops[0].atom == DW_OP_call_frame_cfa &&
			fp->ops[1].atom == DW_OP_plus_uconst;

	return is_saved && registers->fp ? registers->fp - fp->ops[1].number : 0;
}

static enum outcome step(struct capture *capture, const struct frame *frame, struct cursor *cursor)
{
	const struct registers *now = &cursor->registers;
	AUTO_FREE Dwarf_Frame *row = NULL;
	struct rule fp, ra;
	Dwarf_Op *ops;
	size_t count;
	bool is_signal;

	if (!frame->object || dwarf_cfi_addrframe(frame->object->cfi, frame->address, &row) != 0 ||
	    dwarf_frame_cfa(row, &ops, &count) != 0)
		return LOST;
	find_rule(row, dwarf_frame_info(row, NULL, NULL, &is_signal), &ra);
	find_rule(row, MACHINE_FP, &fp);
	if (ra.count == 0 && ra.ops)
		return AT_THE_END;

	uint64_t cfa = evaluate(capture, now, 0, ops, count);
	if (!cfa && !now->sp)
		cfa = cfa_by_saved_fp(now, &fp);
	if (!cfa)
		return now->fp ? LOST : LACKS_FP;
	if (ra.count == 0 && !now->lr)
		return LACKS_LR;
	if (cfa < now->sp + (ra.count > 0) && !is_signal)
		return LOST;

	struct registers caller = {
		.pc = machine_plain_address(ra.count ? restore(capture, now, cfa, &ra) : now->lr),
		.sp = cfa,
		.fp = fp.count ? restore(capture, now, cfa, &fp) : now->fp,
	};
	*cursor = (struct cursor){caller, is_signal};
	return caller.pc ? STEPPED : LOST;
}

/* The frame is there before its object is read, so that it is named if that hangs. */
static const struct frame *add_frame(struct walk *walk, uint64_t address, bool is_sure)
{
	const struct region *region = capture_region(walk->capture, address);
	const char *why;

	if (!region || !region->is_code || walk->count == WALK_FRAMES)
		return NULL;

	struct frame *frame = &walk->frames[walk->count++];
	*frame = (struct frame){region, .address = address - region->start + region->offset};
	if (is_sure)
		walk->sure = walk->count;

	struct object *object = objects_get(walk->objects, walk->capture, region, &why);
	if (object)
		*frame = (struct frame){region, object, object_address(object, region, address),
					false};
	else if (is_sure)
		snprintf(walk->note, sizeof(walk->note), "%.64s %s",
			 *region->path ? region_name(region) : "generated code", why);
	return frame;
}

/* Adds frames for as long as nothing has to be searched for. */
static enum outcome follow(struct walk *walk, struct cursor *cursor, bool is_sure)
{
	enum outcome outcome = STEPPED;

	while (outcome == STEPPED) {
		const struct frame *frame =
			add_frame(walk, cursor->registers.pc - !cursor->is_exact, is_sure);

		if (!frame)
			return walk->count == WALK_FRAMES ? AT_THE_END : LOST;
		outcome = step(walk->capture, frame, cursor);
	}
	return outcome;
}

/* *TARGET is in the terms of the frame's object. */
static enum call_form call_of(const struct frame *caller, uint64_t *target)
{
	uint64_t end = caller->address + 1;
	const unsigned char *code =
		caller->object
			? object_code(caller->object, end - MACHINE_CALL_BYTES, MACHINE_CALL_BYTES)
			: NULL;
	int64_t distance = 0;
	enum call_form form =
		code ? machine_call_before(code + MACHINE_CALL_BYTES, &distance) : NO_CALL;

	*target = end + distance;
	return form;
}

struct range {
	uint64_t start;
	uint64_t end;
};

/* The frame's function. Without a symbol, the part of it that follows its prologue. */
static struct range range_of(const struct frame *frame)
{
	const struct symbol *function = object_symbol(frame->object, frame->address);
	AUTO_FREE Dwarf_Frame *row = NULL;
	struct range range = {0};

	if (function)
		return (struct range){function->start, function->start + function->size};
	if (dwarf_cfi_addrframe(frame->object->cfi, frame->address, &row) == 0)
		dwarf_frame_info(row, &range.start, &range.end, NULL);
	return range;
}

static bool has_surely_called(const struct frame *caller, const struct frame *callee)
{
	uint64_t slack = object_symbol(callee->object, callee->address) ? 0 : LONGEST_PROLOGUE;
	uint64_t target;

	return caller->object == callee->object && call_of(caller, &target) == CALL_DIRECT &&
	       range_of(callee).start - target <= slack;
}

static bool may_have_called(const struct frame *caller, const struct frame *callee)
{
	uint64_t target;
	enum call_form form = call_of(caller, &target);

	if (form != CALL_DIRECT)
		return form == CALL_INDIRECT;

	const unsigned char *code = object_code(caller->object, target, MACHINE_CODE_BYTES);
	if (code && machine_is_stub(code))
		return caller->object != callee->object ||
		       strstr(region_name(callee->region), ".so");
	return caller->object == callee->object && target <= callee->address &&
	       !object_symbol(callee->object, callee->address);
}

/* Then the frames on trial are what an earlier call of the function's own has left. */
static bool comes_back_to(const struct walk *walk, const struct frame *callee)
{
	struct range range = range_of(callee);

	for (const struct frame *frame = callee + 1; frame < walk->frames + walk->count; frame++)
		if (frame->object == callee->object && frame->address >= range.start &&
		    frame->address < range.end)
			return true;
	return false;
}

/* Where the frame pointer is if the function has taken no more of the stack since it began. */
static uint64_t lowest_fp(const struct frame *frame, uint64_t sp)
{
	const struct symbol *function = object_symbol(frame->object, frame->address);
	const unsigned char *code =
		function ? object_code(frame->object, function->start, MACHINE_CODE_BYTES) : NULL;

	return sp + (code ? machine_frame_size(code) : 0);
}

/* What an earlier call has left is often found to lead nowhere. Keeps the frames that it finds. */
static bool leads_to_the_end(struct walk *walk, struct cursor cursor)
{
	unsigned first = walk->count;
	uint64_t target;

	if (follow(walk, &cursor, false) != AT_THE_END)
		return false;
	return first + 1 >= walk->count || call_of(&walk->frames[first + 1], &target) != NO_CALL;
}

/* A function that keeps its return address in a register hides its caller, all but the name. */
static bool try_as_caller_of_leaf(struct walk *walk, uint64_t fp, uint64_t pc)
{
	struct frame *caller = &walk->frames[walk->sure];
	struct cursor cursor = {.registers.pc = pc};
	uint64_t target;
	enum call_form form = call_of(caller, &target);

	caller->address = target;
	caller->is_vague = true;
	walk->count -= form != CALL_DIRECT || !object_symbol(caller->object, target);
	return form != NO_CALL && capture_word(walk->capture, fp, &cursor.registers.fp) &&
	       leads_to_the_end(walk, cursor);
}

static bool try_as_fp(struct walk *walk, struct cursor cursor, uint64_t fp, enum quest quest)
{
	const struct frame *callee = &walk->frames[walk->sure - 1];
	const struct frame *caller = &walk->frames[--walk->count];

	cursor.registers.fp = fp;
	return (quest == FOR_SURE_CALLER ? has_surely_called : may_have_called)(caller, callee) &&
	       step(walk->capture, callee, &cursor) == STEPPED && leads_to_the_end(walk, cursor) &&
	       (quest == FOR_SURE_CALLER || !comes_back_to(walk, callee));
}

/* A frame pointer points at the caller's, and the return address follows that. */
static bool search(struct walk *walk, const struct cursor *cursor, enum quest quest)
{
	const struct frame *callee = &walk->frames[walk->sure - 1];
	uint64_t sp = cursor->registers.sp;
	uint64_t from = quest == FOR_CALLER_OF_LEAF ? sp : lowest_fp(callee, sp);
	const struct region *stack = capture_region(walk->capture, sp);
	uint64_t end = stack ? MIN(stack->end, from + SEARCHED_BYTES) : 0;
	unsigned trials = 0;
	uint64_t word;

	for (uint64_t fp = from; fp + WORD < end && trials < MOST_TRIALS &&
				 capture_word(walk->capture, fp + WORD, &word);
	     fp += WORD) {
		uint64_t pc = machine_plain_address(word);
		bool is_beside = pc > callee->region->start && pc <= callee->region->end;

		walk->count = walk->sure;
		if ((quest == FOR_SURE_CALLER && !is_beside) || !add_frame(walk, pc - 1, false))
			continue;
		trials++;
		if (quest == FOR_CALLER_OF_LEAF ? !try_as_caller_of_leaf(walk, fp, pc)
						: !try_as_fp(walk, *cursor, fp, quest))
			continue;

		/* Called by a pointer, and with an array of unknown size over old frames. */
		if (quest == FOR_ANY_CALLER && fp != from)
			snprintf(walk->note, sizeof(walk->note),
				 "some outer frames may be left over from an earlier call");
		return true;
	}
	walk->count = walk->sure;
	return false;
}

/* After a tail call, or below code that cannot be unwound, only the function's beginning tells. */
static bool guess_fp(struct walk *walk, struct cursor *cursor)
{
	const struct frame *callee = &walk->frames[walk->sure - 1];
	uint64_t fp = lowest_fp(callee, cursor->registers.sp);
	uint64_t target;

	cursor->registers.fp = fp;
	if (fp == cursor->registers.sp || step(walk->capture, callee, cursor) != STEPPED)
		return false;

	const struct frame *caller = add_frame(walk, cursor->registers.pc - 1, false);
	walk->count = walk->sure;
	return caller && (!caller->object || call_of(caller, &target) != NO_CALL);
}

void unwind(struct walk *walk, struct objects *objects, struct capture *capture)
{
	struct cursor cursor = {capture->registers, capture->call < 0};

	walk->objects = objects;
	walk->capture = capture;
	walk->count = walk->sure = 0;
	walk->note[0] = '\0';

	enum outcome outcome = follow(walk, &cursor, true);
	if ((outcome == LACKS_LR && search(walk, &cursor, FOR_CALLER_OF_LEAF)) ||
	    (outcome == LACKS_FP &&
	     (search(walk, &cursor, FOR_SURE_CALLER) || search(walk, &cursor, FOR_ANY_CALLER))))
		outcome = AT_THE_END;
	else if (outcome == LACKS_FP && guess_fp(walk, &cursor))
		outcome = follow(walk, &cursor, true);
	walk->sure = walk->count;
	if (outcome != AT_THE_END && !*walk->note)
		snprintf(walk->note, sizeof(walk->note), "the outer frames could not be found");
}
