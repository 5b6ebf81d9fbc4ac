/*
 * faults SCENARIO IO_RANKS: what compute ranks are told when something goes wrong. Each that was
 * told the right thing prints "passed". The scenario "errors" needs small/, a file system of 256
 * KiB, and text.nc, which is not a netCDF file.
 */
#include <errno.h>
#include <glob.h>
#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/time.h>
#include <unistd.h>

#include "job.h"

#define RING_SIZE 65536
#define LENGTH 65536   /* of a rank's row, which is four rings long */
#define REST_US 150000 /* longer than an I/O rank holds a part of a batch back */
#define REST_TRIES 400

/* The variables of each file */
enum { FIXED, SERIES };

static struct yd_forward *forward;
static MPI_Comm compute;
static int rank, ranks, row[LENGTH];
static pid_t victim; /* the last rank, which is always an I/O rank */
static volatile sig_atomic_t resumed;

static struct yd_forward_file *define(const char *path)
{
	struct yd_forward_file *file;
	int dims[3], var;

	ok(yd_forward_create(forward, path, NC_64BIT_DATA, &file));
	ok(yd_forward_def_dim(file, "time", NC_UNLIMITED, &dims[0]));
	ok(yd_forward_def_dim(file, "rank", ranks, &dims[1]));
	ok(yd_forward_def_dim(file, "x", LENGTH, &dims[2]));
	ok(yd_forward_def_var(file, "fixed", NC_INT, 2, dims + 1, &var));
	ok(yd_forward_def_var(file, "series", NC_INT, 3, dims, &var));
	return file;
}

static struct yd_forward_file *begin(const char *path)
{
	struct yd_forward_file *file = define(path);

	ok(yd_forward_enddef(file));
	return file;
}

static int put_row(struct yd_forward_file *file, MPI_Offset length)
{
	return yd_forward_put(file, FIXED, AT(rank, 0), AT(1, length), row);
}

/* This rank's row is in the file, and there are no records. */
static void check_row(const char *path)
{
	static int found[LENGTH];
	MPI_Offset records;
	int file;

	ok(ncmpi_open(MPI_COMM_SELF, path, NC_NOWRITE, MPI_INFO_NULL, &file));
	ok(ncmpi_get_vara_int_all(file, FIXED, AT(rank, 0), AT(1, LENGTH), found));
	ok(ncmpi_inq_dimlen(file, 0, &records));
	ok(ncmpi_close(file));
	expect(memcmp(found, row, sizeof(row)), 0);
	expect(records, 0);
}

static void expect_cause(const char *text)
{
	expect(strstr(yd_forward_last_error(), text) != NULL, 1);
}

/* ---- Refusals ---- */

static void refuse_options(void)
{
	const int last = rank_in(MPI_COMM_WORLD) == size_of(MPI_COMM_WORLD) - 1;
	const struct {
		const char *name;
		int io_ranks;
		size_t ring_size;
	} rows[] = {
		{ "no I/O rank", 0, 0 },
		{ "a negative number", -1, 0 },
		{ "more than half", size_of(MPI_COMM_WORLD) / 2 + 1, 0 },
		{ "ranks differ", 1 + last, 0 },
		{ "tiny ring", 1, 4095 },
		{ "huge ring", 1, SIZE_MAX },
		{ "one rank's ring is bad", 1, last ? 1 : 4096 },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct yd_forward_options options = { .size = sizeof(options),
						      .ring_size = rows[i].ring_size };
		int rc = yd_forward_init(MPI_COMM_WORLD, rows[i].io_ranks, &options, &compute,
					 &forward);

		expect_at(__FILE__, __LINE__, rows[i].name, rc, -EINVAL);
	}
}

