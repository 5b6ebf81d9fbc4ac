# The targets of tests/fuzz. Every build replays their corpus, and `make fuzz` adds libFuzzer.

target_link_libraries(fuzz_helpers PUBLIC yonder_cli)
foreach(call clock_gettime getaddrinfo fsync fdatasync syncfs sched_yield yd_file_durability
		cli_report nc_ring_push yd_copy_transport_answer yd_copy_transport_check yd_copy_transport_fail yd_copy_transport_receive
		yd_copy_transport_receive_answer yd_copy_transport_release yd_copy_transport_send yd_copy_transport_take)
	target_link_options(fuzz_helpers INTERFACE LINKER:--wrap=${call} LINKER:-u,__wrap_${call})
endforeach()
target_compile_definitions(fuzz_test_corpus PRIVATE CORPUS="${PROJECT_SOURCE_DIR}/tests/fuzz/corpus")

if(YONDER_SANITIZE MATCHES fuzzer-no-link)
	add_executable(fuzzer EXCLUDE_FROM_ALL tests/fuzz/entry.c)
	target_link_libraries(fuzzer PRIVATE fuzz_helpers)
	target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()

if(NOT TARGET yonder_forward)
	return()
endif()

# The forwarding targets have programs of their own, since they need MPI and replace libyonder.
file(GLOB sources CONFIGURE_DEPENDS tests/fuzz/forward/*.c)
set(fuzzed_sources ${forward_sources})
list(FILTER fuzzed_sources EXCLUDE REGEX "/(init|topology)\\.c$")
add_library(fuzz_forward OBJECT EXCLUDE_FROM_ALL ${sources} ${fuzzed_sources} tests/fuzz/fuzz.c
	src/base/fd.c)
target_link_libraries(fuzz_forward PUBLIC yonder_internals PkgConfig::yonder_pnetcdf MPI::MPI_C)
target_compile_options(fuzz_forward PRIVATE -Wno-unused-parameter -Wno-missing-field-initializers -O1)
target_link_options(fuzz_forward INTERFACE -fno-lto)
foreach(call fallocate64 fsync sem_post ncmpi__enddef ncmpi_iput_vara yd_writer_round
		yd_channel_close yd_channel_conn yd_channel_peek yd_channel_recv yd_channel_send
		yd_context_destroy yd_last_error yd_post_readv yd_queue_poll yd_queue_wake
		yd_region_alloc yd_region_export)
	target_link_options(fuzz_forward INTERFACE LINKER:--wrap=${call})
endforeach()

add_executable(fuzz_test_forward EXCLUDE_FROM_ALL tests/fuzz/test_corpus.c)
target_link_libraries(fuzz_test_forward PRIVATE fuzz_forward support_helpers)
target_compile_definitions(fuzz_test_forward PRIVATE CORPUS="${PROJECT_SOURCE_DIR}/tests/fuzz/corpus")
set_target_properties(fuzz_test_forward PROPERTIES OUTPUT_NAME test_forward
	RUNTIME_OUTPUT_DIRECTORY tests/fuzz)
add_dependencies(tests fuzz_test_forward)
register_test(fuzz/forward once $<TARGET_FILE:fuzz_test_forward>)

if(TARGET fuzzer)
	add_executable(forward_fuzzer EXCLUDE_FROM_ALL tests/fuzz/entry.c)
	target_link_libraries(forward_fuzzer PRIVATE fuzz_forward)
	target_link_options(forward_fuzzer PRIVATE -fsanitize=fuzzer)
	add_dependencies(fuzzer forward_fuzzer)
endif()
