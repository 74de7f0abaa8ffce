/*
 * What tells a mount from every other, past or present, in any namespace.
 *
 * The kernel gives a freed device number, and a freed mount ID, to the very next mount. So a mount
 * also has a random serial number, which it carries as its max_read option: the one number of our
 * choice that fusermount3 passes on and that the mount table shows. Every serial is far above the
 * size of any request, and so limits nothing.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define SERIAL_OPTION "max_read="

struct mount_identity {
	dev_t device;
	uint32_t serial;
};

struct identity_text {
	char text[40];
};

uint64_t identity_random(void);
uint32_t identity_new_serial(void);
bool identity_equals(struct mount_identity a, struct mount_identity b);

/* MAJOR:MINOR/SERIAL. */
struct identity_text identity_text(struct mount_identity identity);
