/* Why an adapter that is in the machine cannot be used. */
#ifndef YD_CLI_DOCTOR_ABSENT_H
#define YD_CLI_DOCTOR_ABSENT_H

#include <infiniband/verbs.h>
#include <stdbool.h>

bool doctor_kernel_has_rdma(void);
/* Reports each adapter that the list, which may be NULL, lacks. Returns whether there was one. */
bool doctor_explain_unlisted(struct ibv_device **listed);
void doctor_explain_unopened(const char *name, int error);
/* Reports only a problem. Returns whether there is none. */
bool doctor_check_connection_manager(void);

#endif