static void refuse_sections(void)
{
	static const int junk[LENGTH + 1];
	const struct {
		const char *name;
		int var, wanted;
		MPI_Offset start[3], count[3];
	} rows[] = {
		{ "one too many", FIXED, -ERANGE, { rank, 0 }, { 1, LENGTH + 1 } },
		{ "starts at the end", FIXED, -ERANGE, { ranks, 0 }, { 1, 1 } },
		{ "negative start", FIXED, -ERANGE, { rank, -1 }, { 1, 2 } },
		{ "negative count", FIXED, -ERANGE, { rank, 1 }, { 1, -1 } },
		{ "sum wraps", FIXED, -ERANGE, { rank, 2 }, { 1, INT64_MAX } },
		{ "negative record", SERIES, -ERANGE, { -1, 0, 0 }, { 1, 1, 1 } },
		{ "record wraps", SERIES, -ERANGE, { INT64_MAX, 0, 0 }, { 1, 1, 1 } },
		{ "record's offset wraps", SERIES, -ERANGE, { 1LL << 50, 0, 0 }, { 1, 1, 1 } },
		{ "size wraps", SERIES, -ERANGE, { 0, 0, 0 }, { 1LL << 50, 1, LENGTH } },
		{ "outside a record", SERIES, -ERANGE, { 0, 0, LENGTH }, { 1, 1, 1 } },
		{ "no such variable", SERIES + 1, -EINVAL, { 0 }, { 1, 1, 1 } },
		{ "NC_GLOBAL", NC_GLOBAL, -EINVAL, { 0 }, { 1, 1, 1 } },
		{ "empty", FIXED, 0, { rank, 0 }, { 1, 0 } },
	};
	struct yd_forward_file *file = begin("sections.nc");

	ok(put_row(file, LENGTH));
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		expect_at(__FILE__, __LINE__, rows[i].name,
			  yd_forward_put(file, rows[i].var, rows[i].start, rows[i].count, junk),
			  rows[i].wanted);
	ok(yd_forward_sync(file));
	check_row("sections.nc");
	ok(yd_forward_close(file));
}

static void refuse_definitions(void)
{
	struct yd_forward_file *file = define("modes.nc");
	int id;

	expect(put_row(file, 1), -EINVAL);
	expect(yd_forward_def_dim(file, "negative", -1, &id), -EINVAL);
	expect(yd_forward_def_dim(file, "", 1, &id), -EINVAL);
	expect(yd_forward_def_dim(file, "second_time", NC_UNLIMITED, &id), -EINVAL);
	expect(yd_forward_def_var(file, "time_last", NC_INT, 2, (int[]){ 1, 0 }, &id), -EINVAL);
	expect(yd_forward_def_var(file, "no_list", NC_INT, 1, NULL, &id), -EINVAL);
	expect(yd_forward_put_att(file, FIXED, "negative", NC_INT, -1, row), -EINVAL);
	expect(yd_forward_put_att(file, FIXED, "wraps", NC_INT, INT64_MAX, row), -E2BIG);
	expect(yd_forward_def_var(file, "no_dim", NC_INT, 1, (int[]){ 3 }, &id), -EINVAL);
	expect(yd_forward_def_var(file, "no_type", 99, 0, NULL, &id), -EINVAL);
	expect(yd_forward_put_att(file, SERIES + 1, "no_var", NC_INT, 1, row), -EINVAL);
	ok(yd_forward_enddef(file));
	expect(yd_forward_put(file, FIXED, NULL, NULL, row), -EINVAL);
	expect(yd_forward_put(file, FIXED, AT(0, 0), AT(1, 1), NULL), -EINVAL);
	expect(yd_forward_def_dim(file, "late", 1, &id), -EINVAL);
	ok(yd_forward_close(file));

	file = define("taken.nc");
	ok(yd_forward_def_dim(file, "time", 1, &id));
	expect(yd_forward_enddef(file), -EINVAL);
	expect_cause("time");
	expect(yd_forward_close(file), -EINVAL);

	file = define("differs.nc");
	ok(yd_forward_def_dim(file, "y", rank == ranks - 1 ? 2 : 1, &id));
	expect(yd_forward_enddef(file), -EINVAL);
	expect(yd_forward_close(file), -EINVAL);
}

