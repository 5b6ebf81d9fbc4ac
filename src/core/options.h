/*
 * The public options and info structs, which begin with their size so that they can grow. Other
 * layers may include this header. A function that fails sets the error message.
 */
#ifndef YD_CORE_OPTIONS_H
#define YD_CORE_OPTIONS_H

#include <stdbool.h>
#include <yonder/core.h>

/* Copies the caller's options, which may be NULL, into a struct of size bytes. */
int yd_options_read(const void *given, const char *type, size_t size, void *options);
/* Copies an info struct of size bytes into the caller's, whose own size stays. */
int yd_info_write(const void *info, const char *type, size_t size, void *given);

/* Copies and checks a connection's options, and fills in defaults, some from the environment. */
int yd_conn_options_read(const struct yd_conn_options *given, struct yd_conn_options *options);

#define YD_LINKS (YD_LINK_HARDWARE + 1)

/* The links' names as users write them, by enum yd_link. */
extern const char *const yd_link_names[YD_LINKS];

#define YD_ENCRYPT_MODES (YD_ENCRYPT_OFF + 1)

/* The same, by enum yd_encrypt and enum yd_protection. */
extern const char *const yd_encrypt_names[YD_ENCRYPT_MODES];
extern const char *const yd_protection_names[YD_PROTECTION_TLS + 1];

/* Whether options that have been read let the library choose an adapter. */
static inline bool yd_options_prefer_adapter(const struct yd_conn_options *options)
{
	return options->link == YD_LINK_AUTO && options->encrypt != YD_ENCRYPT_REQUIRE;
}

/* Whether YONDER_CRC, which yd_conn_options_read() validates, asks for MPA's CRC between hosts. */
bool yd_crc_is_wanted(void);

#endif
