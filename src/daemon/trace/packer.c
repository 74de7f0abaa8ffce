#include "daemon/trace/packer.h"

#define ZLIB_CONST
#include <stdbool.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "base/util.h"

#define FAST_LEVEL 1
#define GZIP_WINDOW (MAX_WBITS + 16) /* the 16 asks for gzip's header and trailer */
#define GZIP_MEMORY_LEVEL 8

struct packer {
	ZSTD_CCtx *zstd; /* null for gzip */
	z_stream gzip;
	char *packed;
	size_t capacity;
};

static bool start_gzip(struct packer *packer)
{
	return deflateInit2(&packer->gzip, FAST_LEVEL, Z_DEFLATED, GZIP_WINDOW, GZIP_MEMORY_LEVEL,
			    Z_DEFAULT_STRATEGY) == Z_OK;
}

static bool start_zstd(struct packer *packer)
{
	packer->zstd = ZSTD_createCCtx();
	if (!packer->zstd)
		return false;
	ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_compressionLevel, FAST_LEVEL);
	ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_checksumFlag, 1);
	return true;
}

int packer_new(struct packer **packer, const char *name)
{
	const char *suffix = strrchr(name, '.');
	bool gzip = suffix && strcmp(suffix, ".gz") == 0;

	*packer = NULL;
	if (!gzip && !(suffix && strcmp(suffix, ".zst") == 0))
		return 0;

	struct packer *new = calloc(1, sizeof(*new));
	if (!new || !(gzip ? start_gzip(new) : start_zstd(new))) {
		free(new);
		return -ENOMEM;
	}
	*packer = new;
	return 0;
}

void packer_free(struct packer *packer)
{
	if (!packer)
		return;
	if (packer->zstd)
		ZSTD_freeCCtx(packer->zstd);
	else
		deflateEnd(&packer->gzip);
	free(packer->packed);
	free(packer);
}

static int reserve(struct packer *packer, size_t capacity)
{
	if (capacity <= packer->capacity)
		return 0;

	char *larger = realloc(packer->packed, capacity);
	if (!larger)
		return -ENOMEM;
	packer->packed = larger;
	packer->capacity = capacity;
	return 0;
}

static long pack_gzip(struct packer *packer, const char *bytes, size_t length)
{
	z_stream *stream = &packer->gzip;

	/* The bound has room for the header only once the stream is reset. */
	deflateReset(stream);
	if (reserve(packer, deflateBound(stream, length)) < 0)
		return -ENOMEM;
	stream->next_in = (const Bytef *)bytes;
	stream->avail_in = (uInt)length;
	stream->next_out = (Bytef *)packer->packed;
	stream->avail_out = (uInt)packer->capacity;
	return deflate(stream, Z_FINISH) == Z_STREAM_END ? (long)stream->total_out : -EIO;
}

static long pack_zstd(struct packer *packer, const char *bytes, size_t length)
{
	if (reserve(packer, ZSTD_compressBound(length)) < 0)
		return -ENOMEM;

	size_t packed =
		ZSTD_compress2(packer->zstd, packer->packed, packer->capacity, bytes, length);
	return ZSTD_isError(packed) ? -ENOMEM : (long)packed;
}

int packer_pack(struct packer *packer, const char **bytes, size_t *length)
{
	long packed = packer->zstd ? pack_zstd(packer, *bytes, *length)
				   : pack_gzip(packer, *bytes, *length);
	if (packed < 0)
		return (int)packed;
	*bytes = packer->packed;
	*length = (size_t)packed;
	return 0;
}