/* Reals that PnetCDF casts to an undefined integer are range errors. A map may run backwards. */
static void refuse_values(void)
{
	const double reals[] = { 1.5, NAN, 0x1p63, -2.5 };
	struct yd_forward_file *file = define("values.nc");
	long long found[4];
	int ncid, dim, var;

	ok(yd_forward_def_dim(file, "four", 4, &dim));
	ok(yd_forward_def_var(file, "wide", NC_INT64, 1, &dim, &var));
	expect(yd_forward_put_att(file, var, "_FillValue", NC_DOUBLE, 1, reals), -EINVAL);
	expect_cause("one NC_INT64");
	expect(yd_forward_put_att_typed(file, var, "text", NC_CHAR, 1, NC_INT, row), -EINVAL);
	ok(yd_forward_enddef(file));
	expect(yd_forward_put_typed(file, var, AT(0), AT(4), AT(-1), NC_DOUBLE, reals + 3),
	       -EOVERFLOW);
	expect_cause("\"wide\"");
	expect(yd_forward_put_typed(file, var, AT(0), AT(4), NULL, NC_CHAR, "text"), -EINVAL);
	expect(yd_forward_put_typed(file, var, AT(0), AT(4), NULL, 99, reals), -EINVAL);
	expect(yd_forward_put_typed(file, var, AT(0), AT(4), AT(1LL << 59), NC_DOUBLE, reals),
	       -ERANGE);
	ok(yd_forward_close(file));
	ok(ncmpi_open(MPI_COMM_SELF, "values.nc", NC_NOWRITE, MPI_INFO_NULL, &ncid));
	ok(ncmpi_get_var_longlong_all(ncid, var, found));
	ok(ncmpi_close(ncid));
	expect(memcmp(found, (long long[]){ -2, NC_FILL_INT64, NC_FILL_INT64, 1 }, sizeof(found)),
	       0);
}

/* What is refused after the first enddef costs none of the data. */
static void refuse_late_changes(void)
{
	struct yd_forward_file *file = begin("late.nc");
	int id;

	expect(yd_forward_put_att(file, FIXED, "_FillValue", NC_INT, 1, row), -EINVAL);
	expect(yd_forward_put_att(file, FIXED, "a/b", NC_INT, 1, &ranks), -EINVAL);
	expect_cause("a/b");
	expect(yd_forward_put_att(file, FIXED, "rank", NC_INT, 1, &rank), -EINVAL);
	expect(yd_forward_set_fill(file, NC_FILL), -EINVAL);
	expect(yd_forward_fill_var_rec(file, FIXED, 0), -EINVAL);
	expect(yd_forward_fill_var_rec(file, SERIES, 0), -EINVAL);
	expect(yd_forward_inq_varid(file, "absent", &id), -ENOENT);
	expect(yd_forward_inq_dimid(file, "fixed", &id), -ENOENT);
	ok(put_row(file, LENGTH));
	ok(yd_forward_sync(file));
	ok(yd_forward_redef(file));
	expect(yd_forward_redef(file), -EINVAL);
	expect(yd_forward_set_fill(file, 1), -EINVAL);
	ok(yd_forward_def_var(file, "series", NC_INT, 0, NULL, &id));
	expect(yd_forward_close(file), -EINVAL);
	check_row("late.nc");

	ok(yd_forward_open(forward, "late.nc", &file));
	ok(yd_forward_redef(file));
	ok(yd_forward_def_var_fill(file, SERIES, 0, NULL));
	ok(yd_forward_enddef(file));
	expect(yd_forward_fill_var_rec(file, SERIES, -1), -ERANGE);
	expect(yd_forward_fill_var_rec(file, SERIES, 1LL << 50), -ERANGE);
	ok(yd_forward_fill_var_rec(file, SERIES, rank));
	expect(yd_forward_close(file), -EINVAL);
	expect_cause("record to fill");
	check_row("late.nc");
}

