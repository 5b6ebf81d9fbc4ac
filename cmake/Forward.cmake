# libyonder-forward, which is built where MPI and PnetCDF are found. Programs link yonder_forward.

option(YONDER_FORWARD "Build libyonder-forward, if MPI and PnetCDF are found" ON)
if(YONDER_FORWARD)
	pkg_check_modules(pnetcdf QUIET IMPORTED_TARGET pnetcdf)
	if(pnetcdf_FOUND)
		find_package(MPI QUIET COMPONENTS C)
	endif()
endif()
if(NOT YONDER_FORWARD OR NOT pnetcdf_FOUND OR NOT MPI_C_FOUND)
	message(STATUS "libyonder-forward is left out: it needs YONDER_FORWARD, MPI and PnetCDF")
	return()
endif()

add_library(yonder_forward SHARED ${forward_sources})
target_include_directories(yonder_forward PRIVATE src)
target_compile_definitions(yonder_forward PRIVATE _GNU_SOURCE _FILE_OFFSET_BITS=64)
target_link_libraries(yonder_forward PRIVATE counted Threads::Threads
	PUBLIC yonder_shared PkgConfig::pnetcdf MPI::MPI_C)
target_link_options(yonder_forward PRIVATE LINKER:--version-script=${version_script})
set_target_properties(yonder_forward PROPERTIES OUTPUT_NAME yonder-forward
	C_VISIBILITY_PRESET hidden LINK_DEPENDS ${version_script} INSTALL_RPATH $ORIGIN
	VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
