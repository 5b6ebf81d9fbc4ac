cmake_minimum_required(VERSION 3.21)

file(STRINGS include/yonder/base.h version REGEX "^#define YD_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
project(yonder VERSION ${version} LANGUAGES C
	DESCRIPTION "Read, write and persist another process's memory")

# This may be part of another project. So, but for the tests', every target's and cached variable's
# name begins with "yonder".
option(YONDER_INSTALL "Take part in `cmake --install`" ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL)
	option(BUILD_TESTING "Build the examples, the benchmarks and the tests" ON)
else()
	set(BUILD_TESTING OFF) # in this directory only
endif()

include(GNUInstallDirs)
include(cmake/Flags.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(yonder_dependencies REQUIRED IMPORTED_TARGET
	libibverbs librdmacm libisal libxxhash libssl>=3 libcrypto>=3)
include(cmake/Minimums.cmake)
include(cmake/yonder-import.cmake)

# Linking this lets a program of the project include the library's internal headers.
add_library(yonder_internals INTERFACE)
target_include_directories(yonder_internals INTERFACE include src)
target_compile_definitions(yonder_internals INTERFACE _GNU_SOURCE _FILE_OFFSET_BITS=64
	YD_BUILD_VERSION="${PROJECT_VERSION}")
target_link_libraries(yonder_internals INTERFACE PkgConfig::yonder_dependencies Threads::Threads m)

# ---- libyonder: compiled once, for both forms ----

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.c)
file(GLOB_RECURSE copy_sources CONFIGURE_DEPENDS src/copy/*.c)
file(GLOB_RECURSE soft_sources CONFIGURE_DEPENDS src/base/*.c src/soft/*.c)
file(GLOB preload_sources CONFIGURE_DEPENDS src/preload/*.c)
file(GLOB forward_sources CONFIGURE_DEPENDS src/forward/*.c)
file(GLOB fortran_sources CONFIGURE_DEPENDS src/fortran/*.c)
file(GLOB python_sources CONFIGURE_DEPENDS src/python/*.c)
list(REMOVE_ITEM library_sources ${cli_sources} ${copy_sources} ${soft_sources}
	${preload_sources} ${forward_sources} ${fortran_sources} ${python_sources})

foreach(part soft library preload)
	add_library(yonder_${part}_objects OBJECT ${${part}_sources})
	target_link_libraries(yonder_${part}_objects PRIVATE yonder_internals yonder_optimised)
	set_target_properties(yonder_${part}_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
		C_VISIBILITY_PRESET hidden)
endforeach()

set(objects $<TARGET_OBJECTS:yonder_soft_objects> $<TARGET_OBJECTS:yonder_library_objects>)
add_library(yonder_static STATIC ${objects})
add_library(yonder_shared SHARED ${objects})
foreach(library yonder_static yonder_shared)
	target_include_directories(${library} INTERFACE
		$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
	target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:yonder_internals>)
	set_target_properties(${library} PROPERTIES OUTPUT_NAME yonder)
endforeach()

# Gives a shared library its soname, and exports the names that the version script lists.
function(yonder_version_library target script)
	set(script ${PROJECT_SOURCE_DIR}/${script})
	target_link_options(${target} PRIVATE LINKER:--version-script=${script}
		LINKER:--no-undefined-version)
	set_target_properties(${target} PROPERTIES LINK_DEPENDS ${script}
		VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endfunction()

# Users know the target as yonder::NAME, both here and once it is installed.
function(yonder_publish target name)
	get_target_property(type ${target} TYPE)
	if(type STREQUAL EXECUTABLE)
		add_executable(yonder::${name} ALIAS ${target})
	else()
		add_library(yonder::${name} ALIAS ${target})
	endif()
	set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
endfunction()

yonder_publish(yonder_shared yonder)
yonder_publish(yonder_static static)
yonder_version_library(yonder_shared cmake/libyonder.map)
target_link_libraries(yonder_shared PRIVATE yonder_optimised)
# The engine thread may outlive a dlclose(), so the code stays loaded.
target_link_options(yonder_shared PRIVATE LINKER:-z,nodelete)

include(cmake/Preload.cmake)
include(cmake/Forward.cmake)
include(cmake/Fortran.cmake)
include(cmake/Python.cmake)

# ---- The command ----

add_library(yonder_copy STATIC ${copy_sources})
target_link_libraries(yonder_copy PUBLIC yonder_static yonder_internals PRIVATE yonder_optimised)

list(FILTER cli_sources EXCLUDE REGEX "/src/cli/main\\.c$")
add_library(yonder_cli STATIC ${cli_sources})
target_link_libraries(yonder_cli PUBLIC yonder_copy yonder_static yonder_internals yonder_optimised)
set_source_files_properties(src/cli/run/files.c PROPERTIES COMPILE_DEFINITIONS
	"YD_PRELOAD_BUILT=\"${preload_built}\";YD_PRELOAD_INSTALLED=\"${preload_from_command}\"")

add_executable(yonder src/cli/main.c)
add_dependencies(yonder yonder_preload)
target_link_libraries(yonder PRIVATE yonder_cli)
yonder_publish(yonder command)
# It finds the preloaded library beside itself. The expression keeps a configuration's name out.
set_target_properties(yonder PROPERTIES RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}>)

if(YONDER_INSTALL)
	include(cmake/Install.cmake)
	include(cmake/Manual.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL AND YONDER_INSTALL)
	include(cmake/Deb.cmake)
endif()
if(BUILD_TESTING)
	include(cmake/Programs.cmake)
	include(cmake/Tests.cmake)
	include(cmake/ForwardPrograms.cmake)
	include(cmake/Fuzz.cmake)
endif()