static void refuse_paths(void)
{
	struct yd_forward_file *file;

	expect(yd_forward_create(forward, "nowhere/a.nc", NC_CLOBBER, &file), -ENOENT);
	expect_cause("nowhere/a.nc: No such file or directory");
	expect(yd_forward_create(forward, "sections.nc", NC_NOCLOBBER, &file), -EEXIST);
	check_row("sections.nc");
	expect(yd_forward_open(forward, "absent.nc", &file), -ENOENT);
	expect(access("absent.nc", F_OK), -1);
	expect(yd_forward_open(forward, "small", &file), -EISDIR);
	expect(yd_forward_open(forward, "text.nc", &file), -EINVAL);
	expect_cause("text.nc");
}

/* Two handles would each write their own header and record count. */
static void refuse_second_handle(void)
{
	struct yd_forward_file *file = begin("twice.nc"), *second;

	expect(yd_forward_open(forward, "twice.nc", &second), -EBUSY);
	ok(put_row(file, LENGTH));
	ok(yd_forward_close(file));
	ok(yd_forward_open(forward, "twice.nc", &file));
	expect(yd_forward_open(forward, "./twice.nc", &second), -EBUSY);
	expect_cause("open already");
	ok(yd_forward_close(file));
	check_row("twice.nc");
}

/* The lengths end after the dimensions, within the record count, and at the start. */
static void refuse_truncated_header(void)
{
	static const off_t lengths[] = { 84, 10, 0 };
	struct yd_forward_file *file;

	ok(yd_forward_close(begin("cut.nc")));
	for (size_t i = 0; i < ARRAY_LEN(lengths); i++) {
		if (rank == 0)
			ok(truncate("cut.nc", lengths[i]));
		expect(yd_forward_open(forward, "cut.nc", &file), -EINVAL);
		expect_cause("ends within its header");
	}
}

/* ---- Rest ---- */

