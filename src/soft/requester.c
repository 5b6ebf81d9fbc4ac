#include "soft/requester.h"

#define RETRIES_SHORTEST (10 * YD_MS)
#define RETRIES_LONGEST (4 * YD_SECOND)

static void retire(struct soft_qp *qp, enum ibv_wc_status status)
{
	struct soft_send_queue *sends = &qp->sends;
	const struct soft_request *request = soft_request_at(sends, sends->tail++);

	if (request->flags & IBV_SEND_SIGNALED || status)
		soft_requester_report(qp, request->wr_id, request->opcode, request->length, status);
	/* Starting over keeps a lightly used ring within a few cache lines. */
	if (sends->tail == sends->head)
		sends->tail = sends->next = sends->head = 0;
}

void soft_requester_done_here(struct soft_qp *qp)
{
	qp->sends.next++;
	retire(qp, IBV_WC_SUCCESS);
}

void soft_requester_flush(struct soft_qp *qp)
{
	qp->sends.next = qp->sends.head;
	qp->sends.offset = 0;
	qp->sends.fetching = 0;
	while (qp->sends.tail != qp->sends.head)
		retire(qp, IBV_WC_WR_FLUSH_ERR);
}

void soft_requester_fail(struct soft_qp *qp, enum ibv_wc_status status)
{
	if (qp->link)
		soft_link_halt(qp->link);
	if (qp->sends.tail != qp->sends.head)
		retire(qp, status);
	soft_qp_fail(qp);
}

struct soft_request *soft_requester_next(struct soft_link *link)
{
	struct soft_qp *qp = link->qp;
	struct soft_send_queue *sends = &qp->sends;
	struct soft_request *request = soft_request_at(sends, sends->next);

	if (unlikely(request->status)) {
		if (!soft_requester_waiting(qp))
			soft_requester_fail(qp, request->status);
		return NULL;
	}
	if (unlikely(link->ignored))
		return NULL;
	if (unlikely(sends->fetching) &&
	    (request->flags & IBV_SEND_FENCE ||
	     (soft_is_fetch(request->opcode) && sends->fetching >= link->reads_out)))
		return NULL;
	return request;
}

/* Completes what is acknowledged, up to the first request that still needs its data. */
static void catch_up(struct soft_qp *qp)
{
	struct soft_send_queue *sends = &qp->sends;

	while (sends->retired != sends->acknowledged &&
	       !soft_is_fetch(soft_request_at(sends, sends->tail)->opcode)) {
		sends->retired++;
		retire(qp, IBV_WC_SUCCESS);
	}
}

bool soft_requester_acknowledge(struct soft_link *link, uint32_t count)
{
	struct soft_qp *qp = link->qp;

	/* An older count may arrive after a newer one, by another way. */
	if (link->halted || (int32_t)(count - qp->sends.acknowledged) <= 0)
		return true;
	if (count - qp->sends.retired > qp->sends.next - qp->sends.tail)
		return false;
	qp->sends.acknowledged = count;
	catch_up(qp);
	return true;
}

bool soft_requester_rewind(struct soft_link *link, uint32_t count)
{
	struct soft_send_queue *sends;

	if (link->halted)
		return true;
	sends = &link->qp->sends;
	if (!soft_requester_acknowledge(link, count) || sends->acknowledged != count)
		return false;
	while (sends->next != sends->tail + (count - sends->retired))
		sends->fetching -= soft_is_fetch(soft_request_at(sends, --sends->next)->opcode);
	sends->offset = 0;
	return true;
}

bool soft_requester_refused(struct soft_link *link, uint32_t count, uint32_t status)
{
	if (link->halted || link->ignored)
		return true;
	if (!soft_requester_acknowledge(link, count))
		return false;
	switch (status) {
	case IBV_WC_RETRY_EXC_ERR:
		soft_requester_ignored(link);
		return true;
	case IBV_WC_REM_ACCESS_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
	case IBV_WC_RNR_RETRY_EXC_ERR:
		soft_requester_fail(link->qp, status);
		return true;
	default:
		return false;
	}
}

struct soft_request *soft_requester_answering(struct soft_qp *qp)
{
	struct soft_send_queue *sends = &qp->sends;

	if (!sends->fetching)
		return NULL;
	while (!soft_is_fetch(soft_request_at(sends, sends->tail)->opcode)) {
		sends->acknowledged++;
		catch_up(qp);
	}
	return soft_request_at(sends, sends->tail);
}

void soft_requester_answered(struct soft_qp *qp)
{
	struct soft_send_queue *sends = &qp->sends;

	if (sends->acknowledged == sends->retired++)
		sends->acknowledged++;
	sends->fetching--;
	retire(qp, IBV_WC_SUCCESS);
	catch_up(qp);
}

void soft_requester_ignored(struct soft_link *link)
{
	link->ignored = true;
	link->window = &soft_no_window;
	if (link->qp)
		soft_requester_strand(link->qp);
}

/*
 * Failing at once would flush the receives too, before the program has heard of the disconnection
 * and destroyed the queue pair; and some servers exit on any failed completion.
 */
void soft_requester_strand(struct soft_qp *qp)
{
	uint64_t wait = RETRIES_LONGEST;

	if (qp->sends.tail == qp->sends.head)
		return;
	if (qp->attr.timeout && qp->attr.timeout < 32)
		wait = (4096ULL << qp->attr.timeout) * (qp->attr.retry_cnt + 1U);
	wait = YD_MAX(wait, RETRIES_SHORTEST);
	soft_timer_hasten(&qp->retries, yd_now() + YD_MIN(wait, RETRIES_LONGEST));
}

void soft_requester_retries_expired(struct soft_timer *timer)
{
	struct soft_qp *qp = container_of(timer, struct soft_qp, retries);
	struct soft_group *group = soft_group_lock(&qp->member);

	if (qp->sends.tail != qp->sends.head && (!qp->link || qp->link->ignored))
		soft_requester_fail(qp, IBV_WC_RETRY_EXC_ERR);
	soft_group_unlock(group);
}
