# Finds the tests by their file names; see tests/README.md. The target "tests" builds them.

enable_testing()
add_custom_target(tests)
add_dependencies(tests yonder)
add_custom_target(check_programs)
add_dependencies(check_programs yonder)

set(time_limit 300)
set(two_hosts ${PROJECT_SOURCE_DIR}/tests/support/two-hosts)
set(test_environment YONDER=${PROJECT_BINARY_DIR}/yonder YONDER_BUILD=${PROJECT_BINARY_DIR}
	YONDER_SANITIZE=${YONDER_SANITIZE} UBSAN_OPTIONS=print_stacktrace=1
	"TSAN_OPTIONS=halt_on_error=1 second_deadlock_stack=1 atexit_sleep_ms=0")
# A process that cannot write its counts, for want of rights or space, must not say so on stderr.
if(YONDER_COVERAGE)
	list(APPEND test_environment YONDER_COVERAGE=1 GCOV_ERROR_FILE=/dev/null)
endif()

# How the tests of each directory run. tests/KIND/GROUP/test_NAME.{c,sh} is the test GROUP/NAME.
#
#   shm tcp hardware  Once on each of these links, as GROUP/NAME:LINK; with no link, just once.
#                     A NAME that ends in _shm, _tcp or _hardware runs on that link alone.
#                     Only `ctest -C hardware`, as in the VM, sees the hardware link.
#   check             `make check` has the C programs, on shm. They need no tool, root or namespace.
#   profiles          Also under each device profile, with strict checks.
#   preload           Under `yonder run`.
#   unsanitized       Sanitized builds leave out the scripts.
#   releases          Once for each line of the directory's file "releases".
#   on_request        Only `ctest -C GROUP` sees them, since they need more to be installed.
set(test_directories
	"library/core       shm tcp hardware  check profiles"
	"library/channel    shm tcp hardware  check profiles"
	"library/store      shm tcp hardware  check profiles"
	"library/heap       shm tcp hardware  check profiles"
	"library/copy       shm tcp hardware  check"
	"library/forward    shm tcp"
	"python             shm tcp           unsanitized"
	"device/soft        shm tcp           check"
	"device/verbs       shm tcp           check preload"
	"device/debug       shm tcp           unsanitized"
	"device/run         shm tcp           unsanitized"
	"system/cli"
	"system/examples    shm tcp hardware"
	"system/process     shm tcp"
	"system/soak        shm"
	"fault/crash        shm tcp"
	"fault/mixed        shm tcp"
	"fault/network          tcp"
	"fault/peers            tcp"
	"fault/stress       shm tcp"
	"fault/sweep"
	"interop/apps       shm tcp           unsanitized"
	"interop/compat     shm tcp           unsanitized on_request releases"
	"interop/conda      shm tcp           on_request"
	"interop/foreign    shm tcp hardware"
	"interop/iwarp"
	"project/build"
	"project/docs                         unsanitized"
	"project/models                       unsanitized"
	"project/packaging                    on_request"
	"fuzz"
	"support")

# These mount a small disk or need much memory.
set(not_in_check core/large_shm store/directory)
# These are about fast paths that profiles switch off.
set(not_under_profiles core/direct_shm core/private_shm)
# The pairs that `make test` runs; `ctest -C profiles` adds the others.
set(usual_profiles roce:hardware iwarp:hardware tiny:hardware tiny:shm)
# Tests, or TEST:PROFILE, that it leaves out all the same. Without the fast paths, a busy machine is
# too slow for the 4 GiB of core/large_shm.
set(profiles_on_request core/large_shm python/data:tiny)

# Between two hosts, channels and stores are encrypted, and bare connections have MPA's CRC. These
# run on TCP once more, as GROUP/NAME:tcp:VARIANT. Sanitized builds take the first of each list.
set(variant_tls core/model core/blocking core/failure core/memory core/message core/refusal
	stress/races)
set(variant_crc channel/messages store/commit)
set(variant_clear channel/long core/model core/message store/commit store/flush copy/transport)
set(variant_tls_environment YONDER_ENCRYPT=require)
set(variant_crc_environment YONDER_ENCRYPT=off)
set(variant_clear_environment YONDER_ENCRYPT=off YONDER_CRC=off)

function(register_test name label)
	add_test(NAME ${name} COMMAND ${ARGN})
	set_tests_properties(${name} PROPERTIES TIMEOUT ${time_limit} LABELS ${label}
		ENVIRONMENT "${test_environment}")
