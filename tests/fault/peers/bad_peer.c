#include "bad_peer.h"

#include <dirent.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/address.h"
#include "soft/iwarp/wire.h"

void limit_files(unsigned count)
{
	struct rlimit files;

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &files), 0);
	files.rlim_cur = count;
	if (setrlimit(RLIMIT_NOFILE, &files))
		fail_msg("this test needs a hard limit of %u open files", count);
}

static void serve(struct peer *test, const void *argument)
{
	const struct target_options *options = argument;
	char address[YD_ADDRESS_MAX];
	struct yd_server *server;

	/* Huge pages would make resident memory a matter of luck. */
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	if (options->files)
		limit_files(options->files);
	assert_ok(yd_server_start(listen_address(),
				  YD_OPTIONS(yd_server_options, .directory = options->directory,
					     .timeout_ms = options->timeout_ms,
					     .max_commit = UINT64_MAX / 2),
				  &server));
	assert_ok(yd_server_address(server, address));
	peer_send_text(test, address);
	peer_await(test);
	assert_ok(yd_server_stop(server));
}

struct target target_start(struct target_options options)
{
	struct target target = { .directory = temp_dir() };

	snprintf(options.directory, sizeof(options.directory), "%s", target.directory);
	target.peer = peer_start(serve, &options, sizeof(options));
	target.address = temp_text("%s", peer_recv_text(target.peer));
	return target;
}

void target_stop(const struct target *target)
{
	peer_signal(target->peer);
	peer_join(target->peer);
}

size_t open_files(const struct peer *peer)
{
	DIR *directory = opendir(temp_text("/proc/%d/fd", peer_pid(peer)));
	const struct dirent *entry;
	size_t count = 0;

	assert_non_null(directory);
	while ((entry = readdir(directory)))
		count += entry->d_name[0] != '.';
	closedir(directory);
	return count;
}

static size_t memory_status(const struct peer *peer, const char *label)
{
	FILE *status = fopen(temp_text("/proc/%d/status", peer_pid(peer)), "re");
	size_t bytes = 0;
	char line[256];

	assert_non_null(status);
	while (fgets(line, sizeof(line), status))
		if (strncmp(line, label, strlen(label)) == 0)
			bytes = strtoul(line + strlen(label), NULL, 10) * KIB;
	fclose(status);
	assert_true(bytes > 0);
	return bytes;
}

size_t peak_memory(const struct peer *peer)
{
	return memory_status(peer, "VmHWM:");
}

size_t resident_memory(const struct peer *peer)
{
	return memory_status(peer, "VmRSS:");
}

void assert_growth_below(const struct peer *peer, size_t before, size_t cap)
{
	size_t after = peak_memory(peer), growth = after - YD_MIN(before, after);

	print_message("the server's peak memory grew by %zu KiB\n", growth / KIB);
	if (MEMORY_IS_MEASURED)
		assert_in_range(growth, 0, cap);
}

struct yd_client *good_client(const struct target *target)
{
	struct yd_client *client = NULL;

	assert_ok(yd_client_connect(target->address,
				    YD_OPTIONS(yd_conn_options, .timeout_ms = WAIT_LIMIT_MS),
				    &client));
	return client;
}

struct yd_remote *create_region(struct yd_client *client, const char *name, uint64_t length)
{
	struct yd_remote *remote = NULL;

	assert_ok(yd_client_open(client, name,
				 YD_OPTIONS(yd_open_options, .flags = YD_CREATE, .length = length),
				 &remote));
	return remote;
}

void assert_served(struct yd_client *client)
{
	static uint64_t written;
	struct yd_remote *remote = create_region(client, "good", KIB);
	uint64_t word = 0;

	written++;
	assert_ok(yd_write(remote, 0, &written, sizeof(written)));
	assert_ok(yd_read(remote, 0, sizeof(word), &word));
	assert_int_equal(word, written);
	assert_ok(yd_remote_close(remote));
}

const char *key_with(const char *text)
{
	const char *path = temp_text("%s/key", temp_dir());

	write_file(path, text, strlen(text));
	return path;
}

