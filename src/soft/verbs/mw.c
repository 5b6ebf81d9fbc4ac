/* Memory windows: regions whose range, rights and key are changed by WRs on a QP. */
#include <stdlib.h>

#include "soft/debug/check.h"
#include "soft/verbs/qp.h"
#include "soft/verbs/requester.h"
#include "soft/verbs/sys.h"

#define WINDOW_ACCESS (SOFT_REMOTE_ACCESS | IBV_ACCESS_ZERO_BASED)

struct window {
	struct ibv_mw mw;
	struct soft_region region;
	struct yd_list pd_node;
};

/* Gives the window a key that selects another table slot, so no look-up can match it. */
static void invalidate_key(struct soft_region *region)
{
	region->key = region->first_key ^ 1U << SOFT_KEY_INDEX_SHIFT;
}

static struct window *find_window(struct soft_pd *pd, uint32_t key)
{
	struct soft_region *region = soft_region_candidate(pd, key);

	if (!region || !region->is_window || (region->first_key ^ key) >> SOFT_KEY_INDEX_SHIFT)
		return NULL;
	return container_of(region, struct window, region);
}

uint32_t soft_mw_key(const struct ibv_mw *mw, uint32_t wanted)
{
	const uint32_t low_byte = (1U << SOFT_KEY_INDEX_SHIFT) - 1;

	return (container_of(mw, struct window, mw)->region.first_key & ~low_byte) |
	       (wanted & low_byte);
}

struct ibv_mw *soft_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct window *window;
	int rc;

	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return soft_null(soft_because(EINVAL, "the type must be 1 or 2, not %d", type));
	window = calloc(1, sizeof(*window));
	if (!window)
		return NULL;
	window->region.is_window = true;
	window->region.fd = -1;
	soft_control_lock();
	rc = soft_pd_add(soft_pd(pd), &window->region);
	if (!rc) {
		invalidate_key(&window->region);
		yd_list_append(&soft_pd(pd)->windows, &window->pd_node);
	}
	soft_control_unlock();
	if (rc) {
		free(window);
		return soft_null(-rc);
	}
	window->mw = (struct ibv_mw){
		.context = pd->context, .pd = pd, .rkey = window->region.first_key, .type = type
	};
	SOFT_DEBUG(soft_debug_created(SOFT_OBJECT_MW, &window->mw));
	return &window->mw;
}

static void unbind(struct window *window)
{
	invalidate_key(&window->region);
	soft_pd_quiesce(soft_pd(window->mw.pd), &window->region);
	window->region.parent = NULL;
}

int soft_dealloc_mw(struct ibv_mw *mw)
{
	struct window *window = container_of(mw, struct window, mw);

	soft_control_lock();
	SOFT_DEBUG(soft_debug_destroying(SOFT_OBJECT_MW, mw));
	soft_pd_remove(soft_pd(mw->pd), &window->region);
	yd_list_remove(&window->pd_node);
	soft_control_unlock();
	free(window);
	return 0;
}

bool soft_mw_any_bound(struct soft_pd *pd, const struct soft_region *parent)
{
	if (!(parent->access & IBV_ACCESS_MW_BIND))
		return false;
	yd_list_for_each(node, &pd->windows) {
		const struct window *window = container_of(node, struct window, pd_node);

		if (window->region.parent == parent && soft_region_is_valid(&window->region))
			return true;
	}
	return false;
}

int soft_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr *bad,
		wr = { .wr_id = bind->wr_id,
		       .opcode = IBV_WR_BIND_MW,
		       .send_flags = bind->send_flags,
		       .bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info } };
	int rc = soft_post_send(qp, &wr, &bad);

	if (rc)
		errno = rc;
	else
		mw->rkey = wr.bind_mw.rkey;
	return rc;
}

