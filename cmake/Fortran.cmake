# The Fortran module, which is built where gfortran and MPI's and PnetCDF's modules are found.

option(YONDER_FORTRAN "Build libyonder-forward's Fortran module, if it can be built" ON)

macro(yonder_leave_fortran_out need)
	message(STATUS "The Fortran module is left out: it needs ${need}")
	return()
endmacro()

if(NOT YONDER_FORTRAN OR NOT TARGET yonder_forward)
	yonder_leave_fortran_out("YONDER_FORTRAN and libyonder-forward")
endif()

include(CheckLanguage)
check_language(Fortran)
if(NOT CMAKE_Fortran_COMPILER)
	unset(CMAKE_Fortran_COMPILER CACHE) # so that the next run looks again
	yonder_leave_fortran_out(gfortran)
endif()
enable_language(Fortran)
# Earlier releases get C descriptors wrong.
if(NOT CMAKE_Fortran_COMPILER_ID STREQUAL GNU OR CMAKE_Fortran_COMPILER_VERSION VERSION_LESS 12)
	yonder_leave_fortran_out("gfortran 12 or later")
endif()

execute_process(COMMAND ${CMAKE_Fortran_COMPILER} -print-file-name=include/ISO_Fortran_binding.h
	OUTPUT_VARIABLE descriptor_header OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT IS_ABSOLUTE "${descriptor_header}")
	yonder_leave_fortran_out("gfortran's ISO_Fortran_binding.h")
endif()

find_package(MPI QUIET COMPONENTS C Fortran)
if(NOT MPI_Fortran_FOUND)
	yonder_leave_fortran_out("MPI's Fortran bindings")
endif()

# pnetcdf.pc does not say where the module is. Debian keeps it apart from the header.
find_path(yonder_pnetcdf_modules pnetcdf.mod
	HINTS ${yonder_pnetcdf_INCLUDE_DIRS} ${yonder_pnetcdf_INCLUDEDIR}
	PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/fortran ${MPI_Fortran_MODULE_DIR}
	PATH_SUFFIXES gfortran-mod-16 gfortran-mod-15)
if(NOT yonder_pnetcdf_modules)
	yonder_leave_fortran_out("PnetCDF's Fortran module")
endif()

include(CheckSourceCompiles)
set(CMAKE_REQUIRED_LIBRARIES MPI::MPI_Fortran)
set(CMAKE_REQUIRED_INCLUDES ${yonder_pnetcdf_modules})
check_source_compiles(Fortran "use mpi_f08\nuse pnetcdf, only: nf90_empi\ncall MPI_Init()\nend"
	yonder_fortran_links SRC_EXT f90)
unset(CMAKE_REQUIRED_LIBRARIES)
unset(CMAKE_REQUIRED_INCLUDES)
if(NOT yonder_fortran_links)
	unset(yonder_fortran_links CACHE)
	yonder_leave_fortran_out("modules mpi_f08 and pnetcdf that this gfortran can read")
endif()

# The directory's compile options are the C compiler's, which may be clang, so they are replaced.
# The C compiler links, since it alone knows its sanitizers' runtime and the link options.
function(yonder_compile_as_fortran target)
	get_target_property(sources ${target} SOURCES)
	list(FILTER sources INCLUDE REGEX "\\.f90$")
	set_source_files_properties(${sources} PROPERTIES Fortran_PREPROCESS OFF)
	set(options -std=f2018 -Wall -Wextra -fimplicit-none -fstack-protector-strong)
	if(YONDER_WERROR)
		list(APPEND options -Werror)
	endif()
	if(YONDER_SANITIZE)
		list(APPEND options -fcheck=bounds,pointer)
	endif()
	set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${options}" LINKER_LANGUAGE C
		Fortran_MODULE_DIRECTORY ${PROJECT_BINARY_DIR}/fortran/${target})
	# gfortran looks for modules in no system directory, and CMake would drop -I/usr/include.
	target_compile_options(${target} PRIVATE -I${yonder_pnetcdf_modules})
endfunction()

# A copy, since the header's directory has others that only GCC can read.
configure_file(${descriptor_header} fortran/include/ISO_Fortran_binding.h COPYONLY)
add_library(yonder_fortran_objects OBJECT ${fortran_sources})
target_include_directories(yonder_fortran_objects PRIVATE src)
target_include_directories(yonder_fortran_objects SYSTEM PRIVATE
	${PROJECT_BINARY_DIR}/fortran/include)
target_link_libraries(yonder_fortran_objects PRIVATE yonder_forward yonder_counted)
set_target_properties(yonder_fortran_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
	C_VISIBILITY_PRESET hidden)

set(fortran_module_folder ${PROJECT_BINARY_DIR}/fortran/yonder_forward_fortran)
add_library(yonder_forward_fortran SHARED src/fortran/interfaces.f90 src/fortran/typed.F90
	src/fortran/yonder_forward.f90 $<TARGET_OBJECTS:yonder_fortran_objects>)
yonder_compile_as_fortran(yonder_forward_fortran)
target_include_directories(yonder_forward_fortran INTERFACE
	$<BUILD_INTERFACE:${fortran_module_folder}>)
target_link_libraries(yonder_forward_fortran PUBLIC MPI::MPI_Fortran
	PRIVATE $<BUILD_INTERFACE:yonder_forward>)
set_target_properties(yonder_forward_fortran PROPERTIES OUTPUT_NAME yonder-forward-fortran
	INSTALL_RPATH $ORIGIN)
target_link_options(yonder_forward_fortran PRIVATE LINKER:-z,nodelete) # MPI_Finalize calls back
yonder_version_library(yonder_forward_fortran cmake/libyonder-forward-fortran.map)
yonder_publish(yonder_forward_fortran forward_fortran)
