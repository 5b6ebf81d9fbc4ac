/* Hands each hook to the features that are on. */
#include "soft/debug/debug.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/log.h"
#include "base/signals.h"
#include "soft/debug/check.h"
#include "soft/debug/fault.h"
#include "soft/debug/port_counters.h"
#include "soft/debug/run_stats.h"
#include "soft/verbs/requester.h"
#include "soft/verbs/sys.h"

_Atomic unsigned soft_debug_features;

void soft_debug_enable(enum soft_debug_feature feature)
{
	soft_debug_features |= feature;
}

/* Avoids stdio, whose lock may be held by a thread that is waiting for the device. */
void soft_debug_log(const char *format, ...)
{
	char line[2 * YD_ERROR_MAX] = "yonder run: ";
	size_t length = strlen(line);
	int error = errno;
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	yd_text_clean(line);
	length = strlen(line);
	line[length] = '\n';
	YD_NO_SIGNAL(soft_sys_write(STDERR_FILENO, line, length + 1));
	errno = error;
}

/* ---- Statistics, which are kept only while the process is part of a supervised run ---- */

static void count_event(enum yd_run_counter counter)
{
	if (soft_run_stats)
		soft_run_stats->counters[counter]++;
}

static void count_success(enum yd_run_operation operation, uint32_t length)
{
	if (!soft_run_stats)
		return;
	soft_run_stats->operations[operation].count++;
	soft_run_stats->operations[operation].bytes += length;
}

static void count_failure(enum ibv_wc_status status)
{
	count_event(status == IBV_WC_WR_FLUSH_ERR ? YD_RUN_FLUSHED : YD_RUN_FAILED);
}

static enum yd_run_operation operation_of(unsigned opcode)
{
	if (opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		return YD_RUN_WRITES;
	if (opcode == IBV_WR_RDMA_READ)
		return YD_RUN_READS;
	return soft_is_atomic(opcode) ? YD_RUN_ATOMICS : YD_RUN_SENDS;
}

/* ---- Hooks ---- */

int soft_debug_call(const char *name)
{
	SOFT_CHECK(soft_explain_begin_call());
	return soft_debug_is_on(SOFT_DEBUG_FAULT) ? soft_fault_call(name) : 0;
}

void soft_debug_call_failed(const char *name, int error)
{
	count_event(YD_RUN_REFUSED_CALLS);
	SOFT_CHECK(soft_explain_refusal(name, error));
}

void soft_debug_polling(struct ibv_cq *cq)
{
	soft_reread_polling(soft_cq(cq));
}

void soft_debug_arming(struct ibv_cq *cq)
{
	soft_reread_polling(soft_cq(cq));
	if (soft_debug_is_on(SOFT_DEBUG_FAULT))
		soft_fault_arm(soft_cq(cq));
}

void soft_debug_polled(struct ibv_cq *cq, const struct ibv_wc *completions, int count)
{
	SOFT_CHECK(soft_check_polled(cq, completions, count));
}

void soft_debug_created(enum soft_object kind, void *object)
{
	if (kind == SOFT_OBJECT_QP)
		count_event(YD_RUN_QUEUE_PAIRS);
	else if (kind == SOFT_OBJECT_MR)
		count_event(YD_RUN_REGIONS);
	SOFT_CHECK(soft_check_created(kind, object));
}

void soft_debug_destroying(enum soft_object kind, void *object)
{
	SOFT_CHECK(soft_check_destroying(kind, object));
}

void soft_debug_posted(struct soft_qp *qp, struct soft_send_wqe *request)
{
	uint8_t status_before_faults = request->status;

	if (soft_debug_is_on(SOFT_DEBUG_FAULT))
		soft_fault_request(qp, request);
	if (request->status != status_before_faults)
		request->flags |= SOFT_SEND_FAULT_STATUS;
	soft_reread_posted(qp, request);
	SOFT_CHECK(soft_check_posted(qp, request));
}

void soft_debug_post_refused(struct soft_qp *qp, const struct ibv_send_wr *wr, int error)
{
	SOFT_CHECK(soft_explain_send(qp, wr, error));
}

void soft_debug_completed(struct soft_qp *qp, const struct soft_send_wqe *request,
			  enum ibv_wc_status status)
{
	if (status)
		count_failure(status);
	else if (!(request->flags & SOFT_SEND_LOCAL))
		count_success(operation_of(request->opcode), request->length);
	if (!status)
		soft_port_count_request(qp, request);
	if (soft_debug_is_on(SOFT_DEBUG_FAULT) && !status)
		soft_fault_completed(qp, request);
	if (status && status != IBV_WC_WR_FLUSH_ERR)
		SOFT_CHECK(soft_explain_failure(qp, request, status));
}

void soft_debug_received(struct soft_qp *qp, const struct ibv_wc *completion)
{
	if (completion->status) {
		count_failure(completion->status);
		return;
	}
	count_success(YD_RUN_RECEIVES, completion->byte_len);
	soft_port_count_receive(qp, completion);
}

void soft_debug_served(void)
{
	count_event(YD_RUN_SERVED);
}