static bool may_bind(const struct soft_region *parent, const struct soft_mw_binding *binding)
{
	return parent && !parent->is_window && parent->local_key == binding->parent_key &&
	       parent->access & IBV_ACCESS_MW_BIND &&
	       (!(binding->access & SOFT_REMOTE_MODIFY) ||
		parent->access & IBV_ACCESS_LOCAL_WRITE) &&
	       yd_range_fits(parent->length, binding->start - parent->start, binding->length);
}

static enum ibv_wc_status bind_window(struct soft_qp *qp, const struct soft_send_wqe *request)
{
	const struct soft_mw_binding *binding = &request->binding;
	const struct soft_region *parent =
		soft_region_candidate(soft_pd(qp->qp.pd), binding->parent_key);
	struct window *window = find_window(soft_pd(qp->qp.pd), request->key);
	bool type_2 = window && window->mw.type == IBV_MW_TYPE_2;

	if (!window || (type_2 && (soft_region_is_valid(&window->region) || !binding->length)) ||
	    (!type_2 && binding->access & IBV_ACCESS_ZERO_BASED) ||
	    (binding->length && !may_bind(parent, binding)))
		return IBV_WC_MW_BIND_ERR;
	unbind(window);
	if (!binding->length)
		return IBV_WC_SUCCESS;
	window->region.parent = parent;
	/* Programs pass MR flags too, and adapters ignore them. */
	window->region.access = binding->access & WINDOW_ACCESS;
	window->region.start = binding->access & IBV_ACCESS_ZERO_BASED ? 0 : binding->start;
	window->region.length = binding->length;
	window->region.base = parent->base + (binding->start - parent->start);
	window->region.fd = parent->fd;
	window->region.bound_qpn = type_2 ? qp->qp.qp_num : 0;
	window->region.key = request->key;
	return IBV_WC_SUCCESS;
}

static struct window *find_bound_type_2(struct soft_qp *qp, uint32_t key)
{
	struct window *window = find_window(soft_pd(qp->qp.pd), key);

	return window && window->mw.type == IBV_MW_TYPE_2 && window->region.key == key ? window
										       : NULL;
}

static enum ibv_wc_status execute_local_wqe(struct soft_qp *qp, const struct soft_send_wqe *request)
{
	struct window *window;

	if (request->opcode == IBV_WR_BIND_MW)
		return bind_window(qp, request);
	window = find_bound_type_2(qp, request->immediate);
	if (!window)
		return IBV_WC_MW_BIND_ERR;
	unbind(window);
	return IBV_WC_SUCCESS;
}

static const struct soft_send_wqe *next_local_wqe(const struct soft_qp *qp)
{
	const struct soft_send_wqe *request = soft_send_wqe_at(&qp->sq, qp->sq.next);

	if (qp->sq.next == qp->sq.head || soft_requester_has_in_flight(qp))
		return NULL;
	return request->flags & SOFT_SEND_LOCAL ? request : NULL;
}

/* A change locks every group that may use the window, so this group's lock is dropped for it. */
void soft_mw_run_requests(struct soft_qp *qp)
{
	struct soft_poll_group *group = soft_poll_group_lock(&qp->member);

	while (next_local_wqe(qp)) {
		const struct soft_send_wqe request = *next_local_wqe(qp);
		enum ibv_wc_status status;

		soft_poll_group_unlock(group);
		status = execute_local_wqe(qp, &request);
		group = soft_poll_group_lock(&qp->member);
		if (!next_local_wqe(qp))
			break;
		if (status)
			soft_requester_fail(qp, status);
		else
			soft_requester_complete_locally(qp);
		soft_requester_start(qp);
	}
	soft_poll_group_unlock(group);
}

/* Only this QP can be using the window, so its poll group's lock is enough. */
enum soft_error soft_mw_invalidate(struct soft_qp *qp, uint32_t key)
{
	struct window *window = find_bound_type_2(qp, key);

	if (!window || window->region.bound_qpn != qp->qp.qp_num)
		return SOFT_BAD_KEY;
	invalidate_key(&window->region);
	soft_qp_release(qp, &window->region);
	return SOFT_OK;
}
