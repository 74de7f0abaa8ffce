/*
 * Compresses each batch of a trace into a complete gzip member or zstd frame. These concatenate, so
 * a file that ends after any batch is valid, and a batch can be cut off and written again.
 */
#pragma once

#include <stddef.h>

struct packer;

/* *PACKER is null unless NAME ends in .gz or .zst. */
int packer_new(struct packer **packer, const char *name);
void packer_free(struct packer *packer);

/* Replaces *BYTES and *LENGTH with their compressed form, which lasts until the next call. */
int packer_pack(struct packer *packer, const char **bytes, size_t *length);
