/* A copy within this host. A thread is the far end, and a socket pair joins it to the caller. */
#include <sys/socket.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/thread.h"
#include "copy/copy.h"

/* The ends live and die together, so neither needs a time-out. */
static struct yd_copy_stream_options end_at(int fd)
{
	return (struct yd_copy_stream_options){ fd, fd, -1, "this host" };
}

static void *far_end_thread(void *argument)
{
	const int *fd = argument;
	struct yd_copy_stream_options options = end_at(*fd);

	yd_copy_serve_stream(&options); /* the near end is told of a failure */
	shutdown(*fd, SHUT_RDWR);
	return NULL;
}

static int run_near_end(int fd, const struct yd_copy_options *options,
			struct yd_copy_observer *observer)
{
	struct yd_copy_stream_options stream = end_at(fd);
	struct yd_copy_transport *transport = NULL;
	struct yd_saved_error error;
	int rc = yd_copy_connect_stream(&stream, &transport);

	if (!rc)
		rc = yd_copy_run(transport, options, observer);
	yd_error_capture(&error, rc);
	yd_copy_transport_close(transport);
	shutdown(fd, SHUT_RDWR);
	return yd_error_restore(&error);
}

int yd_copy_run_local(const struct yd_copy_options *options, struct yd_copy_observer *observer)
{
	pthread_t thread;
	int fds[2], rc;

	if (YD_AVOID_STDIO(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds)))
		return yd_fail(yd_errno(), "cannot make a socket pair: %m");
	rc = yd_thread_start("yonder-copy", far_end_thread, &fds[1], &thread);
	if (!rc) {
		rc = run_near_end(fds[0], options, observer);
		pthread_join(thread, NULL);
	}
	yd_close(fds[0]);
	yd_close(fds[1]);
	return rc;
}
