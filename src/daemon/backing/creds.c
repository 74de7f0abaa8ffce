#include "daemon/backing/creds.h"

#include <linux/capability.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>

#include "base/proc.h"
#include "base/util.h"

#define ALL_CAPABILITIES UINT64_MAX

struct creds creds_of_daemon(void)
{
	return (struct creds){.capabilities = ALL_CAPABILITIES};
}

struct creds creds_unknown(void)
{
	return (struct creds){.uid = (uid_t)-1};
}

static int parse_groups(struct creds *creds, const char *text)
{
	size_t length = strcspn(text, "\n");
	if (length == 0)
		return 0;

	creds->groups = calloc(length / 2 + 1, sizeof(gid_t));
	if (!creds->groups)
		return -ENOMEM;
	for (char *end; *text >= '0' && *text <= '9'; text = end + (*end == ' '))
		creds->groups[creds->group_count++] = (gid_t)strtoul(text, &end, 10);
	return 0;
}

/* Capabilities in a user namespace of the caller's own mean nothing on the backing filesystem. */
static bool shares_user_namespace(pid_t tid)
{
	AUTO_FREE char *theirs = NULL;
	AUTO_FREE char *ours = NULL;

	return proc_read(tid, "uid_map", &theirs) > 0 &&
	       proc_read(getpid(), "uid_map", &ours) > 0 && strcmp(theirs, ours) == 0;
}

static uid_t filesystem_uid(const char *status)
{
	char *at = (char *)proc_field(status, "Uid");
	unsigned long uid = 0;

	for (int column = 0; column < 4; column++)
		uid = strtoul(at, &at, 10);
	return (uid_t)uid;
}

int creds_of_thread(struct creds *creds, pid_t tid, uid_t uid, gid_t gid)
{
	*creds = (struct creds){uid, gid, uid == 0 ? ALL_CAPABILITIES : 0, 0, NULL};

	/* A caller in another pid namespace has no thread that we can see. */
	AUTO_FREE char *status = NULL;
	ssize_t r = tid > 0 ? proc_read(tid, "status", &status) : -ENOENT;
	if (r < 0)
		return r == -ENOENT || r == -ESRCH ? 0 : (int)r;

	/* The two differ in access(), which asks with the real uid. */
	if (filesystem_uid(status) == uid) {
		uint64_t effective = strtoull(proc_field(status, "CapEff"), NULL, 16);

		if (uid == 0 || (effective != 0 && shares_user_namespace(tid)))
			creds->capabilities = effective;
	}
	return parse_groups(creds, proc_field(status, "Groups"));
}

int creds_copy(struct creds *copy, const struct creds *creds)
{
	gid_t *groups = NULL;

	if (creds->group_count > 0) {
		groups = calloc(creds->group_count, sizeof(gid_t));
		if (!groups)
			return -ENOMEM;
		memcpy(groups, creds->groups, creds->group_count * sizeof(gid_t));
	}
	*copy = *creds;
	copy->groups = groups;
	return 0;
}

void creds_free(struct creds *creds)
{
	free(creds->groups);
	*creds = creds_unknown();
}

static bool creds_equal(const struct creds *a, const struct creds *b)
{
	return a->uid == b->uid && a->gid == b->gid && a->capabilities == b->capabilities &&
	       a->group_count == b->group_count &&
	       (a->group_count == 0 ||
		memcmp(a->groups, b->groups, a->group_count * sizeof(gid_t)) == 0);
}

int creds_limit_capabilities(uint64_t capabilities)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[2] = {{0}};

	if (syscall(SYS_capget, &header, sets) < 0)
		return -errno;
	sets[0].effective = sets[0].permitted & (uint32_t)capabilities;
	sets[1].effective = sets[1].permitted & (uint32_t)(capabilities >> 32);
	return (int)or_errno(syscall(SYS_capset, &header, sets));
}

static int switch_to(const struct creds *wanted)
{
	int r = creds_limit_capabilities(ALL_CAPABILITIES);
	if (r < 0)
		return r;

	/* The C library's setgroups() would change every thread. */
	if (syscall(SYS_setgroups, wanted->group_count, wanted->groups) < 0)
		return -errno;

	/* These two report no error: only a second call shows what the first did. */
	setfsgid(wanted->gid);
	setfsuid(wanted->uid);
	if ((gid_t)setfsgid((gid_t)-1) != wanted->gid || (uid_t)setfsuid((uid_t)-1) != wanted->uid)
		return -EPERM;
	return creds_limit_capabilities(wanted->capabilities);
}

int creds_assume(struct creds *current, const struct creds *wanted)
{
	if (creds_equal(current, wanted))
		return 0;

	creds_free(current);
	int r = switch_to(wanted);
	return r < 0 ? r : creds_copy(current, wanted);
}
