# find_package(yonder) gives yonder::yonder, yonder::static and yonder::command.
# COMPONENTS forward adds yonder::forward, and COMPONENTS forward_fortran yonder::forward_fortran.

include(${CMAKE_CURRENT_LIST_DIR}/yonder-targets.cmake)

if("forward" IN_LIST yonder_FIND_COMPONENTS AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/yonder-forward.cmake)
	find_package(MPI QUIET COMPONENTS C)
	find_package(PkgConfig QUIET)
	if(PKG_CONFIG_FOUND)
		include(${CMAKE_CURRENT_LIST_DIR}/yonder-import.cmake)
		yonder_import_module(yonder_pnetcdf pnetcdf)
	endif()
	if(MPI_C_FOUND AND yonder_pnetcdf_FOUND)
		include(${CMAKE_CURRENT_LIST_DIR}/yonder-forward.cmake)
		set(yonder_forward_FOUND TRUE)
	endif()
endif()

if("forward_fortran" IN_LIST yonder_FIND_COMPONENTS AND CMAKE_Fortran_COMPILER_LOADED AND
   EXISTS ${CMAKE_CURRENT_LIST_DIR}/yonder-fortran.cmake)
	find_package(MPI QUIET COMPONENTS Fortran)
	if(MPI_Fortran_FOUND)
		include(${CMAKE_CURRENT_LIST_DIR}/yonder-fortran.cmake)
		set(yonder_forward_fortran_FOUND TRUE)
	endif()
endif()

foreach(yonder_component IN LISTS yonder_FIND_COMPONENTS)
	if(yonder_FIND_REQUIRED_${yonder_component} AND NOT yonder_${yonder_component}_FOUND)
		set(yonder_FOUND FALSE)
		string(CONCAT yonder_NOT_FOUND_MESSAGE "The component '${yonder_component}' is missing. "
			"There are 'forward', which needs libyonder-forward, MPI and PnetCDF, and "
			"'forward_fortran', which also needs the Fortran module and that language enabled.")
	endif()
endforeach()
