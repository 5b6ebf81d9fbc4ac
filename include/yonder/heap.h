/*
 * A store's region as local memory, in two ways. A mapping is a plain copy of a range, of which the
 * program commits the parts that it names. A heap has an allocator, finds its own changes, and
 * always opens at the same address, so that it can hold pointers.
 *
 * Both belong to their client's thread. Any thread may use their memory, except during a commit,
 * an abort or a close. That memory outlasts the remote: once the remote or its client is closed,
 * commits answer -ESTALE, and the mapping or heap is still to be closed.
 */
#ifndef YONDER_HEAP_H
#define YONDER_HEAP_H

#include <yonder/store.h>

#ifdef __cplusplus
extern "C" {
#endif

struct yd_mapping;
struct yd_heap;

/* ---- Mappings; a remote may have any number, and they take no lock ---- */

/**
 * yd_mapping_open() - read a range of @remote into new, page-aligned memory at *@address
 *
 * The copy does not follow later changes to the region.
 * Return: 0, an error of yd_read(), or
 * -EINVAL @length is 0
 * -ERANGE the range leaves @remote
 */
YD_API int yd_mapping_open(struct yd_remote *remote, uint64_t offset, size_t length,
			   struct yd_mapping **mapping, void **address);

/**
 * yd_mapping_commit() - store the @length bytes at @address, durably, and all or none of them
 *
 * Return: 0, an error of yd_commit(), or -ERANGE if the bytes are not all within @mapping
 */
YD_API int yd_mapping_commit(struct yd_mapping *mapping, const void *address, size_t length);

/** yd_mapping_close() - unmap, dropping what is not committed; accepts NULL */
YD_API int yd_mapping_close(struct yd_mapping *mapping);

/*
 * ---- Heaps ----
 *
 * A heap fills its region, of 16 KiB to 1 TiB, and grows in place if it is opened in a region that
 * has become longer. All that it holds is in this process's memory, and
 * a page that has changed since the last commit is there twice. System calls may write into it.
 * It may hold pointers into itself, but no others. It is absent from the child of a fork().
 * A commit or an abort replaces pages, so nothing may have them pinned by then: no struct
 * yd_region, no fixed buffer of io_uring, and no direct I/O in flight.
 *
 * A call that finds the allocator's records overwritten returns -EBADMSG. So does each later one,
 * commits included, until yd_heap_abort().
 */

enum yd_heap_flags {
	YD_HEAP_READ_ONLY = 1,	 /* a copy of the last commit, even while a writer has the heap */
	YD_HEAP_ANY_ADDRESS = 2, /* with YD_HEAP_READ_ONLY: pointers in the blocks are not valid */
};

struct yd_heap_options {
	size_t size;
	int wait_ms; /* for the region's lock; -1: no limit; 0: the default, 30 s */
	/*
	 * Of a new heap, a multiple of 2 MiB; one that exists keeps its own. The default is random,
	 * so a program that opens many heaps, made by other processes, should assign them.
	 */
	void *address;
	uint64_t flags;
};

/**
 * yd_heap_open() - load the last commit of a heap, or make a heap of a region that is all zeros
 *
 * Holds the region's exclusive lock until yd_heap_close(). A refusal changes nothing.
 *
 * With YD_HEAP_READ_ONLY it needs only YD_READ, creates nothing and keeps no lock. It reads until
 * it has one whole commit, for at most options->wait_ms, and does not follow later ones. Calls that
 * would change such a heap return -EROFS. YD_HEAP_ANY_ADDRESS lets the copy lie anywhere.
 * Return: 0, an error of yd_lock_acquire(), yd_read() or yd_commit(), or
 * -EBUSY           another client has the heap open, or changes it too fast, and the time is up
 * -EADDRINUSE      this process has something else at the heap's address, or lacks that address
 * -EBADMSG         the region is not a heap, or is damaged
 * -EPROTONOSUPPORT a newer version, or a machine with other pointers, wrote the heap
 * -EINVAL          the region is too small or too large, or options->address is not aligned
 */
YD_API int yd_heap_open(struct yd_remote *remote, const struct yd_heap_options *options,
			struct yd_heap **heap);

/**
 * yd_heap_alloc() - allocate a zeroed block, aligned to 16 bytes, which lasts once committed
 *
 * A @tag other than 0 names the block. Asking again for that tag gives the same block, as it is.
 * Return: 0, or
 * -ENOMEM the heap has no free range of that length, and cannot grow
 * -EEXIST the block with @tag is shorter than @length
 * -EINVAL @length is 0
 */
YD_API int yd_heap_alloc(struct yd_heap *heap, size_t length, uint64_t tag, void **block);

/**
 * yd_heap_alloc_aligned() - as yd_heap_alloc(), at a multiple of @alignment
 *
 * Return: 0, an error of yd_heap_alloc(), or
 * -EINVAL @alignment is not a power of two, or is above 2 MiB
 * -EEXIST the block with @tag is not aligned so
 */
YD_API int yd_heap_alloc_aligned(struct yd_heap *heap, size_t length, size_t alignment,
				 uint64_t tag, void **block);

/**
 * yd_heap_realloc() - change the length of @block, keeping its contents and its tag
 *
 * New bytes are zeros. A block that gets longer may move, and is then aligned to 16 bytes.
 * Return: 0, or with @block as it was,
 * -ENOMEM the heap has no free range of that length, and cannot grow
 * -EINVAL @length is 0, or @block is not an allocated block of @heap
 */
YD_API int yd_heap_realloc(struct yd_heap *heap, void *block, size_t length, void **resized);

/**
 * yd_heap_lookup() - find the block with @tag, and its length; @length may be NULL
 *
 * Return: 0, or -ENOENT
 */
YD_API int yd_heap_lookup(struct yd_heap *heap, uint64_t tag, void **block, size_t *length);

/**
 * yd_heap_free() - free @block, which may be NULL, and its tag
 *
 * Return: 0, or -EINVAL if it is not an allocated block of @heap
 */
YD_API int yd_heap_free(struct yd_heap *heap, void *block);

/**
 * yd_heap_commit() - make every store, allocation and free durable, all or none of them
 *
 * Memory keeps the changes after any error. If it is one that leaves the outcome open, later
 * commits fail too: close the heap, and open it again to see which state it has.
 * Return: 0, an error of yd_commit(), or
 * -ESTALE the lock is lost
 * -ENOSPC the heap has grown, and the region does not hold zeros there
 */
YD_API int yd_heap_commit(struct yd_heap *heap);

/** yd_heap_abort() - return to the last commit that succeeded; needs no server */
YD_API int yd_heap_abort(struct yd_heap *heap);

/**
 * yd_heap_verify() - check every block's header, the lists of free blocks and the table of tags
 *
 * It checks the heap as it is in memory. The checksums were checked by yd_heap_open().
 * Return: 0, or -EBADMSG with a message that names the first damage
 */
YD_API int yd_heap_verify(struct yd_heap *heap);

/**
 * yd_heap_close() - unmap and unlock, dropping what is not committed; accepts NULL
 *
 * It first zeroes free ranges of 1 MiB or more in the region, so that no open has to read them.
 */
YD_API int yd_heap_close(struct yd_heap *heap);

#ifdef __cplusplus
}
#endif

#endif