endfunction()

# On the hardware link, the library takes the preloaded device for an adapter.
function(register_profiles test links program)
	if(test IN_LIST not_under_profiles OR (YONDER_SANITIZE AND NOT links STREQUAL hardware))
		return()
	endif()
	set(on_tcp ${two_hosts})
	set(on_hardware ${two_hosts})
	set(unload_shm -u LD_PRELOAD -u LD_LIBRARY_PATH)
	set(unload_tcp ${unload_shm})
	foreach(profile roce iwarp tiny)
		foreach(link ${links})
			set(extra CONFIGURATIONS profiles)
			if(NOT test IN_LIST profiles_on_request AND
			   NOT "${test}:${profile}" IN_LIST profiles_on_request AND
			   (link STREQUAL links OR "${profile}:${link}" IN_LIST usual_profiles))
				set(extra "")
			endif()
			register_test(${test}:${link}:${profile} profile ${on_${link}}
				$<TARGET_FILE:yonder> run --link auto --profile ${profile} --check=strict
				--limit locked=unlimited env ${unload_${link}} YONDER_LINK=${link} ${program}
				${extra})
		endforeach()
	endforeach()
endfunction()

function(register_variants test program)
	foreach(variant tls crc clear)
		list(FIND variant_${variant} ${test} position)
		if(position EQUAL 0 OR (position GREATER 0 AND NOT YONDER_SANITIZE))
			register_test(${test}:tcp:${variant} tcp ${two_hosts}
				env YONDER_LINK=tcp ${variant_${variant}_environment} ${program})
		endif()
	endforeach()
endfunction()

# On TCP a program has two hosts. In this function and the next, "options" is the table's row.
function(register_program test links target)
	set(program $<TARGET_FILE:${target}>)
	if(NOT links)
		register_test(${test} once ${program})
	endif()
	if(profiles IN_LIST options)
		register_profiles(${test} "${links}" ${program})
	endif()
	register_variants(${test} ${program})
	set(on_tcp ${two_hosts})
	set(extra_hardware CONFIGURATIONS hardware)
	foreach(link ${links})
		if(preload IN_LIST options)
			set(launcher $<TARGET_FILE:yonder> run --link ${link})
		endif()
		register_test(${test}:${link} ${link}
			${on_${link}} env YONDER_LINK=${link} ${launcher} ${program} ${extra_${link}})
	endforeach()
	if(check IN_LIST options AND shm IN_LIST links AND NOT test IN_LIST not_in_check)
		add_dependencies(check_programs ${target})
		set_property(TEST ${test}:shm APPEND PROPERTY LABELS check)
	endif()
endfunction()

# A script is given one host, and makes namespaces itself if it needs them. ARGN is its environment.
function(register_script test links suffix script)
	set(label once)
	if(on_request IN_LIST options)
		cmake_path(GET test PARENT_PATH label)
		set(extra CONFIGURATIONS ${label})
	endif()
	if(NOT links)
		register_test(${test} ${label} bash ${script} ${extra})
	endif()
	foreach(link ${links})
		if(NOT on_request IN_LIST options)
			set(label ${link})
		endif()
		set(command env YONDER_LINK=${link} ${ARGN})
		if(link STREQUAL hardware)
			list(APPEND command bash ${script} CONFIGURATIONS hardware)
		else()
			list(APPEND command YONDER_TEST_HOST=127.0.0.1 bash ${script} ${extra})
		endif()
		register_test(${test}:${link}${suffix} ${label} ${command})
	endforeach()
endfunction()

function(register_script_for_releases test links script)
	cmake_path(REPLACE_FILENAME script releases OUTPUT_VARIABLE list)
	set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list})
	file(STRINGS ${list} releases REGEX "^[^#]")
	foreach(release ${releases})
		separate_arguments(release)
		list(POP_FRONT release commit version)
		register_script(${test} "${links}" :${version} ${script}
			YONDER_RELEASE=${PROJECT_BINARY_DIR}/releases/${commit})
	endforeach()
endfunction()

