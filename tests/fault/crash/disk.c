/* store/disk/file.h on a simulated disk. Each call scans the list of its operations. */
#include "disk.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct disk *current;
static struct fault planned;
static unsigned faults;
static atomic_int nodes_made;
static pthread_cond_t hold_changed = PTHREAD_COND_INITIALIZER;
static int held_node;
static struct yd_queue *hold_queue;
static bool holding;

static void unlock(pthread_mutex_t **held)
{
	pthread_mutex_unlock(*held);
}

#define LOCK_UNTIL_RETURN()                                              \
	pthread_mutex_t *held __attribute__((cleanup(unlock))) = &mutex; \
	pthread_mutex_lock(held)

#define for_each_op(op, of)                                                                 \
	for (const struct op *op = current->ops; op != current->ops + current->count; op++) \
		if (op->node == (of))

void disk_use(struct disk *disk, struct fault fault)
{
	LOCK_UNTIL_RETURN();
	current = disk;
	planned = fault;
	faults = 0;
}

size_t disk_position(void)
{
	LOCK_UNTIL_RETURN();
	return current->count;
}

unsigned disk_faults(void)
{
	LOCK_UNTIL_RETURN();
	return faults;
}

void disk_append(struct disk *disk, const struct op *op)
{
	if (disk->count == disk->capacity) {
		disk->capacity = 2 * disk->capacity + 128;
		disk->ops = reallocarray(disk->ops, disk->capacity, sizeof(*op));
		if (!disk->ops)
			abort();
	}
	disk->ops[disk->count++] = *op;
}

void disk_free(struct disk *disk)
{
	for (size_t i = 0; i < disk->count; i++)
		free(disk->ops[i].owned);
	free(disk->ops);
	*disk = (struct disk){ 0 };
}

static int next_status(void)
{
	if (!planned.error || (faults && !planned.lasting))
		return 0;
	if (planned.after) {
		planned.after--;
		return 0;
	}
	faults++;
	return -planned.error;
}

/* ---- Names ---- */

static int node_of(int fd)
{
	return fd - FD_BASE;
}

static bool is_directory(int node)
{
	return node % 2;
}

static int look_up(int directory, const char *name)
{
	int found = 0;

	if (!*name || !strcmp(name, "."))
		return directory;
	for_each_op(op, directory) {
		if (!strcmp(op->name, name))
			found = op->child;
		else if (!strcmp(op->freed, name))
			found = 0;
	}
	return found;
}

static void set_name(int directory, const char *name, int child, const char *freed)
{
	struct op op = { .type = OP_NAME, .node = directory, .child = child };

	if (strlen(name) >= sizeof(op.name))
		abort();
	snprintf(op.name, sizeof(op.name), "%s", name);
	snprintf(op.freed, sizeof(op.freed), "%s", freed);
	disk_append(current, &op);
}

static bool is_live_name(const struct op *op)
{
	return op->child && look_up(op->node, op->name) == op->child;
}

static int open_node(int parent, const char *name, int *fd)
{
	LOCK_UNTIL_RETURN();
	int node = look_up(node_of(parent), name);

	if (!node)
		return -ENOENT;
	*fd = FD_BASE + node;
	return 0;
}

static int make_node(int parent, const char *name, bool directory, int *fd)
{
	LOCK_UNTIL_RETURN();
	int node = 2 * ++nodes_made + directory;
	int rc = look_up(node_of(parent), name) ? -EEXIST : next_status();

	if (rc)
		return rc;
	set_name(node_of(parent), name, node, "");
	*fd = FD_BASE + node;
	return 0;
}

int yd_file_open_root(const char *path, int *fd)
{
	*fd = FD_BASE + ROOT;
	return 0;
}

int yd_file_open_directory(int parent, const char *name, int *fd)
{
	return open_node(parent, name, fd);
}

int yd_file_open(int parent, const char *name, bool writable, int *fd)
{
	return open_node(parent, name, fd);
}

int yd_file_open_path(int parent, const char *name, int *fd)
{
	return open_node(parent, name, fd);
}

int yd_file_create(int parent, const char *name, int *fd)
{
	return make_node(parent, name, false, fd);
}

int yd_file_create_private(int parent, const char *name, int *fd)
{
	return yd_file_create(parent, name, fd);
}

/* The lock file holds nothing, so its directory stands in for it. */
int yd_file_open_lockable(int parent, const char *name, enum yd_file_mode mode, int *out)
{
	if (mode == YD_AS_NEW)
		return yd_file_create(parent, name, out);
	return open_node(parent, mode == YD_AS_READABLE_OR_NEW ? "." : name, out);
}

int yd_file_make_directory(int parent, const char *name)
{
	return make_node(parent, name, true, &(int){ 0 });
}

int yd_file_remove(int parent, const char *name)
{
	LOCK_UNTIL_RETURN();
	int node = look_up(node_of(parent), name);

	if (!node)
		return -ENOENT;
	for_each_op(op, node)
		if (is_live_name(op))
			return -ENOTEMPTY;
	set_name(node_of(parent), name, 0, "");
	return 0;
}

