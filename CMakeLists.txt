cmake_minimum_required(VERSION 3.20)
project(yonder VERSION 0.1.0 LANGUAGES C
	DESCRIPTION "Read, write and persist another process's memory")

include(GNUInstallDirs)
include(cmake/Flags.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
set(packages libibverbs librdmacm libisal libxxhash libsodium)
pkg_check_modules(dependencies REQUIRED IMPORTED_TARGET ${packages})

# Linking this lets a program of the project include the library's internal headers.
add_library(internals INTERFACE)
target_include_directories(internals INTERFACE include src)
target_compile_definitions(internals INTERFACE _GNU_SOURCE _FILE_OFFSET_BITS=64
	YD_BUILD_VERSION="${PROJECT_VERSION}")
target_link_libraries(internals INTERFACE PkgConfig::dependencies Threads::Threads m)

# ---- libyonder: compiled once, for both forms ----

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.c)
file(GLOB_RECURSE soft_sources CONFIGURE_DEPENDS src/base/*.c src/soft/*.c)
file(GLOB preload_sources CONFIGURE_DEPENDS src/preload/*.c)
file(GLOB forward_sources CONFIGURE_DEPENDS src/forward/*.c)
list(REMOVE_ITEM library_sources ${cli_sources} ${soft_sources} ${preload_sources}
	${forward_sources})

foreach(part soft library preload)
	add_library(${part}_objects OBJECT ${${part}_sources})
	target_link_libraries(${part}_objects PRIVATE internals optimised)
	set_target_properties(${part}_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
		C_VISIBILITY_PRESET hidden)
endforeach()

set(objects $<TARGET_OBJECTS:soft_objects> $<TARGET_OBJECTS:library_objects>)
add_library(yonder_static STATIC ${objects})
add_library(yonder_shared SHARED ${objects})
foreach(library yonder_static yonder_shared)
	target_include_directories(${library} INTERFACE include)
	target_link_libraries(${library} PRIVATE internals)
	set_target_properties(${library} PROPERTIES OUTPUT_NAME yonder)
endforeach()

set(version_script ${PROJECT_SOURCE_DIR}/cmake/libyonder.map)
target_link_libraries(yonder_shared PRIVATE optimised)
# The engine thread may outlive a dlclose(), so the code stays loaded.
target_link_options(yonder_shared PRIVATE LINKER:--version-script=${version_script}
	LINKER:-z,nodelete)
set_target_properties(yonder_shared PROPERTIES LINK_DEPENDS ${version_script}
	VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

include(cmake/Preload.cmake)
include(cmake/Forward.cmake)

# ---- Programs ----

list(FILTER cli_sources EXCLUDE REGEX "/src/cli/main\\.c$")
add_library(cli STATIC ${cli_sources} src/preload/environment.c)
target_link_libraries(cli PUBLIC yonder_static internals optimised)
set_source_files_properties(src/cli/run/folder.c PROPERTIES COMPILE_DEFINITIONS
	"YD_PRELOAD_BUILT=\"${preload_built}\";YD_PRELOAD_INSTALLED=\"${preload_from_command}\"")

add_executable(yonder src/cli/main.c)
add_dependencies(yonder preload)
target_link_libraries(yonder PRIVATE cli)

file(GLOB benchmarks CONFIGURE_DEPENDS bench/*.c)
foreach(source ${benchmarks})
	cmake_path(GET source STEM name)
	add_executable(yonder-${name} ${source})
	target_link_libraries(yonder-${name} PRIVATE cli)
endforeach()
target_sources(yonder-heap PRIVATE bench/support/rounds.c)
target_sources(yonder-overhead PRIVATE bench/support/rounds.c)
target_sources(yonder-scale PRIVATE bench/support/rounds.c)
target_sources(yonder-store PRIVATE bench/support/rounds.c)
target_sources(yonder-lock PRIVATE bench/support/rounds.c)
target_sources(yonder-commit PRIVATE bench/support/rounds.c)
foreach(allocator malloc calloc realloc reallocarray aligned_alloc posix_memalign)
	target_link_options(yonder-overhead PRIVATE LINKER:--wrap=${allocator})
endforeach()

# Examples get what users get: the public headers and the shared library.
file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
foreach(source ${examples})
	cmake_path(GET source STEM name)
	add_executable(example_${name} ${source})
	target_link_libraries(example_${name} PRIVATE yonder_shared Threads::Threads)
	set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name}
		RUNTIME_OUTPUT_DIRECTORY examples)
endforeach()

include(cmake/Install.cmake)
include(cmake/Tests.cmake)
include(cmake/Fuzz.cmake)