/* How often the victim's threads have gone to sleep, or -1 if one is awake. */
static long victim_sleeps(void)
{
	static const char label[] = "voluntary_ctxt_switches:";
	char line[256];
	bool awake = false;
	long sleeps = 0;
	glob_t threads;

	snprintf(line, sizeof(line), "/proc/%d/task/*/status", victim);
	ok(glob(line, 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *status = fopen(threads.gl_pathv[i], "re");

		expect(status != NULL, 1);
		while (fgets(line, sizeof(line), status)) {
			awake |= strstr(line, "State:\t") == line && !strstr(line, "(sleeping)");
			if (strstr(line, label) == line)
				sleeps += strtol(line + strlen(label), NULL, 10);
		}
		fclose(status);
	}
	globfree(&threads);
	return awake ? -1 : sleeps;
}

/* ThreadSanitizer has a thread of its own, which wakes ten times a second. */
#ifdef __SANITIZE_THREAD__
#define HAS_WAKING_THREAD true
#else
#define HAS_WAKING_THREAD false
#endif

/* Load only delays this. A thread that spins is never asleep, and one that polls keeps waking. */
static bool victim_comes_to_rest(void)
{
	for (int tries = 0; tries < REST_TRIES; tries++) {
		long before = victim_sleeps();

		usleep(REST_US);
		if (before > 0 && victim_sleeps() == before)
			return true;
	}
	return false;
}

/* An I/O rank with nothing to do sleeps, though a file is open, and work wakes it again. */
static void rest(void)
{
	struct yd_forward_file *file = begin("rested.nc");

	ok(put_row(file, LENGTH));
	if (rank == 0 && !HAS_WAKING_THREAD)
		expect(victim_comes_to_rest(), true);
	MPI_Barrier(compute);
	ok(yd_forward_close(file));
	check_row("rested.nc");
}

/* A rank that waits in a call still serves its receive, without which the sender cannot join. */
static void close_with_receive_pending(void)
{
	struct yd_forward_file *file;
	MPI_Request request = MPI_REQUEST_NULL;
	int value = rank;

	if (rank == 0)
		MPI_Irecv(&value, 1, MPI_INT, 1, 0, compute, &request);
	file = begin("pending.nc");
	if (rank == 1)
		MPI_Ssend(&value, 1, MPI_INT, 0, 0, compute);
	ok(yd_forward_close(file));
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect(value, rank ? rank : 1);
}

/* ---- Failures ---- */

static void remove_full_file(void)
{
	MPI_Barrier(compute);
	if (rank == 0)
		unlink("small/full.nc");
	MPI_Barrier(compute);
}

/* Ranks from @first on overfill a disk. All hear of it, and another file does not suffer. */
static void fill_disk(int first)
{
	struct yd_forward_file *full = begin("small/full.nc"), *other = begin("other.nc");
	int rc = rank >= first ? put_row(full, LENGTH) : 0;

	expect(rc == 0 || rc == -ENOSPC, 1);
	ok(put_row(other, LENGTH));
	if (first)
		expect(yd_forward_sync(full), -ENOSPC);
	expect(yd_forward_close(full), -ENOSPC);
	expect_cause("small/full.nc");
	ok(yd_forward_close(other));
	check_row("other.nc");
	remove_full_file();
}

/* Fill values that find no space are an error too, in a fixed variable or in a record. */
static void fill_disk_with_fill_values(int var)
{
	struct yd_forward_file *file = define("small/full.nc");

	ok(yd_forward_def_var_fill(file, var, 0, NULL));
	expect(yd_forward_enddef(file), var == FIXED ? -ENOSPC : 0);
	if (var == SERIES)
		ok(yd_forward_fill_var_rec(file, var, 0));
	expect(yd_forward_close(file), -ENOSPC);
	remove_full_file();
}

/* Data that must move behind a larger header, and finds no space, is an error that says so. */
static void fill_disk_with_moved_data(void)
{
	static const char text[200 << 10];
	struct yd_forward_file *file;
	int dim, var;

	ok(yd_forward_create(forward, "small/full.nc", NC_CLOBBER, &file));
	ok(yd_forward_def_dim(file, "x", LENGTH / 2, &dim));
	ok(yd_forward_def_var(file, "fixed", NC_INT, 1, &dim, &var));
	ok(yd_forward_enddef(file));
	if (rank == 0)
		ok(yd_forward_put(file, var, AT(0), AT(LENGTH / 2), row));
	ok(yd_forward_sync(file));
	expect(yd_forward_put_att(file, var, "long", NC_CHAR, sizeof(text), text), -ENOSPC);
	expect(yd_forward_close(file), -ENOSPC);
	remove_full_file();
}

static bool victim_is_stopped(void)
{
	char path[32], state = 0;
	FILE *stat;

	snprintf(path, sizeof(path), "/proc/%d/stat", victim);
	stat = fopen(path, "re");
	expect(stat && fscanf(stat, "%*s %*s %c", &state) == 1, 1);
	fclose(stat);
	return state == 'T';
}

static void signal_victim(int number)
{
	MPI_Barrier(compute);
	if (rank == 0)
		ok(kill(victim, number));
	while (rank == 0 && number == SIGSTOP && !victim_is_stopped())
		usleep(1000);
	MPI_Barrier(compute);
}

static void resume_victim(int number)
{
	(void)number;
	resumed = 1;
	kill(victim, SIGCONT);
}

/* With its I/O rank stopped, a fill and a put that fits return. A put that does not fit waits. */
static void stall(void)
{
	struct yd_forward_file *file = begin("stalled.nc"), *filled = define("filled.nc");

	ok(yd_forward_set_fill(filled, NC_FILL));
	ok(yd_forward_enddef(filled));
	signal_victim(SIGSTOP);
	ok(yd_forward_fill_var_rec(filled, SERIES, 0));
	ok(put_row(file, RING_SIZE / sizeof(int) / 4));
	MPI_Barrier(compute);
	if (rank == ranks - 1) {
		signal(SIGALRM, resume_victim);
		setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 100000 }, NULL);
	}
	ok(put_row(file, LENGTH));
	expect(resumed, rank == ranks - 1);
	ok(yd_forward_finalize(forward)); /* which closes the files */
	check_row("stalled.nc");
}