int yd_file_remove_directory(int parent, const char *name)
{
	return yd_file_remove(parent, name);
}

int yd_file_replace(int parent, const char *from, const char *to)
{
	LOCK_UNTIL_RETURN();
	int node = look_up(node_of(parent), from);
	int rc = node ? next_status() : -ENOENT;

	if (!rc)
		set_name(node_of(parent), to, node, from);
	return rc;
}

/* Each directory keeps or loses its half by itself. */
int yd_file_move(int from_parent, const char *from, int to_parent, const char *to)
{
	LOCK_UNTIL_RETURN();
	int node = look_up(node_of(from_parent), from);
	int rc = look_up(node_of(to_parent), to) ? -EEXIST : next_status();

	if (rc || !node)
		return rc ? rc : -ENOENT;
	if (from_parent == to_parent) {
		set_name(node_of(to_parent), to, node, from);
		return 0;
	}
	/* No file system leaves a directory with two names. */
	if (is_directory(node)) {
		set_name(node_of(from_parent), from, 0, "");
		current->ops[current->count - 1].settled = true;
	}
	set_name(node_of(to_parent), to, node, "");
	if (!is_directory(node))
		set_name(node_of(from_parent), from, 0, "");
	return 0;
}

int yd_file_move_over(int from_parent, const char *from, int to_parent, const char *to)
{
	/* A replacement between directories is not simulated. */
	return from_parent == to_parent ? yd_file_replace(to_parent, from, to) : -EXDEV;
}

int yd_file_link(int from_parent, const char *from, int to_parent, const char *to)
{
	LOCK_UNTIL_RETURN();
	int rc = look_up(node_of(to_parent), to) ? -EEXIST : next_status();

	if (!rc)
		set_name(node_of(to_parent), to, look_up(node_of(from_parent), from), "");
	return rc;
}

int yd_file_read_symlink(int parent, const char *name, size_t capacity, char *text)
{
	return -EINVAL;
}

int yd_file_make_symlink(int parent, const char *name, const char *text)
{
	return -EPERM;
}

static bool next_name(int directory, size_t *position, struct op *found)
{
	LOCK_UNTIL_RETURN();
	while (*position < current->count) {
		const struct op *op = &current->ops[(*position)++];

		if (op->node == directory && is_live_name(op)) {
			*found = *op;
			return true;
		}
	}
	return false;
}

int yd_file_scan(int directory, yd_file_visit *visit, void *context)
{
	size_t position = 0;
	struct op op;
	int rc = 0;

	while (!rc && next_name(node_of(directory), &position, &op))
		rc = visit(context, op.name, is_directory(op.child));
	return rc;
}

bool yd_file_is_removed(int fd)
{
	LOCK_UNTIL_RETURN();
	for (size_t i = 0; i < current->count; i++)
		if (current->ops[i].child == node_of(fd) && is_live_name(&current->ops[i]))
			return false;
	return true;
}

/* ---- Contents ---- */

static uint64_t length_of(int node)
{
	uint64_t length = 0;

	for_each_op(op, node)
		if (op->type == OP_TRUNCATE || op->offset + op->length > length)
			length = op->offset + op->length;
	return length;
}

static void read_node(int node, uint64_t offset, size_t length, uint8_t *buffer)
{
	memset(buffer, 0, length);
	for_each_op(op, node) {
		uint64_t start = YD_MAX(offset, op->offset);
		uint64_t end = YD_MIN(offset + length, op->offset + op->length);

		if (op->type == OP_WRITE && start < end)
			memcpy(buffer + (start - offset), op->data + (start - op->offset),
			       end - start);
		if (op->type == OP_TRUNCATE && start < offset + length)
			memset(buffer + (start - offset), 0, offset + length - start);
	}
}

/* Copies the first part of a path, and gives the rest. */
static const char *split(const char *path, char part[DISK_NAME_MAX])
{
	size_t length = strcspn(path, "/");

	snprintf(part, DISK_NAME_MAX, "%.*s", (int)length, path);
	return path + length + (path[length] == '/');
}

void disk_plant(const char *path, uint64_t length)
{
	LOCK_UNTIL_RETURN();
	int file = 2 * ++nodes_made;

	disk_append(current, &(struct op){ OP_GROW, file, .settled = true, .offset = length });
	for (int parent = ROOT, child; *path; parent = child) {
		char part[DISK_NAME_MAX];

		path = split(path, part);
		child = *path ? 2 * ++nodes_made + 1 : file;
		set_name(parent, part, child, "");
	}
}

static int resolve(const char *path)
{
	int node = ROOT;

	while (node && *path) {
		char part[DISK_NAME_MAX];

		path = split(path, part);
		node = look_up(node, part);
	}
	return node;
}

