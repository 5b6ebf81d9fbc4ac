/* How hosts are named: a GID is an IP address, and a LID is the low bits of one. */
#ifndef YD_SOFT_FABRIC_HOST_H
#define YD_SOFT_FABRIC_HOST_H

#include "base/address.h"
#include "soft/soft.h"

#define SOFT_PKEY 0xffff

void soft_gid_of(const union yd_address *address, union ibv_gid *gid);
void soft_address_of(const union ibv_gid *gid, union yd_address *address);
uint16_t soft_lid_of(const union ibv_gid *gid);

int soft_gid_count(void);
/* The GID's place in the table; 0 if it has none. */
int soft_gid_index(const union ibv_gid *gid);
uint16_t soft_own_lid(void);
bool soft_is_loopback_only(void);

bool soft_path_is_valid(const struct ibv_ah_attr *path);
/* The GID if the path has one, else the host that the LID names. */
void soft_path_host(const struct ibv_ah_attr *path, union ibv_gid *gid);

#endif
