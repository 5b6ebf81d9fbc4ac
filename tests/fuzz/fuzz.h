/* The fuzzer's targets, and what they share. A target aborts if its input shows a fault. */
#ifndef YD_TESTS_FUZZ_H
#define YD_TESTS_FUZZ_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/util.h"

/* What is left of an input. Past its end, every number is 0 and every piece is empty. */
struct input {
	const uint8_t *bytes;
	size_t length;
};

struct target {
	const char *name;
	void (*run)(struct input input);
};

/* The last has no name. */
extern const struct target targets[];
/* The latest error message of the library that the targets call. */
const char *last_error(void);

void fuzz_answer(struct input input);
void fuzz_capture(struct input input);
void fuzz_channel(struct input input);
void fuzz_copy(struct input input);
void fuzz_descriptor(struct input input);
void fuzz_fault(struct input input);
void fuzz_heap(struct input input);
void fuzz_iwarp(struct input input);
void fuzz_iwarp_tls(struct input input);
void fuzz_journal(struct input input);
void fuzz_keys(struct input input);
void fuzz_nc(struct input input);
void fuzz_reply(struct input input);
void fuzz_request(struct input input);
void fuzz_ring(struct input input);
void fuzz_shm(struct input input);
void fuzz_stored(struct input input);
void fuzz_tls(struct input input);
void fuzz_tunnel(struct input input);
void fuzz_url(struct input input);
void fuzz_wire(struct input input);

#define require(condition) ((condition) ? (void)0 : broken(#condition, __FILE__, __LINE__))
_Noreturn void broken(const char *condition, const char *file, int line);

struct input take(struct input *input, size_t most);
void take_into(struct input *input, void *to, size_t length);
/* Little-endian. */
uint64_t take_number(struct input *input, size_t size);
/* Two bytes of length, and then the piece. */
struct input take_piece(struct input *input);

/* Copies of the exact size, so that a sanitizer sees any overrun. The caller frees them. */
uint8_t *copy_bytes(struct input input);
char *copy_text(struct input input);

/* It has no control character. */
void require_printable(const char *text);

/* The path of a directory that is empty now, and whose parent holds nothing else. */
const char *fresh_directory(void);
void put_file(int directory, const char *name, const void *bytes, size_t length);
/* Requires that nothing has appeared beside that directory. */
void require_confined(void);

/* wrappers.c: while this is not 0, it is what the thread's clocks read. */
extern _Thread_local uint64_t frozen_time;

#endif