static void errors(void)
{
	refuse_sections();
	refuse_definitions();
	refuse_values();
	refuse_late_changes();
	refuse_paths();
	refuse_second_handle();
	refuse_truncated_header();
	rest();
	close_with_receive_pending();
	fill_disk(0);
	fill_disk(ranks - 1);
	fill_disk_with_fill_values(FIXED);
	fill_disk_with_fill_values(SERIES);
	fill_disk_with_moved_data();
	stall();
}

/* Ranks that another I/O rank serves must hear of the loss too. */
static void lose_victim(int number)
{
	struct yd_forward_file *file = begin("lost.nc");
	int rc;

	ok(put_row(file, LENGTH));
	signal_victim(number);
	rc = put_row(file, LENGTH);
	expect(rc == 0 || rc == -ECONNRESET, 1);
	expect(yd_forward_sync(file), -ECONNRESET);
	expect(yd_forward_close(file), -ECONNRESET);
	expect(yd_forward_finalize(forward), -ECONNRESET);
}

/* One write, since MPICH leaves stdout unbuffered and the ranks' lines would mix. */
static void report_passed(void)
{
	static const char line[] = "passed\n";

	expect((int)write(STDOUT_FILENO, line, strlen(line)), (int)strlen(line));
}

/* The first rank dies while its I/O rank leaves its messages unread, behind a fill. */
static void lose_compute_rank(void)
{
	struct yd_forward_file *file = define("lost.nc");
	int rc;

	ok(yd_forward_set_fill(file, NC_FILL));
	ok(yd_forward_enddef(file));
	if (rank == 0) {
		for (int record = 0; record < 3; record++)
			ok(yd_forward_fill_var_rec(file, SERIES, record));
		report_passed();
		raise(SIGKILL);
	}
	do
		rc = put_row(file, LENGTH);
	while (!rc);
	expect(rc, -ECONNRESET);
	expect_cause("compute rank 0");
	expect(yd_forward_finalize(forward), -ECONNRESET);
}

static int is_io_rank(int io_ranks)
{
	return (rank_in(MPI_COMM_WORLD) + 1) % (size_of(MPI_COMM_WORLD) / io_ranks) == 0;
}

int main(int argc, char **argv)
{
	struct yd_forward_options options = { .size = sizeof(options), .ring_size = RING_SIZE };
	int loss, rc;

	MPI_Init(&argc, &argv);
	expect(argc, 3);
	loss = strstr(argv[1], "killed") ? SIGKILL : !strcmp(argv[1], "silent") ? SIGSTOP : 0;
	options.timeout_ms = loss == SIGSTOP ? 3000 : 60000;
	victim = getpid();
	MPI_Bcast(&victim, 1, MPI_INT, size_of(MPI_COMM_WORLD) - 1, MPI_COMM_WORLD);
	if (!loss)
		refuse_options();
	rc = yd_forward_init(MPI_COMM_WORLD, number(argv[2]), &options, &compute, &forward);
	if (loss && is_io_rank(number(argv[2]))) {
		expect(rc, -ECONNRESET);
		pause(); /* the compute ranks may have yet to pass */
	}
	ok(rc);
	if (!forward)
		return MPI_Finalize();

	rank = rank_in(compute);
	ranks = size_of(compute);
	for (int i = 0; i < LENGTH; i++)
		row[i] = rank * LENGTH + i + 1;
	if (!strcmp(argv[1], "compute_killed"))
		lose_compute_rank();
	else if (loss)
		lose_victim(loss);
	else
		errors();
	report_passed();
	if (loss)
		pause(); /* MPI cannot finalise without a rank; the script ends the job */
	return MPI_Finalize();
}
