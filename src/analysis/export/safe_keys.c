#include "analysis/export/safe_keys.h"

#include "base/text.h"

/* clang-format off */
static const struct safe_key safe_keys[] = {
	{"version piece status pid tid rank world_size flow open_flow span blocked_by own_frame "
	 "ts_us monotonic_us realtime_us round_trip_ns dur_ns io_ns cpu_ns age_ns deadline_ns "
	 "offset new_offset size ret stripe_size count major value requests ops dropped "
	 "dropped_other timeouts summed length_ns errors bytes max_ns min_ns typical_ns "
	 "inner_requests inner_read inner_written inner_ns inner_calls inner_call_bytes "
	 "inner_call_ns inner_library_ns transfers sequential strided random small "
	 "whole_files misaligned small_ns misaligned_ns random_ns settings_keep settings_max_workers",
	 .treatment = TREAT_NUMBER},
	{"latency sizes spells moving", TREAT_NUMBER, .is_list = true},
	{"on_demand open sampled merged datasync wait deleted writeback mapped unfinished injected "
	 "sums overflow folded settings_no_trace settings_force settings_shortcut settings_allow_other "
	 "settings_debug settings_foreground settings_fail_open",
	 .treatment = TREAT_BOOLEAN},

	{"type", TREAT_WORD, .vocabulary = WORDS_TYPE},
	{"cat", TREAT_WORD, .vocabulary = WORDS_CATEGORY},
	{"categories settings_categories", TREAT_WORD, WORDS_CATEGORY, .is_list = true},
	{"error", TREAT_WORD, .vocabulary = WORDS_ERROR},
	{"flags", TREAT_WORD, .vocabulary = WORDS_FLAGS},
	{"mode", TREAT_WORD, .vocabulary = WORDS_MODE},
	{"cmd", TREAT_WORD, .vocabulary = WORDS_IOCTL},
	{"format engine transport cache namespace capture cut_by phase state sched_method vm_method "
	 "lock via action reason settings_on_timeout settings_cache settings_engine "
	 "settings_transport settings_namespace",
	 TREAT_WORD, .vocabulary = WORDS_CHOICE},
	{"set settings_libraries", TREAT_WORD, WORDS_CHOICE, .is_list = true},
	{"settings_buffer_size settings_min_duration settings_rotate settings_slow "
	 "settings_kill_after settings_fd_cache",
	 TREAT_WORD, .vocabulary = WORDS_AMOUNT},
	{"settings_timeout", TREAT_WORD, WORDS_DEADLINE, .is_list = true},
	{"kernel", TREAT_WORD, .vocabulary = WORDS_KERNEL},

	{"op", TREAT_NAME, .vocabulary = WORDS_OP},
	{"flowfs_version", TREAT_NAME, .vocabulary = WORDS_VERSION},
	{"fs_type", TREAT_NAME, .vocabulary = WORDS_FS_TYPE},
	{"fs_types fs_point_types", TREAT_NAME, WORDS_FS_TYPE, .is_list = true},
	{"comp", TREAT_NAME, .vocabulary = WORDS_COMP},
	{"syscall", TREAT_NAME, .vocabulary = WORDS_SYSCALL},
	{"wchan", TREAT_NAME, .vocabulary = WORDS_WCHAN},
	{"unit", TREAT_NAME, .vocabulary = WORDS_UNIT},
	{"stack_note", TREAT_NAME, .vocabulary = WORDS_NOTE},
	/* Readers must still learn from settings_path that only some files were recorded. */
	{"host comm job step label text xattr device settings_path", .treatment = TREAT_NAME},
	{"names targets suspects servers", TREAT_NAME, .is_list = true},
	{"path new_path directory target source mount fs_point object continues", .treatment = TREAT_PATH},
	{"mounts fs_points command", TREAT_PATH, .is_list = true},
	{"path_hex new_path_hex directory_hex target_hex xattr_hex text_hex comm_hex",
	 .treatment = TREAT_EXACT},
	{"name", .treatment = TREAT_SPAN_NAME},
	{"stack", TREAT_FRAME, .is_list = true},
	{"uid new_uid new_gid", .treatment = TREAT_OWNER},
	{"id", .treatment = TREAT_VALUE},

	{"int_bytes int_collective int_sequence int_failed", TREAT_NUMBER, .scope = IN_CALL},
	{"text_file text_dataset", TREAT_PATH, .scope = IN_CALL},
	{"text_access", TREAT_WORD, WORDS_CHOICE, .scope = IN_CALL},
	{"text_ranks", TREAT_WORD, WORDS_RANKS, .scope = IN_CALL},
	{"int_status", TREAT_NUMBER, .scope = IN_COMMAND},
	{"text_program", TREAT_PATH, .scope = IN_COMMAND},

	{"time_zone utc_offset_s method_reason settings_trace settings_label settings_functions "
	 "settings_mountpoint settings_options settings_inject settings_log settings_metrics",
	 .treatment = TREAT_DROP},
};
/* clang-format on */

const struct safe_key *safe_key_find(const char *key)
{
	for (size_t i = 0; i < COUNT_OF(safe_keys); i++)
		for (const char *at = safe_keys[i].keys; *at; at += strspn(at, " ")) {
			size_t length = strcspn(at, " ");

			if (text_equals(at, length, key))
				return &safe_keys[i];
			at += length;
		}
	return NULL;
}