# The directory's other C files, as the library GROUP_helpers.
function(add_test_helpers directory)
	cmake_path(GET directory FILENAME group)
	file(GLOB sources CONFIGURE_DEPENDS tests/${directory}/*.c)
	list(FILTER sources EXCLUDE REGEX "/test_[^/]*$")
	if(sources)
		add_library(${group}_helpers STATIC EXCLUDE_FROM_ALL ${sources})
		target_link_libraries(${group}_helpers PUBLIC ${ARGN})
	else()
		add_library(${group}_helpers INTERFACE)
		target_link_libraries(${group}_helpers INTERFACE ${ARGN})
	endif()
endfunction()

# Builds tests/GROUP/test_NAME in the build directory, as the target GROUP_test_NAME.
function(add_test_program directory name source)
	cmake_path(GET directory FILENAME group)
	if(NOT TARGET ${group}_helpers)
		add_test_helpers(${directory} support_helpers)
	endif()
	set(target ${group}_test_${name})
	add_executable(${target} EXCLUDE_FROM_ALL ${source})
	target_link_libraries(${target} PRIVATE ${group}_helpers)
	set_target_properties(${target} PROPERTIES OUTPUT_NAME test_${name}
		RUNTIME_OUTPUT_DIRECTORY tests/${group})
	add_dependencies(tests ${target})
endfunction()

function(add_test_source source)
	string(REGEX MATCH ".*/tests/(.+)/test_([^/]+)\\.(c|sh)$" matched ${source})
	set(directory ${CMAKE_MATCH_1})
	set(name ${CMAKE_MATCH_2})
	set(language ${CMAKE_MATCH_3})
	cmake_path(GET directory FILENAME group)

	set(options ${test_directories})
	list(FILTER options INCLUDE REGEX "^${directory}( |$)")
	if(NOT options)
		message(FATAL_ERROR "tests/${directory} needs a row in the table of cmake/Tests.cmake")
	endif()
	separate_arguments(options)
	set(links ${options})
	list(FILTER links INCLUDE REGEX "^(shm|tcp|hardware)$")
	if(name MATCHES "_(shm|tcp|hardware)$")
		set(links ${CMAKE_MATCH_1})
	endif()
	# The Fortran module has no threads, and knows nothing of links: one sanitized run covers it.
	if(name MATCHES ^fortran AND (YONDER_SANITIZE OR NOT YONDER_FORTRAN))
		if(NOT YONDER_FORTRAN OR NOT YONDER_SANITIZE MATCHES address OR NOT name STREQUAL fortran)
			return()
		endif()
		set(links shm)
	endif()

	if(language STREQUAL c)
		add_test_program(${directory} ${name} ${source})
		register_program(${group}/${name} "${links}" ${group}_test_${name})
	elseif((YONDER_SANITIZE AND unsanitized IN_LIST options) OR
	       (group STREQUAL forward AND NOT YONDER_FORWARD))
		return()
	elseif(releases IN_LIST options)
		register_script_for_releases(${group}/${name} "${links}" ${source})
	else()
		register_script(${group}/${name} "${links}" "" ${source})
	endif()
endfunction()

# Each C file of these directories is a program for their scripts. Only libyonder_* know of yonder.
foreach(directory device/debug device/run interop/apps interop/foreign)
	cmake_path(GET directory FILENAME group)
	file(GLOB sources CONFIGURE_DEPENDS tests/${directory}/*.c)
	list(FILTER sources EXCLUDE REGEX "/test_[^/]*$")
	foreach(source ${sources})
		cmake_path(GET source STEM name)
		set(target ${group}_${name})
		add_executable(${target} EXCLUDE_FROM_ALL ${source})
		target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
		target_link_libraries(${target} PRIVATE PkgConfig::yonder_dependencies Threads::Threads)
		if(name MATCHES rpma)
			target_link_libraries(${target} PRIVATE rpma)
		elseif(name MATCHES ^libyonder_)
			target_link_libraries(${target} PRIVATE yonder_static)
		elseif(name MATCHES ^mpi_)
			# Without Open MPI the library still configures, and only this program fails.
			yonder_import_module(open_mpi ompi-c)
			target_link_libraries(${target} PRIVATE $<TARGET_NAME_IF_EXISTS:PkgConfig::open_mpi>)
		endif()
		set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name}
			RUNTIME_OUTPUT_DIRECTORY tests/${group})
		add_dependencies(tests ${target})
	endforeach()
endforeach()

add_library(check_plugin MODULE EXCLUDE_FROM_ALL tests/device/debug/check_library.c)
target_compile_definitions(check_plugin PRIVATE PLUGIN)
target_link_libraries(check_plugin PRIVATE PkgConfig::yonder_dependencies)
set_target_properties(check_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY tests/debug
	EXPORT_COMPILE_COMMANDS OFF)
add_dependencies(debug_check_library check_plugin)
# Unoptimised, the caller in a finding would be an inline function of <infiniband/verbs.h>.
set_source_files_properties(tests/device/debug/check_library.c PROPERTIES COMPILE_OPTIONS -O2)

add_test_helpers(support yonder_copy yonder_static yonder_internals cmocka)
target_include_directories(support_helpers PUBLIC tests)
# cmocka fixes the parameters of a test, and a row of a table may leave its last fields out.
target_compile_options(support_helpers PUBLIC -Wno-unused-parameter
	-Wno-missing-field-initializers -O1)
# A fixed address lets a test hand pointers to its peers.
target_link_options(support_helpers INTERFACE -no-pie -fno-lto)

add_library(debug_helpers INTERFACE)
target_link_libraries(debug_helpers INTERFACE support_helpers)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/test_*.c tests/test_*.sh)
foreach(source ${test_sources})
	add_test_source(${source})
endforeach()

# Debian's Python runs the pytest suite. It can preload ASan's runtime, but not TSan's.
set(pytest bash ${PROJECT_SOURCE_DIR}/tests/python/pytest.sh /usr/bin/python3)
if(NOT YONDER_SANITIZE MATCHES thread)
	register_test(python/suite:shm shm env YONDER_LINK=shm ${pytest} --ignore=test_torch.py)
endif()
if(NOT YONDER_SANITIZE)
	register_test(python/suite:tcp tcp
		${two_hosts} env YONDER_LINK=tcp ${pytest} --ignore=test_torch.py)
	register_profiles(python/data hardware "${pytest};test_data.py")
endif()

add_library(cli_efa MODULE EXCLUDE_FROM_ALL tests/system/cli/shim/efa.c)
target_compile_definitions(cli_efa PRIVATE _GNU_SOURCE)
set_target_properties(cli_efa PROPERTIES LIBRARY_OUTPUT_DIRECTORY tests/cli)
add_dependencies(tests cli_efa)

# This test has the store's sources compiled again, for a simulated disk in place of file.c.
file(GLOB_RECURSE store_sources CONFIGURE_DEPENDS src/store/*.c)
list(FILTER store_sources EXCLUDE REGEX "/file(_system)?\\.c$")
add_library(simulated_store OBJECT EXCLUDE_FROM_ALL ${store_sources})
target_link_libraries(simulated_store PRIVATE yonder_internals yonder_counted)
target_compile_options(simulated_store PRIVATE -O0 -include ${PROJECT_SOURCE_DIR}/tests/fault/crash/intercept.h)
set_target_properties(simulated_store PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(crash_test_power_shm PRIVATE simulated_store)
target_link_libraries(crash_test_alter_shm PRIVATE simulated_store)

target_link_libraries(debug_test_capture_parser_shm PRIVATE yonder_cli)
target_link_libraries(network_test_cut_off_tcp PRIVATE process_helpers)
target_link_libraries(stress_test_races PRIVATE core_helpers)

# The mixed test preloads this into the server, ahead of any sanitizer.
add_library(mixed_disk MODULE EXCLUDE_FROM_ALL tests/fault/mixed/shim/disk.c)
target_compile_definitions(mixed_disk PRIVATE _GNU_SOURCE)
target_compile_options(mixed_disk PRIVATE -fno-sanitize=all)
target_link_options(mixed_disk PRIVATE -fno-sanitize=all)
set_target_properties(mixed_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY tests/mixed)
target_compile_definitions(mixed_helpers PRIVATE DISK_SHIM="$<TARGET_FILE:mixed_disk>"
	BUILT_COMMAND="$<TARGET_FILE:yonder>")
add_dependencies(mixed_test_model mixed_disk yonder)

# The sweep stands between the library and the C library.
set(wrappers ${PROJECT_SOURCE_DIR}/tests/fault/sweep/wrappers.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${wrappers})
file(STRINGS ${wrappers} wrapped REGEX "^WRAP")
list(TRANSFORM wrapped REPLACE "^WRAP[A-Z_]*\\(([A-Za-z0-9_]+).*" "LINKER:--wrap=\\1")
target_link_options(sweep_test_every_call PRIVATE ${wrapped})

foreach(call malloc calloc aligned_alloc realloc reallocarray)
	target_link_options(store_test_post_allocations PRIVATE LINKER:--wrap=${call})
endforeach()
