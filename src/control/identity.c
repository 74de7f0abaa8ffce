#include "control/identity.h"

#include <stdio.h>
#include <sys/random.h>
#include <sys/sysmacros.h>

#include "base/clock.h"

#define LEAST_SERIAL (UINT32_C(1) << 26)
#define SERIAL_LIMIT INT32_MAX /* Linux 4.18 reads the option as an int */

uint64_t identity_random(void)
{
	uint64_t number = (uint64_t)clock_now_ns();

	if (getrandom(&number, sizeof(number), GRND_NONBLOCK) < 0)
		number ^= (uint64_t)getpid() << 40;
	return number;
}

uint32_t identity_new_serial(void)
{
	return LEAST_SERIAL + (uint32_t)(identity_random() % (SERIAL_LIMIT - LEAST_SERIAL));
}

bool identity_equals(struct mount_identity a, struct mount_identity b)
{
	return a.device == b.device && a.serial == b.serial;
}

struct identity_text identity_text(struct mount_identity identity)
{
	struct identity_text out;

	snprintf(out.text, sizeof(out.text), "%u:%u/%u", major(identity.device),
		 minor(identity.device), identity.serial);
	return out;
}
