/* Hands a peer's file reads and writes to the file's owner. See file_io.h. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "soft/verbs/cq.h"
#include "soft/verbs/file_io.h"
#include "soft/verbs/qp.h"

/* Short enough that several announcements fit into any workable keepalive timeout. */
#define ANNOUNCE_INTERVAL (50 * YD_MS)

static void free_link(struct soft_link *link)
{
	if (link->file_io)
		free(link->file_io->copy);
	free(link->file_io);
	link->ops->free(link);
}

void soft_file_free_link(struct soft_link *link)
{
	struct soft_file_io *io = link->file_io;

	if (io)
		soft_timer_cancel(&io->announce_timer);
	if (io && io->state == SOFT_FILE_RUNNING)
		io->orphaned = true;
	else
		free_link(link);
}

/*
 * The file's owner has done the I/O. Only its thread destroys the QP, but the engine may have
 * detached the link meanwhile.
 */
static void finish(struct yd_file_io *request, int status)
{
	struct soft_file_io *io = container_of(request, struct soft_file_io, request);
	struct soft_qp *qp = io->qp;
	struct soft_poll_group *group = qp ? soft_poll_group_lock(&qp->member) : NULL;
	bool attached = qp && io->qp;

	if (attached) {
		io->state = SOFT_FILE_DONE;
		io->status = status;
		soft_link_serve(io->link);
	}
	if (group)
		soft_poll_group_unlock(group);
	if (attached)
		return;
	soft_control_lock();
	io->state = SOFT_FILE_IDLE;
	if (io->orphaned)
		free_link(io->link);
	soft_control_unlock();
}

static void announce_wait(struct soft_timer *timer)
{
	struct soft_file_io *io = container_of(timer, struct soft_file_io, announce_timer);
	struct soft_link *link = io->link;
	struct soft_poll_group *group;

	if (!link->qp)
		return;
	group = soft_poll_group_lock(&link->qp->member);
	if (soft_file_is_busy(link) && !link->closed) {
		link->ops->announce_disk_wait(link);
		soft_timer_arm_earlier(timer, yd_now() + ANNOUNCE_INTERVAL);
	}
	soft_poll_group_unlock(group);
}

static struct soft_file_io *get_or_create_file_io(struct soft_link *link)
{
	struct soft_file_io *io = link->file_io;

	if (likely(io))
		return io;
	io = calloc(1, sizeof(*io));
	if (!io)
		return NULL;
	io->link = link;
	io->qp = link->qp;
	soft_timer_init(&io->announce_timer, announce_wait);
	link->file_io = io;
	return io;
}

static void push_file_io_wc(struct soft_file_io *io)
{
	struct soft_qp *qp = io->link->qp;
	struct soft_cq *cq = soft_cq(qp->qp.recv_cq);

	io->state = SOFT_FILE_REQUESTED;
	if (atomic_load_explicit(&io->announce_timer.deadline, memory_order_relaxed) == YD_NEVER)
		soft_timer_arm_earlier(&io->announce_timer, yd_now() + ANNOUNCE_INTERVAL);
	if (io->notified)
		return;
	io->notified = true;
	*soft_cq_entry(cq) = (struct ibv_wc){ .wr_id = io->region->file_wr_id,
					      .opcode = SOFT_WC_FILE_IO,
					      .qp_num = qp->qp.qp_num };
	soft_cq_publish(cq, true);
}

static enum soft_error take_io_result(struct soft_file_io *io, void *buffer)
{
	if (io->copy && !io->status)
		memcpy(buffer, io->copy, io->request.length);
	free(io->copy);
	io->copy = NULL;
	io->state = SOFT_FILE_IDLE;
	return io->status ? SOFT_IO_FAILED : SOFT_OK;
}

/* 0, -EAGAIN if the read needs the disk, or another error if the file system cannot tell. */
static int read_cached(const struct soft_region *region, uint64_t offset, void *buffer,
		       uint32_t length)
{
	ssize_t count;

	if (region->always_waits)
		return -EOPNOTSUPP;
	count = preadv2(region->fd, &(struct iovec){ buffer, length }, 1, (off_t)offset,
			RWF_NOWAIT);
	if (count == (ssize_t)length && region->file->bytes_read)
		*region->file->bytes_read += length;
	if (count >= 0)
		return (size_t)count == length ? 0 : -EAGAIN;
	if (errno == EOPNOTSUPP || errno == ENOSYS)
		((struct soft_region *)region)->always_waits = true;
	return -errno;
}

enum soft_error soft_file_transfer(struct soft_link *link, const struct soft_region *region,
				   uint64_t offset, void *buffer, uint32_t length,
				   enum soft_file_op op)
{
	struct soft_file_io *io = link->file_io;
	bool write = op == SOFT_FILE_WRITE;
	int cached = 0;

	if (io && io->state == SOFT_FILE_DONE && io->request.write == write)
		return take_io_result(io, buffer);
	if (io && io->state != SOFT_FILE_IDLE)
		return SOFT_TRY_LATER;
	if (!length || (!write && !(cached = read_cached(region, offset, buffer, length))))
		return SOFT_OK;
	io = get_or_create_file_io(link);
	if (!io || (op == SOFT_FILE_READ_COPY && !(io->copy = malloc(length))))
		return SOFT_IO_FAILED;
	io->region = region;
	io->request = (struct yd_file_io){ .backend = region->file,
					   .write = write,
					   .uncached = cached == -EAGAIN,
					   .offset = offset,
					   .buffer = io->copy ? io->copy : buffer,
					   .length = length,
					   .finish = finish };
	push_file_io_wc(io);
	return SOFT_TRY_LATER;
}

struct yd_file_io *soft_take_file_io(struct ibv_qp *verbs)
{
	struct soft_qp *qp = soft_qp(verbs);
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);
	struct soft_file_io *io = qp->link ? qp->link->file_io : NULL;
	bool requested = io && io->state == SOFT_FILE_REQUESTED;

	if (io)
		io->notified = false;
	if (requested)
		io->state = SOFT_FILE_RUNNING;
	soft_poll_group_unlock(group);
	return requested ? &io->request : NULL;
}

/* The link's next attempt finds that the key is no longer valid. */
void soft_file_cancel(struct soft_link *link, const struct soft_region *region)
{
	struct soft_file_io *io = link->file_io;

	if (!io || io->state != SOFT_FILE_REQUESTED || (region && region != io->region))
		return;
	free(io->copy);
	io->copy = NULL;
	io->state = SOFT_FILE_IDLE;
	soft_timer_arm_earlier(&link->timer, 0);
}
