/* What a request would keep others from, should it hang: see daemon/serve/fence.h. */
#include <string.h>

#include "daemon/fs/fs_request.h"

static void claim_operand(struct claim *claim, const struct operand *operand, bool changed)
{
	if (operand->node)
		claim_add(claim, operand->node->id, changed);
	if (operand->named)
		claim_add(claim, operand->named->id, changed);
}

static uint64_t sign(const struct fs_request *req)
{
	const struct record_request *record = &req->rq.record;
	uint64_t signature = hash_mix(hash_mix(record->op, req->at.id), record->offset);
	const char *name = req->at.name ? req->at.name : record->xattr;

	return name ? hash_bytes(signature, name, strlen(name)) : signature;
}

void req_stake_claim(struct fs_request *req)
{
	struct request *rq = &req->rq;
	enum changes changes = op_table[rq->record.op].changes;
	bool changing = changes == CHANGES_BY_ARGUMENT ? req->changes : changes != CHANGES_NOTHING;

	/* The kernel queues nobody behind a lock, and a wait for one that times out is no hang. */
	if (op_table[rq->record.op].category == CATEGORY_LOCK)
		return;

	rq->claim.signature = sign(req);
	rq->claim.of_name = rq->record.op == OP_LOOKUP;
	rq->claim.tid = (pid_t)rq->header->pid;
	claim_operand(&rq->claim, &req->at, changing && changes != CHANGES_TARGET);
	claim_operand(&rq->claim, &req->to, changing);
	if (rq->record.op == OP_RENAME && req->at.id != req->to.id)
		claim_add(&rq->claim, RENAME_QUEUE, false);

	if (changing && changes != CHANGES_PARENT && config_caches_data(req->fs->config) &&
	    !rq->record.writeback)
		rq->cached_node = changes == CHANGES_TARGET ? req->to.id : req->at.id;
}
