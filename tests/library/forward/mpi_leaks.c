/* Preloaded into each rank under ASan, so that LeakSanitizer can tell MPI's leaks from ours. */
#include <dlfcn.h>
#include <mpi.h>
#include <sanitizer/lsan_interface.h>

/* C programs call MPI_NAME, and Open MPI's Fortran bindings call PMPI_NAME. */
#define IGNORE_LEAKS(name, parameters, arguments)                  \
	int PMPI_##name parameters                                 \
	{                                                          \
		__typeof__(PMPI_##name) *real;                     \
		int rc;                                            \
                                                                   \
		*(void **)&real = dlsym(RTLD_NEXT, "PMPI_" #name); \
		__lsan_disable();                                  \
		rc = real arguments;                               \
		__lsan_enable();                                   \
		return rc;                                         \
	}                                                          \
	int MPI_##name parameters __attribute__((alias("PMPI_" #name)))

IGNORE_LEAKS(Init, (int *argc, char ***argv), (argc, argv));
IGNORE_LEAKS(Init_thread, (int *argc, char ***argv, int required, int *provided),
	     (argc, argv, required, provided));
IGNORE_LEAKS(Finalize, (void), ());

/* A suppression can name only a library that is still loaded at exit. */
int dlclose(void *handle)
{
	(void)handle;
	return 0;
}
