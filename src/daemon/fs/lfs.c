#include "daemon/fs/lfs.h"

#include <string.h>

#include "base/proc.h"
#include "daemon/fs/stores.h"

#define WAY_OUT                                                                                    \
	"Do it on the store itself: before or after the job, or by the store's own path beside a --mountpoint"

/* Those below are the kernel's own, of which programs try some on any filesystem. */
#define FIRST_IOCTL 100

static const char *const ioctl_names[256] = {
	[150] = "OBD_IOC_FID2PATH",      [158] = "LL_IOC_GROUP_LOCK",
	[162] = "OBD_IOC_QUOTACTL",      [164] = "IOC_OBD_STATFS",
	[177] = "LL_IOC_FLR_SET_MIRROR", [212] = "LL_IOC_HSM_STATE_SET",
	[217] = "LL_IOC_HSM_REQUEST",    [219] = "LL_IOC_LOV_SWAP_LAYOUTS",
	[243] = "LL_IOC_SET_LEASE",      [247] = "LL_IOC_MIGRATE",
	[251] = "LL_IOC_HEAT",           [252] = "LL_IOC_PCC",
	[253] = "LL_IOC_PROJECT",
};

/* They read a FID from the file's handle, or look for Lustre in the mount table. */
static const char *const commands[] = {"path2fid",  "fid2path", "rmfid", "df",
				       "quota",     "osts",     "mdts",  "getname",
				       "pool_list", "migrate",  "mkdir", "setdirstripe"};

static bool is_on_lustre(struct fs_request *req)
{
	return volumes_type(&req->fs->volumes, req->at.node) == LUSTRE_TYPE;
}

void lfs_explain_ioctl(struct fs_request *req)
{
	const struct record_request *record = &req->rq.record;
	unsigned number = _IOC_NR(record->command);

	if (!is_on_lustre(req) || _IOC_TYPE(record->command) != 'f' || number < FIRST_IOCTL ||
	    atomic_exchange(&req->fs->volumes.warned_of_ioctl[number], true))
		return;
	log_message(
		req->fs->log,
		"Lustre's ioctl %#x (%s) on %s fails with ENOTTY: flowfs cannot carry it for pid %d (%s). " WAY_OUT,
		record->command, ioctl_names[number] ?: "name unknown", record->path ?: "?",
		record->pid, req->rq.caller.process.comm);
}

void lfs_explain_command(struct fs_request *req)
{
	AUTO_FREE char *line = NULL;

	if (!is_on_lustre(req) || strcmp(req->rq.caller.process.comm, "lfs") != 0)
		return;

	ssize_t length = proc_read(req->rq.caller.tid, "cmdline", &line);
	if (length <= 0 || (size_t)length <= strlen(line) + 1)
		return;

	const char *command = line + strlen(line) + 1;
	for (unsigned i = 0; i < COUNT_OF(commands); i++)
		if (strcmp(command, commands[i]) == 0 &&
		    !(atomic_fetch_or(&req->fs->volumes.warned_of_lfs, 1U << i) & 1U << i))
			log_message(
				req->fs->log,
				"'lfs %s' does not work through the mount, which it does not take for Lustre. " WAY_OUT,
				command);
}
