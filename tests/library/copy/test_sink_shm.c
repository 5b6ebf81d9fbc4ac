/* A sink against a source that sends what no correct one would. The link makes no difference. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "copy/copy.h"
#include "copy/sink/partial.h"
#include "copy/sink/sink.h"
#include "copy/transport.h"
#include "support/support.h"

#define PATH(text) .path = (text), .path_length = sizeof(text) - 1
#define DATA(text) .data = (text), .data_length = sizeof(text) - 1
#define RECORD(...)         \
	{                   \
		__VA_ARGS__ \
	}
#define BEGIN(name, ...) \
	RECORD(.type = YD_COPY_RECORD_FILE, PATH(name), DATA("new"), .mode = 06755, __VA_ARGS__)
#define WHOLE(name) BEGIN(name, .size = 3, .flags = YD_COPY_RECORD_LAST)
#define ENTER(name) RECORD(.type = YD_COPY_RECORD_DIRECTORY, PATH(name), .mode = 0755)
#define SYMLINK(name, text) RECORD(.type = YD_COPY_RECORD_SYMLINK, PATH(name), DATA(text))
#define HARDLINK(name, origin) \
	RECORD(.type = YD_COPY_RECORD_HARDLINK, PATH(name), DATA(origin), .size = 3)
#define MORE(text, ...) RECORD(.type = YD_COPY_RECORD_DATA, DATA(text), __VA_ARGS__)
#define CANCEL RECORD(.type = YD_COPY_RECORD_CANCEL)
#define REUSE(...) RECORD(.type = YD_COPY_RECORD_REUSE, __VA_ARGS__)
#define ARCHIVE (YD_COPY_RECURSIVE | YD_COPY_ARCHIVE)
#define XATTRS(list)                                                 \
	RECORD(.type = YD_COPY_RECORD_XATTRS, PATH("f"), DATA(list), \
	       .hints = YD_COPY_HINT_PRIVILEGED)
#define WITH_XATTRS .flags = (ARCHIVE | YD_COPY_XATTRS)

/*
 * Each row starts with out/secret, in/t/old, and in/t/exit, a link to out. The sink runs in "in",
 * and was asked for "t" and "f". said is part of its failure, or else of its first note.
 */
