/* The numbers by which Lustre and BeeGFS are known and tuned. Their headers are rarely installed.
 */
#pragma once

#include <fcntl.h>
#include <stdint.h>
#include <sys/ioctl.h>

#define LUSTRE_TYPE 0x0BD00BD0
#define BEEGFS_TYPE 0x19830326

/* Opens a file without giving it a layout: O_LOV_DELAY_CREATE. */
#define LUSTRE_DELAY_LAYOUT (O_NOCTTY | O_ASYNC)

/* The sizes are those that the numbers declare, which need not be what the store uses. */
#define LUSTRE_GET_FLAGS _IOR('f', 151, long)
#define LUSTRE_SET_FLAGS _IOW('f', 152, long)
#define LUSTRE_CLEAR_FLAGS _IOW('f', 153, long)
#define LUSTRE_SET_STRIPE _IOW('f', 154, long)
#define LUSTRE_GET_STRIPE _IOW('f', 155, long)
#define LUSTRE_SET_DEFAULT_DIRECTORY_STRIPE _IOWR('f', 246, char[48])
#define LUSTRE_SET_STRIPE_NEW _IOWR('f', 154, char[32])
#define LUSTRE_GET_STRIPE_NEW _IOR('f', 155, char[32])
#define LUSTRE_GET_DATA_NAME _IOR('f', 127, char[128])
#define LUSTRE_GET_CLIENT_NAME _IOR('f', 127, char[40])
#define LUSTRE_GET_METADATA_NAME _IOR('f', 131, char[128])
#define LUSTRE_COUNT_TARGETS _IOR('f', 168, long)
#define LUSTRE_GET_FID _IOR('f', 173, long)
#define LUSTRE_GET_CONNECT_FLAGS _IOWR('f', 174, void *)
#define LUSTRE_GET_MDT _IOR('f', 175, int)
#define LUSTRE_GET_HSM_STATE _IOR('f', 211, char[32])
#define LUSTRE_GET_DATA_VERSION _IOR('f', 218, char[16])
#define LUSTRE_GET_HSM_ACTION _IOR('f', 220, char[24])
#define LUSTRE_GET_DIRECTORY_STRIPE _IOWR('f', 241, char[48])
#define LUSTRE_GET_MDT_OF_FID _IOWR('f', 248, char[16])
#define LUSTRE_GET_PARENT _IOWR('f', 249, char[24])
#define LUSTRE_GET_STRIPE_BY_NAME _IOWR('i', 21, void *)
#define LUSTRE_GET_INFO_BY_NAME_OLD _IOWR('i', 22, void *)
#define LUSTRE_GET_INFO_BY_NAME _IOWR('i', 22, char[320])
#define LUSTRE_GET_INFO_OLD _IOWR('i', 23, void *)
#define LUSTRE_GET_INFO _IOWR('i', 23, char[320])
#define LUSTRE_ADVISE _IOR('f', 250, char[32])

#define LUSTRE_LAYOUT_MAX 65536
#define LUSTRE_INFO_MAX (LUSTRE_LAYOUT_MAX + 1024) /* a layout, after attributes or a name */
#define LUSTRE_SMALL_MAX 512                       /* an ID, a name or a state */
#define LUSTRE_ADVICE_MAX 32768 /* a header and 1023 pieces of advice, of 32 bytes each */

struct beegfs_new_file {
	const char *name;
	uint32_t mode;
	uint32_t targets;
	uint32_t chunk_size;
};

#define BEEGFS_TEST _IOR('f', 22, char[6])
#define BEEGFS_GET_STRIPE _IOR('f', 25, char[12])
#define BEEGFS_MAKE_FILE _IOW('f', 27, struct beegfs_new_file)

#define BEEGFS_SIGNATURE_SIZE 8
#define BEEGFS_STRIPE_SIZE 10 /* without its padding */
#define BEEGFS_NAME_MAX 256   /* with its terminator */
