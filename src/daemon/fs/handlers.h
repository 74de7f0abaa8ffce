/* libfuse's callbacks, by family. Each notes its arguments and passes a handler to req_serve(). */
#pragma once

#include "daemon/fs/fs_request.h"

/* entry.c */
void on_lookup(fuse_req_t fuse, fuse_ino_t parent, const char *name);
void on_mknod(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode, dev_t device);
void on_mkdir(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode);
void on_symlink(fuse_req_t fuse, const char *target, fuse_ino_t parent, const char *name);
void on_link(fuse_req_t fuse, fuse_ino_t node, fuse_ino_t new_parent, const char *new_name);

/* remove.c */
void on_unlink(fuse_req_t fuse, fuse_ino_t parent, const char *name);
void on_rmdir(fuse_req_t fuse, fuse_ino_t parent, const char *name);
void on_rename(fuse_req_t fuse, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
	       const char *new_name, unsigned flags);

/* attr.c */
void on_getattr(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file);
void on_setattr(fuse_req_t fuse, fuse_ino_t node, struct stat *values, int which,
		struct fuse_file_info *file);
void on_access(fuse_req_t fuse, fuse_ino_t node, int mask);
void on_readlink(fuse_req_t fuse, fuse_ino_t node);
void on_statfs(fuse_req_t fuse, fuse_ino_t node);

/* file.c */
void on_open(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file);
void on_create(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode,
	       struct fuse_file_info *file);
void on_opendir(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file);
void on_flush(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file);
void on_release(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file);
void on_releasedir(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file);

/* data.c */
void on_read(fuse_req_t fuse, fuse_ino_t node, size_t size, off_t offset,
	     struct fuse_file_info *file);
void on_write(fuse_req_t fuse, fuse_ino_t node, const char *data, size_t size, off_t offset,
	      struct fuse_file_info *file);
void on_fallocate(fuse_req_t fuse, fuse_ino_t node, int mode, off_t offset, off_t length,
		  struct fuse_file_info *file);
void on_lseek(fuse_req_t fuse, fuse_ino_t node, off_t offset, int whence,
	      struct fuse_file_info *file);
void on_copy_file_range(fuse_req_t fuse, fuse_ino_t node, off_t offset, struct fuse_file_info *file,
			fuse_ino_t new_node, off_t new_offset, struct fuse_file_info *new_file,
			size_t length, int flags);
void on_fsync(fuse_req_t fuse, fuse_ino_t node, int datasync, struct fuse_file_info *file);
void on_fsyncdir(fuse_req_t fuse, fuse_ino_t node, int datasync, struct fuse_file_info *file);

/* dir.c */
void on_readdir(fuse_req_t fuse, fuse_ino_t node, size_t size, off_t offset,
		struct fuse_file_info *file);

/* ioctl.c */
void on_ioctl(fuse_req_t fuse, fuse_ino_t node, unsigned command, void *argument,
	      struct fuse_file_info *file, unsigned flags, const void *input, size_t input_size,
	      size_t output_size);

/* xattr.c */
void on_getxattr(fuse_req_t fuse, fuse_ino_t node, const char *name, size_t size);
void on_setxattr(fuse_req_t fuse, fuse_ino_t node, const char *name, const char *value, size_t size,
		 int flags);
void on_listxattr(fuse_req_t fuse, fuse_ino_t node, size_t size);
void on_removexattr(fuse_req_t fuse, fuse_ino_t node, const char *name);

/* lock.c */
void on_getlk(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, struct flock *lock);
void on_setlk(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, struct flock *lock,
	      int wait);
void on_flock(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, int operation);
