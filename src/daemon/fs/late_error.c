#include "daemon/fs/late_error.h"

#include <string.h>

#include "base/describe.h"

bool late_error_is_possible(const struct fs_request *req, long result)
{
	const struct record_request *record = &req->rq.record;
	bool stores =
		record->op == OP_WRITE
			? !record->writeback
			: record->op == OP_CLOSE || op_table[record->op].category == CATEGORY_SYNC;

	/* ECANCELED is ours: the request was given up on before its call was made. */
	return stores && result < 0 && result != -ECANCELED &&
	       (req->rq.backing->via != VIA_NONE || record->injected);
}

void late_error_keep(struct fs_request *req, long result)
{
	struct handle *handle = req->at.handle;

	/* NFS leaks the kernel's own numbers. */
	uint8_t error = -result > UINT8_MAX ? EIO : (uint8_t)-result;

	nodes_lock(&req->fs->nodes);
	handle->late_error = error;
	handle->told_late_error = false;
	if (handle->retired)
		late_error_bequeath(handle);
	nodes_unlock(&req->fs->nodes);
	log_message(req->fs->log,
		    "a late '%s' has failed (%s), and so will the file's next fsync or close: %s",
		    op_table[req->rq.record.op].name, strerror(error),
		    request_describe(&req->rq.record, "").text);
}

long late_error_tell(struct fs_request *req, long result)
{
	struct handle *handle = req->at.handle;

	if (result < 0 || !handle->late_error || req->rq.abandoned)
		return result;

	/* A close may be that of a child which has merely inherited the descriptor. */
	handle->told_late_error = true;
	return req->rq.record.op == OP_CLOSE ? -handle->late_error
					     : -atomic_exchange(&handle->late_error, 0);
}

void late_error_inherit(struct handle *handle, bool emptied)
{
	if (!handle->writable && handle->contents)
		return;
	handle->late_error = emptied ? 0 : handle->node->late_error;
	handle->node->late_error = 0;
}

void late_error_bequeath(struct handle *handle)
{
	if (handle->late_error && !handle->told_late_error)
		handle->node->late_error = (uint8_t)handle->late_error;
}
