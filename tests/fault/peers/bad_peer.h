/* A server in a process of its own, and clients of it that are only a socket. */
#ifndef YD_TESTS_BAD_PEER_H
#define YD_TESTS_BAD_PEER_H

#include <errno.h>
#include <string.h>
#include <yonder.h>

#include "base/util.h"
#include "channel/protocol.h"
#include "support/support.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define WAIT_LIMIT_MS 30000

/* A sanitizer keeps memory of its own. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MEMORY_IS_MEASURED false
#else
#define MEMORY_IS_MEASURED true
#endif

struct target_options {
	int timeout_ms;
	unsigned files; /* its limit of descriptors */
	char directory[256];
};

struct target {
	struct peer *peer;
	const char *address, *directory;
};

#define TARGET(...) target_start((struct target_options){ __VA_ARGS__ })
struct target target_start(struct target_options options);
void target_stop(const struct target *target);

/* For this process, and the peers that it starts from now on. */
void limit_files(unsigned count);
size_t open_files(const struct peer *peer);
/* The most memory that it has had resident. */
size_t peak_memory(const struct peer *peer);
size_t resident_memory(const struct peer *peer);
/* Prints the growth. It is checked only if MEMORY_IS_MEASURED. */
void assert_growth_below(const struct peer *peer, size_t before, size_t cap);

struct yd_client *good_client(const struct target *target);
struct yd_remote *create_region(struct yd_client *client, const char *name, uint64_t length);
/* Opens a region, writes it and reads it back. */
void assert_served(struct yd_client *client);

/* A key file that is not the default one. */
const char *key_with(const char *text);

/* Listens on this host, at a port of the kernel's choosing. */
int listen_socket(char address[YD_ADDRESS_MAX]);
int connect_socket(const char *address);
/* Turns off Nagle's algorithm. */
void send_at_once(int fd);
void send_all(int fd, const void *bytes, size_t length);
bool has_hung_up(int fd, int timeout_ms);

#define MPA_FRAME_ROOM 256
/* An MPA request of revision 1, which needs no more set-up. Each returns the frame's length. */
size_t make_request(const void *data, size_t length, uint8_t frame[MPA_FRAME_ROOM]);
size_t make_hello(const struct yd_hello *hello, uint8_t frame[MPA_FRAME_ROOM]);
/* Takes the MPA reply, and returns whether it accepts. */
bool take_reply(int fd, uint8_t data[MPA_FRAME_ROOM]);
struct yd_hello_reply take_answer(int fd);

struct yd_hello_reply ask_for_challenge(const char *address);
/* A hello for the store, with more flags, that answers a new challenge. key_file may be NULL. */
struct yd_hello signed_hello(const char *address, uint8_t flags, const char *key_file);
/* A hello for the store that answers a new challenge with the default key. */
struct yd_hello authenticated_hello(const char *address);
/* The server's answer to a hello. The socket is the caller's to close. */
int send_hello(const char *address, const struct yd_hello *hello, int *fd);

#endif
