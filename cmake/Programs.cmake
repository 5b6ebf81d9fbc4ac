# The benchmarks and the examples.

file(GLOB benchmark_sources CONFIGURE_DEPENDS bench/*.c)
add_executable(yonder-benchmarks ${benchmark_sources})
target_link_libraries(yonder-benchmarks PRIVATE yonder_cli)
# bench/overhead.c counts allocations.
foreach(allocator malloc calloc realloc reallocarray aligned_alloc posix_memalign)
	target_link_options(yonder-benchmarks PRIVATE LINKER:--wrap=${allocator})
endforeach()

# This one measures the shared library, as users link it, beside UCX's.
pkg_check_modules(yonder_ucx QUIET IMPORTED_TARGET ucx)
if(yonder_ucx_FOUND)
	file(GLOB transfers_sources CONFIGURE_DEPENDS bench/transfers/*.c)
	add_executable(yonder-transfers ${transfers_sources})
	target_compile_definitions(yonder-transfers PRIVATE _GNU_SOURCE)
	target_link_libraries(yonder-transfers PRIVATE yonder_shared PkgConfig::yonder_ucx)
endif()

# bench/python_against_c.py loads this one.
add_library(yonder-python-calls MODULE bench/python/calls.c)
target_link_libraries(yonder-python-calls PRIVATE yonder_shared)
set_target_properties(yonder-python-calls PROPERTIES PREFIX "" C_VISIBILITY_PRESET default)

add_custom_target(example_programs)

# Examples get what users get: the public headers and the shared library.
file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
foreach(source ${examples})
	cmake_path(GET source STEM name)
	add_executable(example_${name} ${source})
	target_link_libraries(example_${name} PRIVATE yonder_shared Threads::Threads)
	set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name}
		RUNTIME_OUTPUT_DIRECTORY examples)
	add_dependencies(example_programs example_${name})
endforeach()