int64_t disk_load(const char *path, size_t capacity, void *buffer)
{
	LOCK_UNTIL_RETURN();
	int node = resolve(path);

	if (!node)
		return -1;
	read_node(node, 0, capacity, buffer);
	return (int64_t)length_of(node);
}

int yd_file_check_path(int parent, const char *path, uint64_t device, uint64_t inode)
{
	LOCK_UNTIL_RETURN();
	return (uint64_t)resolve(path) == inode ? 0 : -ENOENT;
}

int yd_file_stat(int parent, const char *name, struct yd_file_info *info)
{
	LOCK_UNTIL_RETURN();
	int node = look_up(node_of(parent), name);

	if (!node)
		return -ENOENT;
	*info = (struct yd_file_info){
		.type = is_directory(node) ? YD_FILE_DIRECTORY : YD_FILE_REGULAR,
		.inode = (uint64_t)node,
		.length = length_of(node),
		.links = 1,
		.allocated = length_of(node),
	};
	return 0;
}

int yd_file_length(int fd, uint64_t *length)
{
	LOCK_UNTIL_RETURN();
	*length = length_of(node_of(fd));
	return 0;
}

int yd_file_read(int fd, uint64_t offset, size_t length, void *buffer)
{
	LOCK_UNTIL_RETURN();
	if (!yd_range_fits(length_of(node_of(fd)), offset, length))
		return -ENODATA;
	read_node(node_of(fd), offset, length, buffer);
	return 0;
}

int yd_file_read_cached(int fd, uint64_t offset, size_t length, void *buffer)
{
	return -EAGAIN;
}

/* A write that fails has done about half of its work. */
int yd_file_write(int fd, uint64_t offset, const void *buffer, size_t length)
{
	LOCK_UNTIL_RETURN();
	struct op op = { .type = OP_WRITE, .node = node_of(fd), .offset = offset };
	int rc = next_status();

	op.length = rc ? length / 2 / SECTOR * SECTOR : length;
	if (!op.length)
		return rc;
	op.owned = malloc(op.length);
	if (!op.owned)
		abort();
	op.data = memcpy(op.owned, buffer, op.length);
	disk_append(current, &op);
	return rc;
}

static int resize(int fd, enum op_type type, uint64_t length)
{
	LOCK_UNTIL_RETURN();
	int rc = next_status();

	if (!rc)
		disk_append(current, &(struct op){ type, node_of(fd), .offset = length });
	return rc;
}

int yd_file_allocate(int fd, uint64_t length)
{
	return resize(fd, OP_GROW, length);
}

int yd_file_set_length(int fd, uint64_t length)
{
	uint64_t old;

	yd_file_length(fd, &old);
	return resize(fd, length < old ? OP_TRUNCATE : OP_GROW, length);
}

int yd_file_set_mode(int fd, unsigned mode)
{
	return 0;
}

int yd_file_find_data(int fd, uint64_t offset, uint64_t *found)
{
	*found = offset;
	return 0;
}

int yd_file_find_hole(int fd, uint64_t offset, uint64_t *found)
{
	return yd_file_length(fd, found);
}

int yd_file_clone(int from, int to, uint64_t offset, uint64_t length)
{
	return -EOPNOTSUPP;
}

int yd_file_pace_writeback(int fd)
{
	return 0;
}

void disk_hold_syncs(const char *path, struct yd_queue *queue)
{
	LOCK_UNTIL_RETURN();
	held_node = path ? resolve(path) : 0;
	hold_queue = queue;
	holding = false;
	pthread_cond_broadcast(&hold_changed);
}

bool disk_holds_sync(void)
{
	LOCK_UNTIL_RETURN();
	return holding;
}

int disk_sync(int fd, const struct sync_site *site)
{
	LOCK_UNTIL_RETURN();
	int rc;

	while (node_of(fd) == held_node) {
		holding = true;
		yd_queue_wake(hold_queue);
		pthread_cond_wait(&hold_changed, &mutex);
	}
	rc = next_status();
	disk_append(current,
		    &(struct op){ rc ? OP_FAILED_SYNC : OP_SYNC, node_of(fd), .site = site });
	return rc;
}

/* ---- What makes no difference here ---- */

void yd_file_close(int fd)
{
}

int yd_file_identity(int fd, uint64_t *identity)
{
	*identity = (uint64_t)fd;
	return 0;
}

int yd_file_durability(int fd, struct yd_storage *durability)
{
	*durability = (struct yd_storage){ .durable = true };
	return 0;
}

void yd_file_start_writeback(int fd)
{
}

uint64_t yd_file_free_space(int fd)
{
	return UINT64_MAX;
}

int yd_file_fill_holes(int fd, uint64_t length)
{
	return 0;
}

int yd_file_free_holes(int fd)
{
	return 0;
}

int yd_file_lock_byte(int fd, uint64_t offset)
{
	return 0;
}

int yd_file_test_bytes(int fd, uint64_t start, uint64_t end)
{
	return 0;
}

int yd_file_lock(int fd, bool exclusive)
{
	return 0;
}

void yd_file_unlock(int fd)
{
}
