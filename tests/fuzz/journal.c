/* Recovery from a journal whose checksums are made right, unless the input says otherwise. */
#include "store/disk/journal.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "fuzz.h"
#include "store/disk/state.h"
#include "store/name.h"

#define REGION 1024
#define BODY_MAX 8192

enum { WRONG_BODY = 1, WRONG_HEADER = 2, READ_ONLY = 4, CUT = 8, STATE = 16 };
enum { AT_BODY_LENGTH = 32, AT_BODY_SUM = 48, AT_HEADER_SUM = 64 };

static const uint8_t zeros[REGION];

/* The input is the header and the body, without the gap between them. */
static void put_journal(int state, uint64_t flags, struct input input)
{
	uint8_t file[YD_JOURNAL_BODY + BODY_MAX] = { 0 }, *body = file + YD_JOURNAL_BODY;
	size_t length;

	take_into(&input, file, YD_JOURNAL_HEADER_SIZE);
	length = YD_MIN(input.length, BODY_MAX);
	take_into(&input, body, length);
	if (!(flags & WRONG_BODY)) {
		yd_put_le64(file + AT_BODY_LENGTH, length);
		yd_put_le64(file + AT_BODY_SUM, XXH3_64bits(body, length));
	}
	if (!(flags & WRONG_HEADER))
		yd_put_le64(file + AT_HEADER_SUM, XXH3_64bits(file, AT_HEADER_SUM));
	put_file(state, YD_JOURNAL_FILE, file, flags & CUT ? length : YD_JOURNAL_BODY + length);
}

/* No region changes its length, and a journal that is refused changes nothing. */
static void check_region(int root, const char *name, bool untouched)
{
	uint8_t bytes[REGION + 1];
	int fd = openat(root, name, O_RDONLY | O_CLOEXEC);

	require(read(fd, bytes, sizeof(bytes)) == REGION);
	require(!untouched || !memcmp(bytes, zeros, REGION));
	close(fd);
}

void fuzz_journal(struct input input)
{
	const char *path = fresh_directory();
	uint64_t flags = take_number(&input, 1);
	struct yd_directory directory = { .root = open(path, O_DIRECTORY | O_CLOEXEC),
					  .read_only = flags & READ_ONLY };
	struct yd_journal journal;
	bool refused;

	require(!mkdirat(directory.root, YD_STATE_DIRECTORY, 0700));
	require(!mkdirat(directory.root, "d", 0700));
	directory.state = openat(directory.root, YD_STATE_DIRECTORY, O_DIRECTORY | O_CLOEXEC);
	put_file(directory.root, "a", zeros, REGION);
	put_file(directory.root, "d/b", zeros, REGION);
	if (flags & STATE) {
		put_file(directory.state, "state", input.bytes, input.length);
		yd_state_load(directory.state, path, &directory.epoch);
		require(directory.epoch <= INT64_MAX);
	}
	put_journal(directory.state, flags, input);
	refused = yd_journal_open(&directory, path, &journal);
	yd_journal_close(&journal);
	check_region(directory.root, "a", refused || directory.read_only);
	check_region(directory.root, "d/b", refused || directory.read_only);
	require_confined();
	close(directory.state);
	close(directory.root);
}
