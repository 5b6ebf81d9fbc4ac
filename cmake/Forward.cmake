# libyonder-forward, which is built where MPI and PnetCDF are found.

option(YONDER_FORWARD "Build libyonder-forward, if MPI and PnetCDF are found"
	${PROJECT_IS_TOP_LEVEL})
if(YONDER_FORWARD)
	yonder_import_module(yonder_pnetcdf pnetcdf)
	if(yonder_pnetcdf_FOUND)
		find_package(MPI QUIET COMPONENTS C)
	endif()
endif()
if(NOT YONDER_FORWARD OR NOT yonder_pnetcdf_FOUND OR NOT MPI_C_FOUND)
	message(STATUS "libyonder-forward is left out: it needs YONDER_FORWARD, MPI and PnetCDF")
	return()
endif()

# A package that is found may still lack its header or library, or suit another MPI.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::yonder_pnetcdf MPI::MPI_C)
check_c_source_compiles("#include <pnetcdf.h>
	int main(void) { int id; return ncmpi_open(MPI_COMM_WORLD, 0, 0, MPI_INFO_NULL, &id); }"
	yonder_pnetcdf_links)
unset(CMAKE_REQUIRED_LIBRARIES)
if(NOT yonder_pnetcdf_links)
	unset(yonder_pnetcdf_links CACHE) # so that the next run sees a repair
	unset(yonder_pnetcdf_FOUND CACHE)
	message(WARNING "libyonder-forward is left out: MPI and PnetCDF were found, but a program "
		"that uses them does not build. The compiler's message is in CMake's log, in "
		"${CMAKE_BINARY_DIR}/CMakeFiles.")
	return()
endif()

# It uses the public API, and its own copy of two helpers that libyonder does not export.
add_library(yonder_forward SHARED ${forward_sources} src/base/fd.c src/base/signals.c)
target_include_directories(yonder_forward PRIVATE src)
target_compile_definitions(yonder_forward PRIVATE _GNU_SOURCE _FILE_OFFSET_BITS=64)
target_link_libraries(yonder_forward PRIVATE yonder_counted Threads::Threads
	PUBLIC yonder_shared PkgConfig::yonder_pnetcdf MPI::MPI_C)
set_target_properties(yonder_forward PROPERTIES OUTPUT_NAME yonder-forward
	C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN)
yonder_version_library(yonder_forward cmake/libyonder-forward.map)
yonder_publish(yonder_forward forward)
