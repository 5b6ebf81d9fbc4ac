/* A ready iwarp link: one turn of work, and what it asks the engine to watch for. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "base/page_alloc.h"
#include "soft/iwarp/state.h"
#include "soft/soft.h"
#include "soft/verbs/sys.h"

/* An acknowledgement waits for a reply that can carry it, unless the peer is streaming. */
#define IDLE_POLLS_TO_ACKNOWLEDGE 2
#define UNACKNOWLEDGED_MAX 8
#define UNACKNOWLEDGED_BYTES_MAX (384U << 10)
/* Polls before the engine watches a stalled stream. Most stalls are not worth the system call. */
#define STALLED_POLLS 1000

static void watch_for(struct soft_link *link, uint32_t events)
{
	int rc = soft_watch_set(&link->watch, events);

	if (rc)
		soft_link_close(link, rc);
}

static bool must_flush(struct iwarp_link *iwarp, bool worked)
{
	const struct soft_link *link = &iwarp->link;

	if (iwarp->rx.rewind_due || (link->refusal && !iwarp->tx.refusal_sent))
		return true;
	iwarp->idle_polls = worked ? 0 : iwarp->idle_polls + 1;
	return link->executed != link->acknowledged &&
	       (iwarp->idle_polls >= IDLE_POLLS_TO_ACKNOWLEDGE ||
		link->executed - link->acknowledged >= UNACKNOWLEDGED_MAX ||
		iwarp->unacknowledged_bytes >= UNACKNOWLEDGED_BYTES_MAX);
}

/* Whether the stalled request at the head of the stream is now worth retrying. */
static bool wait_has_changed(struct iwarp_link *iwarp)
{
	bool stalled = iwarp_is_stalled(iwarp);

	soft_iwarp_update_wait(iwarp);
	return stalled && !iwarp->link.closed &&
	       (!iwarp_is_stalled(iwarp) ||
		(iwarp->rx.wait == IWARP_WAIT_RESPONSES && iwarp_responses_sent(iwarp)));
}

static bool progress(struct soft_link *link)
{
	struct iwarp_link *iwarp = iwarp_link(link);
	bool worked = soft_iwarp_receive(iwarp);

	if (link->closed)
		return true;
	worked |= soft_iwarp_send(iwarp);
	iwarp->tx.more |= wait_has_changed(iwarp);
	/* Nothing is read from a stalled stream, so only the engine would see it end. */
	if (link->polled)
		watch_for(link, iwarp_is_stalled(iwarp) && iwarp->idle_polls > STALLED_POLLS
					? EPOLLRDHUP
					: 0);
	if (must_flush(iwarp, worked))
		soft_iwarp_flush(link);
	return worked;
}

static void transmit(struct soft_link *link)
{
	struct iwarp_link *iwarp = iwarp_link(link);

	soft_iwarp_send(iwarp);
	iwarp->tx.more |= wait_has_changed(iwarp);
}

static void handle_events(struct soft_link *link, uint32_t events)
{
	struct iwarp_link *iwarp = iwarp_link(link);

	/* Input is unwatched only now, since most disk waits end before any event. */
	if (iwarp->stream.awaits_disk)
		watch_for(link, 0);
	/* The end of the stream lies behind a request that is waiting, and will never be taken. */
	if (!(events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) || !iwarp_is_stalled(iwarp))
		return;
	progress(link);
	if (iwarp_is_stalled(iwarp))
		iwarp->rx.dropping = true;
}

/* Whether TLS has read bytes that could be parsed now. The socket will not report them. */
static bool has_hidden_input(const struct iwarp_link *iwarp)
{
	return iwarp->tls && soft_tls_has_input(iwarp->tls) && !iwarp_is_stalled(iwarp) &&
	       !iwarp->stream.awaits_disk;
}

static bool go_to_sleep(struct soft_link *link)
{
	const struct iwarp_link *iwarp = iwarp_link(link);
	/* A flush may have emptied the batch since frames last found no room in it. */
	bool writable = (iwarp->batch.pending || iwarp->tx.blocked) && !iwarp->tx.shut;
	uint32_t input = iwarp_is_stalled(iwarp) ? EPOLLRDHUP : EPOLLIN;

	if (iwarp->stream.awaits_disk)
		input &= link->watch.events;
	watch_for(link, input | (writable ? EPOLLOUT : 0));
	return !iwarp->tx.more && !has_hidden_input(iwarp);
}

/* A socket outside the epoll set spares the sender the cost of a wake-up. */
static void wake(struct soft_link *link)
{
	watch_for(link, 0);
}

static void discard_pages(uint8_t *buffer, size_t size)
{
	uintptr_t page = (uintptr_t)getpagesize();
	uintptr_t first = ((uintptr_t)buffer + page - 1) & -page;

	madvise((void *)first, (((uintptr_t)buffer + size) & -page) - first, MADV_DONTNEED);
}

static void trim(struct soft_link *link)
{
	struct iwarp_link *iwarp = iwarp_link(link);

	if (iwarp->batch.pending || iwarp->stream.start != iwarp->stream.end ||
	    (iwarp->tls && soft_tls_has_input(iwarp->tls)))
		return;
	discard_pages(iwarp->batch.bytes, IWARP_BUFFER_SIZE);
	discard_pages(iwarp->stream.bytes, IWARP_BUFFER_SIZE);
	if (iwarp->tls) {
		discard_pages(iwarp->tls->input.bytes, iwarp->tls->input.capacity);
		discard_pages(iwarp->tls->output.bytes, iwarp->tls->output.capacity);
	}
	link->needs_trim = false;
}

static void release(struct soft_link *link, const struct soft_region *region)
{
	soft_iwarp_release_buffers(iwarp_link(link), region);
}

static void count_disk_waits(struct soft_link *link, struct soft_path *path)
{
	path->own_disk_waits = iwarp_link(link)->own_disk_waits;
	path->peer_disk_waits = iwarp_link(link)->peer_disk_waits;
}

static void shut(struct soft_link *link)
{
	/* Nothing may follow a rejection, and the peer's vendor is not known yet. */
	if (!link->ready) {
		shutdown(link->watch.fd, SHUT_WR);
		return;
	}
	iwarp_link(link)->tx.shutting = true;
	soft_iwarp_flush(link);
	soft_timer_arm_earlier(&link->timer, 0);
}

static void free_link(struct soft_link *link)
{
	struct iwarp_link *iwarp = iwarp_link(link);

	soft_tls_free(iwarp->tls);
	free(iwarp->batch.spill);
	yd_page_free(iwarp->batch.bytes);
	yd_page_free(iwarp->stream.bytes);
	free(iwarp);
}

const struct soft_link_ops soft_iwarp_ops = {
	.kind = SOFT_LINK_TCP,
	.handshake = soft_iwarp_handshake,
	.answer = soft_iwarp_answer,
	.confirm = soft_iwarp_confirm,
	.handle_events = handle_events,
	.progress = progress,
	.transmit = transmit,
	.flush = soft_iwarp_flush,
	.sleep = go_to_sleep,
	.wake = wake,
	.trim = trim,
	.release = release,
	.announce_disk_wait = soft_iwarp_announce_disk_wait,
	.count_disk_waits = count_disk_waits,
	.shut = shut,
	.free = free_link,
};