static const struct row {
	const char *name;
	struct yd_copy_record records[5];
	int want;
	const char *said, *made, *absent, *target;
	unsigned flags;
	bool server;
} rows[] = {
	{ "honest", { ENTER("t"), WHOLE("t/a"), HARDLINK("t/b", "t/a") }, .made = "t/b" },
	{ "absolute", { WHOLE("/t") }, -EPROTO, "absolute" },
	{ "empty", { WHOLE("") }, -EPROTO, "empty" },
	{ "up", { WHOLE("../out/secret") }, -EPROTO, "'..'" },
	{ "down and up", { WHOLE("t/../../out/secret") }, -EPROTO, "'..'" },
	{ "NUL", { WHOLE("t/..\0") }, -EPROTO, "not a path" },
	{ "not asked for", { WHOLE("t/a"), WHOLE("g") }, -EPROTO, "not asked", .absent = "g" },
	{ "dot not asked for", { WHOLE("./g") }, -EPROTO, "not asked", .absent = "g" },
	{ "tree not asked for", { ENTER("f") }, -EPROTO, "tree", .flags = YD_COPY_RESUME },
	{ "write in a check", { WHOLE("f") }, -EPROTO, "change", .flags = YD_COPY_CHECK },
	{ "old link", { WHOLE("t/exit/secret") }, .said = "not followed" },
	{ "old link entered", { ENTER("t/exit"), WHOLE("t/exit/secret") }, .said = "not followed" },
	{ "old link replaced", { WHOLE("t/exit") }, .made = "t/exit" },
	{ "new link",
	  { ENTER("t"), SYMLINK("t/l", "../../out"), ENTER("t"), WHOLE("t/l/secret") },
	  .said = "not followed" },
	{ "hard link up", { HARDLINK("f", "../out/secret") }, -EPROTO, "'..'", .absent = "f" },
	{ "hard link by a link", { HARDLINK("f", "t/exit/secret") }, .said = "not followed" },
	{ "hard link to a lost file",
	  { BEGIN("t/old", .size = 9), CANCEL, HARDLINK("f", "t/old") },
	  .said = "not copied",
	  .absent = "f" },
	{ "empty link", { SYMLINK("f", "") }, -EPROTO, "not valid" },
	{ "data past the end", { BEGIN("t/old", .size = 2) }, -EPROTO, "past the end" },
	{ "later data past the end",
	  { BEGIN("t/old", .size = 4), MORE("er", .offset = 3, .flags = YD_COPY_RECORD_LAST) },
	  -EPROTO,
	  "past the end" },
	{ "short progress",
	  { { .type = YD_COPY_RECORD_PROGRESS, DATA("1") } },
	  -EPROTO,
	  "progress record" },
	{ "more sources than named",
	  { WHOLE("a"), WHOLE("b"), WHOLE("c") },
	  -EPROTO,
	  "more sources",
	  .absent = "c",
	  .server = true },
	{ "size out of range", { BEGIN("f", .size = UINT64_MAX) }, -EPROTO, "out of range" },
	{ "unfinished", { BEGIN("t/old", .size = 9) }, -EPROTO, "out of turn" },
	{ "data without a file", { { .type = YD_COPY_RECORD_DATA } }, -EPROTO, "out of turn" },
	{ "unknown type", { { .type = YD_COPY_RECORD_DONE } }, -EPROTO, "out of turn" },
	{ "nothing to resume",
	  { BEGIN("t/old", .size = 4, .offset = 1,
		  .flags = YD_COPY_RECORD_RESUME | YD_COPY_RECORD_LAST) },
	  .said = "changed" },
	{ "reuse of other bytes",
	  { BEGIN("t/old", .size = 3), REUSE(.size = 3), MORE("", .flags = YD_COPY_RECORD_LAST) },
	  .said = "changed after" },
	{ "reuse without an old file",
	  { BEGIN("f", .size = 3), REUSE(.size = 3), MORE("", .flags = YD_COPY_RECORD_LAST) },
	  .said = "changed after",
	  .absent = "f" },
	{ "reuse past the end", { BEGIN("t/old", .size = 3), REUSE(.size = 4) }, -EPROTO, "reuse" },
	{ "reuse of too much",
	  { BEGIN("t/old", .size = 2 * YD_COPY_REUSE_MAX), REUSE(.size = YD_COPY_REUSE_MAX + 1) },
	  -EPROTO,
	  "reuse" },
	{ "reuse without a file", { REUSE(.size = 3) }, -EPROTO, "out of turn" },
	{ "stale keep", { { .type = YD_COPY_RECORD_KEEP, PATH("t/old") } }, .said = "changed" },
	{ "file on a directory", { WHOLE("t") }, .said = "is a directory" },
	{ "two of one name", { WHOLE("f"), WHOLE("f") }, .said = "same name", .made = "f" },
	{ "partial's name", { WHOLE("t/.yonder-0123456789abcdef.part") }, .said = "reserved" },
	{ "no set-id unasked", { WHOLE("f") }, .made = "f", .flags = YD_COPY_RECURSIVE },
	{ "no set-id on a server", { WHOLE("f") }, .made = "f", .server = true },
	{ "attributes not asked for", { XATTRS("") }, -EPROTO, "none were asked" },
	{ "attribute's name unended", { XATTRS("user.a") }, -EPROTO, "not valid", WITH_XATTRS },
	{ "attribute's length cut", { XATTRS("user.a\0\1") }, -EPROTO, "not valid", WITH_XATTRS },
	{ "attribute's value cut",
	  { XATTRS("user.a\0\2\0\0\0x") },
	  -EPROTO,
	  "not valid",
	  WITH_XATTRS },
	{ "attribute twice",
	  { XATTRS("user.a\0\0\0\0\0user.a\0\0\0\0\0") },
	  -EPROTO,
	  "not valid",
	  WITH_XATTRS },
	/* Linux refuses this value, so an attempt to set it would give a note. */
	{ "no capability on a server",
	  { XATTRS("security.capability\0\1\0\0\0x"), WHOLE("f") },
	  .made = "f",
	  .server = true,
	  WITH_XATTRS },
	{ "server's state", { ENTER("t/.Yonder") }, .said = "reserved", .server = true },
	{ "replacement refused", { WHOLE("t/old") }, .said = "t/old is busy", .server = true },
	{ "replacement by a link refused",
	  { SYMLINK("./old", "f") },
	  .said = "t/old is busy",
	  .target = "./t//",
	  .server = true },
	{ "target up", { WHOLE("secret") }, -EPERM, "'..'", .target = "../out", .server = true },
	{ "target by a link",
	  { WHOLE("secret") },
	  -ENOTDIR,
	  "not followed",
	  .target = "t/exit",
	  .server = true },
};

static char said[YD_ERROR_MAX];

static void keep_note(struct yd_copy_observer *observer, enum yd_copy_note kind, const char *path,
		      const char *reason)
{
	if (!*said)
		strncpy(said, reason, sizeof(said) - 1);
}

static int refuse_replacement(void *context, const char *name)
{
	return yd_fail(-EBUSY, "%s is busy", name);
}

static void end_replacement(void *context, const char *name)
{
	fail_msg("%s was replaced", name);
}

static void lay_out(void)
{
	char partial[YD_TEMPORARY_MAX];

	assert_ok(chdir(temp_dir()));
	assert_ok(mkdir("out", 0700) || mkdir("in", 0700) || mkdir("in/t", 0700));
	write_file("out/secret", "old", 3);
	write_file("in/t/old", "old", 3);
	assert_ok(chdir("in"));
	assert_ok(symlink("../../out", "t/exit"));
	/* Links that lie in wait under the names of partial files. */
	yd_partial_name("f", partial);
	assert_ok(symlink("../out/secret", partial));
	yd_partial_name("a", partial);
	assert_ok(link("../out/secret", temp_text("t/%s", partial)));
}

