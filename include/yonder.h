/* Yonder: read, write and persist another process's memory. yonder/core.h has the common rules. */
#ifndef YONDER_H
#define YONDER_H

#include <yonder/base.h>
#include <yonder/channel.h>
#include <yonder/commit.h>
#include <yonder/core.h>
#include <yonder/heap.h>
#include <yonder/lock.h>
#include <yonder/store.h>

#endif
