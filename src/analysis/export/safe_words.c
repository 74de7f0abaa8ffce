/* A pattern spells out each word. It may leave open only digits, and few of them. */
#include "analysis/export/safe_words.h"

#include "base/text.h"

#define MOST_KNOWN 4096

/* clang-format off */
#define WHOLE(words) "^(" words ")$"

#define OP(id, name, category, changes, moves) "|" name
static const char op_pattern[] = "^(span"
#include "flowfs/ops.def"
	")$";
static const char deadline_pattern[] = "^((library|data|sync|file|meta|dir|xattr|lock|app"
#include "flowfs/ops.def"
	")=)?[0-9]{1,19}(ns|us|ms|s|m|h|d)?$";
#undef OP

#define FLAG \
	"O_(RDONLY|WRONLY|RDWR|CREAT|EXCL|NOCTTY|TRUNC|APPEND|NONBLOCK|SYNC|DSYNC|ASYNC|DIRECT|" \
	"TMPFILE|DIRECTORY|NOFOLLOW|NOATIME|CLOEXEC|PATH)|FMODE_EXEC|" \
	"FALLOC_FL_(KEEP_SIZE|PUNCH_HOLE|(COLLAPSE|ZERO|INSERT|UNSHARE)_RANGE)|" \
	"RENAME_(NOREPLACE|EXCHANGE|WHITEOUT)|SEEK_(SET|CUR|END|DATA|HOLE)|[FRWX]_OK|" \
	"XATTR_(CREATE|REPLACE)"

#define MPI_CALLS \
	"MPI_(File_(open|close|delete|get_size|preallocate|seek_shared|sync|" \
	"set_(atomicity|info|size|view)|i?(read|write)(_at|_shared|_ordered)?(_all)?(_begin|_end)?)|" \
	"Allgatherv?|Allreduce|Alltoallv?|Barrier|Bcast|Comm_dup|Comm_split|Finalize|Gatherv?|" \
	"Probe|Recv|Reduce|Scatterv?|Wait|Waitall)(_c)?"

#define HDF5_CALLS \
	"H5(F(create|open|flush|close)|G(create|open|close)|O(open|close|refresh|link)|Idec_ref|" \
	"D(create|create_anon|open|close|set_extent|extend|flush|refresh|" \
	"(read|write)(_multi|_chunk)?))[12]?(_async)?"

#define PNETCDF_CALLS \
	"ncmpi_(create|open|close|abort|_?enddef|redef|sync|sync_numrecs|flush|" \
	"(begin|end)_indep_data|wait|wait_all|fill_var_rec|([ibm]?put|[im]?get)_var[1asmnd]?" \
	"(_(text|schar|uchar|u?short|u?int|long|float|double|u?longlong))?(_all)?)"

#define SYSCALLS \
	"p?(read|write)(64|v|v2)?|sendfile|splice|tee|vmsplice|sendto|recvfrom|(send|recv)m?msg|" \
	"copy_file_range|lseek|ioctl|fcntl|close|close_range|dup[23]|[fm]?sync|fdatasync|syncfs|" \
	"sync_file_range|mmap|munmap|madvise|fallocate|f?truncate|open|openat2?|creat|[fl]?stat|" \
	"statx|newfstatat|f?statfs|access|faccessat2?|getdents(64)?|f?chdir|rmdir|" \
	"(readlink|mkdir|mknod|unlink|rename|link|symlink|execve)(at)?|renameat2|" \
	"[fl]?ch(mod|own)(at)?|utimensat|[fl]?(get|set|list|remove)xattr|exit|exit_group|" \
	"io_submit|io_uring_enter|flock|clone3?|vfork|futex|(clock_)?nanosleep|restart_syscall|" \
	"p?poll|pselect6|epoll_p?wait|wait4|waitid|rt_sig(suspend|timedwait)|pause"