int listen_socket(char address[YD_ADDRESS_MAX])
{
	struct yd_address_list list;
	socklen_t length = sizeof(list.entries[0]);
	int fd;

	assert_ok(yd_address_resolve(listen_address(), 0, &list));
	fd = socket(list.entries[0].any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	assert_int_equal(bind(fd, &list.entries[0].any, yd_address_length(list.entries)), 0);
	assert_int_equal(listen(fd, 2), 0);
	assert_int_equal(getsockname(fd, &list.entries[0].any, &length), 0);
	yd_address_format(list.entries, address);
	return fd;
}

int connect_socket(const char *address)
{
	const struct timeval patience = { .tv_sec = WAIT_LIMIT_MS / 1000 };
	struct yd_address_list list;
	int fd;

	assert_ok(yd_address_resolve(address, 0, &list));
	fd = socket(list.entries[0].any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	assert_true(fd >= 0);
	assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)), 0);
	assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)), 0);
	assert_int_equal(connect(fd, &list.entries[0].any, yd_address_length(list.entries)), 0);
	return fd;
}

void send_at_once(int fd)
{
	assert_int_equal(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)), 0);
}

void send_all(int fd, const void *bytes, size_t length)
{
	assert_int_equal(send(fd, bytes, length, MSG_NOSIGNAL), length);
}

bool has_hung_up(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ fd, POLLRDHUP, 0 }, 1, timeout_ms) == 1;
}

size_t make_request(const void *data, size_t length, uint8_t frame[MPA_FRAME_ROOM])
{
	static const uint8_t start[MPA_START_SIZE] = MPA_REQUEST_KEY "\0\1";

	memcpy(frame, start, sizeof(start));
	yd_put_be16(frame + MPA_KEY_SIZE + 2, (uint16_t)length);
	memcpy(frame + MPA_START_SIZE, data, length);
	return MPA_START_SIZE + length;
}

size_t make_hello(const struct yd_hello *hello, uint8_t frame[MPA_FRAME_ROOM])
{
	uint8_t wire[YD_HELLO_SIZE];

	yd_hello_encode(hello, wire);
	return make_request(wire, sizeof(wire), frame);
}

bool take_reply(int fd, uint8_t data[MPA_FRAME_ROOM])
{
	uint8_t start[MPA_START_SIZE];
	size_t length;

	assert_int_equal(recv(fd, start, sizeof(start), MSG_WAITALL), sizeof(start));
	assert_memory_equal(start, MPA_REPLY_KEY, MPA_KEY_SIZE);
	length = yd_get_be16(start + MPA_KEY_SIZE + 2);
	assert_in_range(length, 0, MPA_FRAME_ROOM);
	if (length)
		assert_int_equal(recv(fd, data, length, MSG_WAITALL), length);
	return !(start[MPA_KEY_SIZE] & MPA_REJECT);
}

struct yd_hello_reply take_answer(int fd)
{
	uint8_t data[MPA_FRAME_ROOM] = { 0 };
	bool accepted = take_reply(fd, data);
	struct yd_hello_reply answer;

	assert_ok(yd_hello_reply_decode(data, sizeof(data), &answer));
	assert_int_equal(accepted, answer.result == YD_HELLO_STATUS_ACCEPT);
	return answer;
}

static struct yd_hello_reply call(const char *address, const struct yd_hello *hello, int *fd)
{
	uint8_t frame[MPA_FRAME_ROOM];

	*fd = connect_socket(address);
	send_all(*fd, frame, make_hello(hello, frame));
	return take_answer(*fd);
}

int send_hello(const char *address, const struct yd_hello *hello, int *fd)
{
	return call(address, hello, fd).result;
}

struct yd_hello_reply ask_for_challenge(const char *address)
{
	int fd;
	struct yd_hello_reply challenge =
		call(address, &(struct yd_hello){ .flags = YD_HELLO_SERVICE }, &fd);

	close(fd);
	assert_int_equal(challenge.result, YD_HELLO_STATUS_CHALLENGE);
	return challenge;
}

struct yd_hello signed_hello(const char *address, uint8_t flags, const char *key_file)
{
	struct yd_hello_reply challenge = ask_for_challenge(address);
	struct yd_hello hello = { .flags = flags | YD_HELLO_SERVICE | YD_HELLO_SIGNED,
				  .challenge_id = challenge.challenge_id };
	struct yd_key key = { 0 };

	assert_ok(yd_key_load(key_file, &key));
	assert_ok(yd_hello_sign(&key, challenge.salt, &hello));
	yd_key_wipe(&key);
	return hello;
}

struct yd_hello authenticated_hello(const char *address)
{
	return signed_hello(address, 0, NULL);
}
