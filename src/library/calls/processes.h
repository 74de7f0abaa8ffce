/* What a process does that can take it, or its children, out of sight. */
#pragma once

/* From here on, a system call of ours might end the process. */
void processes_note_sandbox(void);

/* FLAGS are those of clone(), unshare() or setns(). */
void processes_note_namespaces(unsigned long flags);
