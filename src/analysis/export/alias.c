#include "analysis/export/alias.h"

#include <endian.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <nettle/version.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/text.h"

#define RANDOM_BYTES 32
#define LEAST_SAFE_LENGTH 16
#define KEY_FILE_MAX (16 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct random_key {
	char text[BASE16_ENCODE_LENGTH(RANDOM_BYTES) + 1];
};

static int draw(struct random_key *key, struct error *error)
{
	uint8_t bytes[RANDOM_BYTES];

	if (getentropy(bytes, sizeof(bytes)) < 0)
		return error_set(error, -errno, "cannot make a random key: %s", strerror(errno));
	*key = (struct random_key){""};
	base16_encode_update(key->text, sizeof(bytes), bytes);
	return 0;
}

static void set_key(struct alias_key *key, const char *text, size_t length)
{
	hmac_sha256_set_key(&key->hmac, length, (const uint8_t *)text);
	key->is_short = length < LEAST_SAFE_LENGTH;
}

int alias_key_random(struct alias_key *key, struct error *error)
{
	struct random_key random;

	int r = draw(&random, error);
	if (r == 0)
		set_key(key, random.text, strlen(random.text));
	return r;
}

static bool starts_with(const char *text, size_t length, const char *start, size_t start_length)
{
	return length >= start_length && memcmp(text, start, start_length) == 0;
}

/* Such a copy of a key would give other aliases, and nobody would know why. */
static bool is_utf16(const char *text, size_t length)
{
	return length >= 4 && ((starts_with(text, length, "\xff\xfe", 2) && !text[3]) ||
			       (starts_with(text, length, "\xfe\xff", 2) && !text[2]));
}

int alias_key_read(struct alias_key *key, const char *path, struct error *error)
{
	char buffer[KEY_FILE_MAX + 1];
	const char *text = buffer;
	FILE *file = fopen(path, "re");
	size_t length = file ? fread(buffer, 1, sizeof(buffer), file) : 0;
	int r = !file || ferror(file) ? -errno : 0;

	if (file)
		fclose(file);
	if (r < 0)
		return error_set(error, r, "cannot read the key %s: %s", path, strerror(-r));
	if (length > KEY_FILE_MAX || is_utf16(text, length))
		return error_set(error, -EINVAL, "%s is no key: it is %s", path,
				 length > KEY_FILE_MAX ? "longer than 16 KiB"
						       : "saved as UTF-16; save it as UTF-8");
	if (starts_with(text, length, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK))) {
		text += strlen(BYTE_ORDER_MARK);
		length -= strlen(BYTE_ORDER_MARK);
	}
	length = text_trim(&text, length);
	if (length == 0)
		return error_set(error, -EINVAL,
				 "the key %s is empty: remove the file to have a key made", path);
	set_key(key, text, length);
	return 0;
}

/* The file appears whole, and of exports that start together all use the first one's. */
static int place_key(const char *path, const struct random_key *key)
{
	char temporary[PATH_MAX + 16];

	snprintf(temporary, sizeof(temporary), "%s.XXXXXX", path);
	AUTO_CLOSE int fd = mkostemp(temporary, O_CLOEXEC);
	if (fd < 0)
		return -errno;

	bool failed = dprintf(fd, "%s\n", key->text) < 0 || fsync(fd) < 0 ||
		      (link(temporary, path) < 0 && errno != EEXIST);
	int r = failed ? -errno : 0;
	unlink(temporary);
	return r;
}

int alias_key_provide(const char *path, struct error *error)
{
	struct random_key random;

	if (access(path, F_OK) == 0 || errno != ENOENT)
		return 0;

	int r = draw(&random, error);
	if (r < 0)
		return r;
	r = place_key(path, &random);
	return r < 0 ? error_set(error, r, "cannot create the key %s: %s", path, strerror(-r)) : 0;
}

static void hash(struct alias_key *key, const void *bytes, size_t length,
		 uint8_t digest[SHA256_DIGEST_SIZE])
{
	hmac_sha256_update(&key->hmac, length, bytes);
#if NETTLE_VERSION_MAJOR < 4
	hmac_sha256_digest(&key->hmac, SHA256_DIGEST_SIZE, digest);
#else
	hmac_sha256_digest(&key->hmac, digest);
#endif
}

struct alias alias_of_name(struct alias_key *key, const char *name, size_t length)
{
	uint8_t digest[SHA256_DIGEST_SIZE];
	struct alias alias = {""};

	hash(key, name, length, digest);
	for (size_t i = 0; i < ALIAS_LETTERS; i++)
		alias.text[i] = (char)('a' + digest[i] % 26);
	return alias;
}

uint64_t alias_of_number(struct alias_key *key, int64_t number)
{
	/* No name has a zero byte. */
	const uint64_t message[] = {0, htole64((uint64_t)number)};
	uint8_t digest[SHA256_DIGEST_SIZE];
	uint64_t alias;

	hash(key, message, sizeof(message), digest);
	memcpy(&alias, digest, sizeof(alias));
	return le64toh(alias);
}
