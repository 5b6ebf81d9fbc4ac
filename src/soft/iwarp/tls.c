/* TLS beneath MPA. See tls.h. */
#include "soft/iwarp/tls.h"

#include <stdlib.h>
#include <string.h>

#include "base/page_alloc.h"
#include "soft/link.h"
#include "soft/verbs/sys.h"

/* Several records for each system call, but few enough to stay in the CPU's cache. */
#define INPUT_SIZE (128U << 10)
#define OUTPUT_SIZE YD_CIPHER_SEALED_MAX(SOFT_TLS_SEND_MAX)

int soft_tls_create(struct yd_cipher_source *source, const union yd_address *client,
		    const uint8_t *first, uint32_t length, struct yd_cipher **out)
{
	static bool flushes_at_exit; /* under the control lock */
	struct yd_cipher *cipher;
	int rc = source->create(source, client, &cipher);

	if (rc)
		return rc;
	/* OpenSSL may shut down at exit, before destructors run. A later handler runs earlier. */
	if (!flushes_at_exit)
		flushes_at_exit = !atexit(soft_link_flush_at_exit);
	cipher->input =
		(struct yd_cipher_buffer){ yd_page_alloc(INPUT_SIZE), 0, length, INPUT_SIZE };
	cipher->output = (struct yd_cipher_buffer){ yd_page_alloc(OUTPUT_SIZE), 0, 0, OUTPUT_SIZE };
	if (!cipher->input.bytes || !cipher->output.bytes) {
		soft_tls_free(cipher);
		return -ENOMEM;
	}
	if (length)
		memcpy(cipher->input.bytes, first, length);
	*out = cipher;
	return 0;
}

void soft_tls_free(struct yd_cipher *cipher)
{
	if (!cipher)
		return;
	yd_page_free(cipher->input.bytes);
	yd_page_free(cipher->output.bytes);
	cipher->ops->free(cipher);
}

int soft_tls_flush(struct yd_cipher *cipher, int fd)
{
	struct yd_cipher_buffer *output = &cipher->output;
	long sent = soft_tls_unsent(cipher) ? soft_sys_send(fd, output->bytes + output->start,
							    soft_tls_unsent(cipher))
					    : 0;

	if (sent < 0 && sent != -EAGAIN && sent != -EINTR) {
		output->start = output->end = 0;
		return (int)sent;
	}
	output->start += (uint32_t)YD_MAX(sent, 0);
	if (soft_tls_unsent(cipher))
		return -EAGAIN;
	output->start = output->end = 0;
	return 0;
}

int soft_tls_send(struct yd_cipher *cipher, int fd, const void *bytes, uint32_t length)
{
	int rc = cipher->ops->seal(cipher, bytes, length);

	return rc ? rc : soft_tls_flush(cipher, fd);
}

/* Call it once the cipher has taken all of the input. Returns the count, or 0 at the end. */
static long refill(struct yd_cipher *cipher, int fd, uint32_t most)
{
	struct yd_cipher_buffer *input = &cipher->input;
	long count = soft_sys_recv(fd, input->bytes, most);

	input->start = 0;
	input->end = (uint32_t)YD_MAX(count, 0);
	return count == -EINTR ? -EAGAIN : count;
}

/* Each flight is short, so a socket that cannot take it is a failure. */
int soft_tls_handshake(struct yd_cipher *cipher, int fd)
{
	enum { FLIGHT_MAX = 4096 };
	long count = soft_tls_has_input(cipher) ? 1 : refill(cipher, fd, FLIGHT_MAX);
	int rc, sent;

	if (count <= 0 && count != -EAGAIN)
		return count ? (int)count : -ECONNRESET;
	rc = cipher->ops->handshake(cipher);
	sent = cipher->delay_ms ? 0 : soft_tls_flush(cipher, fd);
	if (sent && (!rc || rc == -EAGAIN))
		return sent == -EAGAIN ? -EIO : sent;
	return rc;
}

/* *drained becomes true once a read has shown that the socket has no more. */
static long receive_some(struct yd_cipher *cipher, int fd, void *bytes, uint32_t capacity,
			 bool *drained)
{
	for (;;) {
		long count = soft_tls_has_input(cipher) ? cipher->ops->open(cipher, bytes, capacity)
							: -EAGAIN;

		if (count == -EBADMSG)
			(void)soft_tls_flush(cipher, fd); /* the alert, which tells the peer why */
		if (count != -EAGAIN || *drained || soft_tls_has_input(cipher))
			return count;
		count = refill(cipher, fd, INPUT_SIZE);
		if (count <= 0)
			return count;
		*drained = count < INPUT_SIZE;
	}
}

/*
 * A failure is returned at once, even after some bytes. The end of the stream is not: the socket
 * shows it again to the next call.
 */
long soft_tls_receive(struct yd_cipher *cipher, int fd, const struct iovec *vectors, size_t count)
{
	bool drained = false;
	long total = 0;

	for (size_t i = 0; i < count; i++) {
		for (size_t done = 0; done < vectors[i].iov_len;) {
			long got = receive_some(cipher, fd, (char *)vectors[i].iov_base + done,
						(uint32_t)(vectors[i].iov_len - done), &drained);

			if (got <= 0)
				return total && got != -EBADMSG && got != -ENOMEM ? total : got;
			done += (size_t)got;
			total += got;
		}
	}
	return total;
}