static bool holds(const char *path, const char *want)
{
	char *text = read_file(path, NULL);
	bool same = !strcmp(text, want);

	free(text);
	return same;
}

static void check_disk(const struct row *row)
{
	struct stat status;

	if (!holds("../out/secret", "old") || !holds("t/old", "old"))
		fail_msg("%s: an old file was damaged", row->name);
	if (row->absent && !lstat(row->absent, &status))
		fail_msg("%s: %s was made", row->name, row->absent);
	if (!row->made)
		return;
	assert_ok(lstat(row->made, &status));
	if (!S_ISREG(status.st_mode) || !holds(row->made, "new"))
		fail_msg("%s: %s is wrong", row->name, row->made);
	if ((row->server || row->flags) && status.st_mode & (S_ISUID | S_ISGID))
		fail_msg("%s: a set-id bit was given", row->name);
}

static void sink_row(struct yd_listener *listener, const struct row *row)
{
	static const char *const sources[] = { "far/t/", "f" };
	struct yd_copy_options options = { .pull = !row->server,
					   .flags = row->flags ? row->flags : ARCHIVE,
					   .sources = sources,
					   .source_count = ARRAY_LEN(sources),
					   .target = row->target ? row->target : "." };
	struct yd_copy_observer observer = { .note = keep_note };
	const struct yd_copy_env site = { .root = AT_FDCWD,
					  .confined = row->server,
					  .begin_replace = row->server ? refuse_replacement : NULL,
					  .end_replace = row->server ? end_replacement : NULL };
	struct yd_copy_transport *transport;
	int rc;

	lay_out();
	*said = '\0';
	assert_ok(yd_copy_transport_create(&transport));
	yd_copy_transport_expect_batches(transport);
	assert_ok(yd_copy_transport_accept(transport, listener, 60000));
	rc = yd_sink_run(transport, &options, &site, &observer);
	if (rc)
		keep_note(&observer, YD_COPY_PROBLEM, "", yd_error_text());
	if (rc != row->want || (row->said ? !strstr(said, row->said) : *said))
		fail_msg("%s: %d, '%s'", row->name, rc, said);
	yd_copy_transport_close(transport);
	check_disk(row);
}

static void sink(struct peer *test, const void *argument)
{
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		char address[YD_ADDRESS_MAX];
		struct yd_listener *listener;

		assert_ok(yd_copy_listen(listen_address(), NULL, &listener));
		assert_ok(yd_listener_address(listener, address));
		peer_send_text(test, address);
		sink_row(listener, &rows[i]);
		yd_listener_close(listener);
	}
}

/* The sink may have refused its target already, so any call here may fail. */
static void send_row(struct yd_copy_transport *transport, const struct row *row)
{
	static uint8_t answer[YD_COPY_ANSWER_MAX];
	struct yd_copy_batch *batch;
	size_t length;

	if (yd_copy_transport_take(transport, &batch))
		return;
	for (const struct yd_copy_record *record = row->records; record->type; record++) {
		struct yd_copy_record owned = *record;

		owned.uid = geteuid();
		owned.gid = getegid();
		assert_true(yd_copy_batch_add(batch, &owned));
	}
	assert_true(
		yd_copy_batch_add(batch, &(struct yd_copy_record){ .type = YD_COPY_RECORD_END }));
	for (int rc = yd_copy_transport_send(transport, batch); !rc;)
		rc = yd_copy_transport_receive_answer(transport, 60000, answer, &length);
}

static void test_bad_source(void **state)
{
	struct peer *peer = peer_start(sink, NULL, 0);

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct yd_copy_transport *transport;

		assert_ok(yd_copy_connect(peer_recv_text(peer), NULL, &transport));
		send_row(transport, &rows[i]);
		yd_copy_transport_close(transport);
	}
	peer_join(peer);
}

/* Whatever is done to its bytes, a record that is accepted lies within them. */
static void test_damaged_records(void **state)
{
	const struct yd_copy_record sample = WHOLE("some/name");
	size_t whole = yd_copy_record_length(&sample), accepted = 0, refused = 0;
	uint64_t seed = test_seed();

	for (int round = 0; round < 20000; round++) {
		uint8_t bytes[128];
		size_t length = whole - random_below(&seed, 2) * random_below(&seed, whole), at = 0;
		struct yd_copy_record record;

		yd_copy_record_put(bytes, &sample);
		bytes[random_below(&seed, whole)] = (uint8_t)random_next(&seed);
		if (yd_copy_record_next(bytes, length, &at, &record) != 1) {
			refused++;
			continue;
		}
		accepted++;
		assert_true(at <= length);
		assert_ptr_equal((const uint8_t *)record.data + record.data_length, bytes + at);
	}
	assert_true(accepted && refused);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_bad_source),
		cmocka_unit_test(test_damaged_records),
	};

	return run_all(tests);
}
