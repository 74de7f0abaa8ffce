/* What one trip from a caller through FUSE and back costs here. No record's times include it. */
#pragma once

#include <stdint.h>

struct fs;

/*
 * Times requests that FS, being served on MOUNTPOINT, turns away unseen. Takes a few milliseconds,
 * or tens on a busy host. Returns 0 if that fails, or if the way to the mount does not answer in
 * time.
 */
int64_t round_trip_measure(struct fs *fs, const char *mountpoint);
