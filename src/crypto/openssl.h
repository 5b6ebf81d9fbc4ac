/* OpenSSL in a library that has threads of its own. Private to crypto. */
#ifndef YD_CRYPTO_OPENSSL_H
#define YD_CRYPTO_OPENSSL_H

/*
 * These go around every use of OpenSSL, and do not nest. A fork waits for them, or the child could
 * find one of OpenSSL's locks held. So does OpenSSL's clean-up at exit, after which entering fails.
 */
int yd_openssl_enter(void);
void yd_openssl_leave(void);

/* Empties this thread's queue of errors, and returns -ENOMEM or else otherwise. */
int yd_openssl_status(int otherwise);

#endif