static const char *const patterns[WORDS_COUNT] = {
	[WORDS_TYPE] = WHOLE("header|process|op|slow|timeout|late|blocked|span|link|functions|"
		"thread|fault|counter|unseen|layout|mark|dropped|footer|sum|spread"),
	[WORDS_OP] = op_pattern,
	[WORDS_CATEGORY] = WHOLE("data|sync|file|meta|dir|xattr|lock|cpu|app|sched|vm|store"),
	[WORDS_ERROR] = WHOLE("E[0-9]{1,10}"), /* and the C library's names */
	[WORDS_FLAGS] = WHOLE("((" FLAG ")\\|)*(" FLAG "|0|0x[0-9a-f]{1,8})"),
	[WORDS_MODE] = WHOLE("0[0-7]{3,11}"),
	[WORDS_IOCTL] = WHOLE("0x[0-9a-f]{1,8}"),
	[WORDS_CHOICE] = WHOLE("flowfs|auto|none|uring|syscall|shortcut|mount|sync|device|ring|"
		"paths|kernel|writeback|host|private|prefer-private|rotation|stop|begin|step|end|"
		"running|runnable|waiting|perf|proc|size|uid|gid|mode|atime|mtime|read|write|unlock|"
		"fail|warn|abort|no_library|mapping|io_uring|raw_calls|mpiio|hdf5|pnetcdf"),
	[WORDS_AMOUNT] = WHOLE("auto|[0-9]{1,19}(ns|us|ms|s|m|h|d|B|[KMGT]iB)?"),
	[WORDS_DEADLINE] = deadline_pattern,
	[WORDS_VERSION] = WHOLE("[0-9]{1,3}\\.[0-9]{1,3}\\.[0-9]{1,3}"),
	[WORDS_FS_TYPE] = WHOLE("ext[234]|xfs|btrfs|zfs|f2fs|tmpfs|ramfs|overlay|squashfs|vfat|"
		"nfs4?|cifs|smb3|9p|virtiofs|lustre|gpfs|beegfs|ceph|panfs|pvfs2|wekafs|dvs|fuse"),
	[WORDS_COMP] = WHOLE("io|mem|cpu|comm|other|function|command|python|flowfs|mpi|mpiio|hdf5|"
		"pnetcdf"),
	[WORDS_OWN_SPAN] = WHOLE("read function names|\\(others\\)"),
	[WORDS_CALL] = WHOLE(MPI_CALLS "|" HDF5_CALLS "|" PNETCDF_CALLS),
	[WORDS_RANKS] = WHOLE("[0-9]{1,10}([-:,][0-9]{1,10})*"),
	[WORDS_SYSCALL] = WHOLE(SYSCALLS "|syscall_-?[0-9]{1,10}"),
	[WORDS_WCHAN] = WHOLE("request_wait_answer|fuse_(lock_inode|wait_on_page_writeback)|"
		"(folio_wait_bit|wait_on_page_bit)(_common)?|folio_wait_writeback|io_schedule|"
		"balance_dirty_pages|d_alloc_parallel|rwsem_down_(read|write)_slowpath|"
		"percpu_rwsem_wait|__break_lease|jbd2_log_wait_commit|submit_bio_wait|"
		"io_cqring_wait|(rpc|nfs)_wait_bit_killable|nfs_wait_on_request|"
		"ptlrpc_set_wait|cl_sync_io_wait|ldlm_completion_ast|obd_get_mod_rpc_slot"),
	[WORDS_FUNCTION] = WHOLE("main|MAIN__|_start|__libc_start_(call_)?main|start_thread|"
		"layer_enter|syscall|f(open|read|write|flush|close)|(__libc_|__)?(" SYSCALLS ")(64)?|"
		"P?" MPI_CALLS "|" HDF5_CALLS "|" PNETCDF_CALLS),
	[WORDS_UNIT] = WHOLE("B/s|1/s|ms|%|requests"),
	[WORDS_COUNTER] = "(^io_pressure_(some|full)|\\.((read|write)(_bytes|s|_latency)|busy|"
		"queue_depth|in_flight|calls|round_trip|queue_time|retransmissions|timeouts))$",
	[WORDS_NOTE] = "(^(the thread has ended|the outer frames could not be found|"
		"the (process's memory|program's files) could not be read in time|"
		"a file of the program's is damaged|the process is in execve\\(\\) or exiting|"
		"the kernel does not show this thread's registers|"
		"the thread has no stack: it is exiting, or one of the kernel's|"
		"the thread's stack lies in a file, which may hang too|"
		"the thread was running, and could not be sampled "
		"\\(see kernel\\.perf_event_paranoid\\)|"
		"flowfs could not start the process that reads stacks|"
		"too many waits needed a stack at once|there was no time to read the stack)|"
		" could not be read in time|( cannot be read, or)? has no tables for unwinding)$",
	/* The report's estimate of the mount's cost depends on this much. */
	[WORDS_KERNEL] = "^[0-9]{1,2}\\.[0-9]{1,2}",
};
/* clang-format on */

static bool is_errno_name(const char *text)
{
	const char *name = text_errno_name(text_errno_number(text));

	return name && strcmp(name, text) == 0;
}

int safe_words_find(struct safe_words *words, enum vocabulary vocabulary, const char *text,
		    regmatch_t *part)
{
	struct intern *known = &words->known[vocabulary];
	regex_t *pattern = &words->patterns[vocabulary];
	const regmatch_t whole = {0, (regoff_t)strlen(text)};

	*part = whole;
	if (vocabulary == WORDS_NONE)
		return 0;
	if (intern_find(known, text, whole.rm_eo))
		return 1;
	if (!words->is_compiled[vocabulary] && regcomp(pattern, patterns[vocabulary], REG_EXTENDED))
		return -ENOMEM;
	words->is_compiled[vocabulary] = true;

	if (!(vocabulary == WORDS_ERROR && is_errno_name(text)) &&
	    regexec(pattern, text, 1, part, 0) != 0)
		return 0;
	if (part->rm_so == 0 && part->rm_eo == whole.rm_eo && known->count < MOST_KNOWN &&
	    !intern_get(known, text, whole.rm_eo))
		return -ENOMEM;
	return 1;
}

void safe_words_free(struct safe_words *words)
{
	for (size_t i = 0; i < WORDS_COUNT; i++) {
		if (words->is_compiled[i])
			regfree(&words->patterns[i]);
		intern_free(&words->known[i]);
	}
}
