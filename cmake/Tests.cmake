# Finds the tests by their names; docs/testing.md has the rules. The target "tests" builds them.

enable_testing()
add_custom_target(tests)

set(time_limit 120)
set(two_hosts ${PROJECT_SOURCE_DIR}/tests/support/two-hosts)
set(test_environment YONDER=${PROJECT_BINARY_DIR}/yonder YONDER_BUILD=${PROJECT_BINARY_DIR}
	YONDER_SANITIZE=${YONDER_SANITIZE} UBSAN_OPTIONS=print_stacktrace=1
	"TSAN_OPTIONS=halt_on_error=1 second_deadlock_stack=1 atexit_sleep_ms=0")

# The programs of these folders open no connection, so the link makes no difference to them.
set(linkless_folders base support)
# Those of these folders do not run on the kernel's devices.
set(software_folders soft system)

function(register_test name label)
	add_test(NAME ${name} COMMAND ${ARGN})
	set_tests_properties(${name} PROPERTIES TIMEOUT ${time_limit} LABELS ${label}
		ENVIRONMENT "${test_environment}")
endfunction()

function(register_program folder name program)
	if(folder IN_LIST linkless_folders)
		register_test(${folder}/${name} once ${program})
		return()
	endif()
	if(NOT name MATCHES "_tcp$")
		register_test(${folder}/${name}:shm shm env YONDER_LINK=shm ${program})
	endif()
	if(NOT name MATCHES "_shm$")
		register_test(${folder}/${name}:tcp tcp ${two_hosts} env YONDER_LINK=tcp ${program})
	endif()
	# Only `ctest -C hardware` sees these.
	if(NOT name MATCHES "_(shm|tcp)$" AND NOT folder IN_LIST software_folders)
		register_test(${folder}/${name}:hardware hardware env YONDER_LINK=hardware ${program}
			CONFIGURATIONS hardware)
	endif()
endfunction()

# Builds tests/FOLDER/test_NAME as the target FOLDER_test_NAME.
function(add_test_program folder source)
	cmake_path(GET source STEM stem)
	set(target ${folder}_${stem})
	add_executable(${target} EXCLUDE_FROM_ALL ${source})
	target_link_libraries(${target} PRIVATE ${folder}_helpers)
	set_target_properties(${target} PROPERTIES OUTPUT_NAME ${stem}
		RUNTIME_OUTPUT_DIRECTORY tests/${folder})
	add_dependencies(tests ${target})
	string(REGEX REPLACE "^test_" "" name ${stem})
	register_program(${folder} ${name} $<TARGET_FILE:${target}>)
endfunction()

# The folder's other C files, as the library FOLDER_helpers.
function(add_test_helpers folder)
	file(GLOB sources CONFIGURE_DEPENDS tests/${folder}/*.c)
	list(FILTER sources EXCLUDE REGEX "/test_[^/]*$")
	if(sources)
		add_library(${folder}_helpers STATIC EXCLUDE_FROM_ALL ${sources})
		target_link_libraries(${folder}_helpers PUBLIC ${ARGN})
	else()
		add_library(${folder}_helpers INTERFACE)
		target_link_libraries(${folder}_helpers INTERFACE ${ARGN})
	endif()
endfunction()

add_test_helpers(support yonder_static internals cmocka)
target_include_directories(support_helpers PUBLIC tests)
# cmocka fixes the parameters of a test, and a row of a table may leave its last fields out.
target_compile_options(support_helpers PUBLIC -Wno-unused-parameter
	-Wno-missing-field-initializers -O1)
# A fixed address lets a test hand pointers to its peers.
target_link_options(support_helpers INTERFACE -no-pie -fno-lto)

file(GLOB test_sources CONFIGURE_DEPENDS tests/*/test_*.c tests/*/test_*.sh)
foreach(source ${test_sources})
	string(REGEX MATCH "([^/]+)/test_([^/]+)\\.(c|sh)$" matched ${source})
	set(folder ${CMAKE_MATCH_1})
	if(CMAKE_MATCH_3 STREQUAL sh)
		register_test(${folder}/${CMAKE_MATCH_2} once bash ${source})
		continue()
	endif()
	if(NOT TARGET ${folder}_helpers)
		add_test_helpers(${folder} support_helpers)
	endif()
	add_test_program(${folder} ${source})
endforeach()
