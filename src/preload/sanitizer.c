/* Lets a program that is built with AddressSanitizer start with this library preloaded. */
#include "preload/preload.h"

/*
 * The launcher puts the same option into ASAN_OPTIONS, but a test runner may replace that variable.
 * A program's own definition takes precedence. This is called before the sanitizer is ready.
 */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
PRELOAD_API const char *__asan_default_options(void);

__attribute__((no_sanitize("address"))) const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
