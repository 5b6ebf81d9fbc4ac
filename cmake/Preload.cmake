# The folder that `yonder run` shows to programs:
#
#   libibverbs.so.1                                 the software device, with both libraries' names
#   libibverbs.so, librdmacm.so, librdmacm.so.1     links to it, for dlopen()
#   libsystem-ibverbs.so, libsystem-rdmacm.so       links to the system's libraries, which supply
#                                                   rsockets, helpers and the vendors' private calls

set(preload_built preload)
set(preload_installed ${CMAKE_INSTALL_LIBDIR}/yonder)
file(RELATIVE_PATH preload_from_command ${CMAKE_INSTALL_FULL_BINDIR}
	${CMAKE_INSTALL_FULL_LIBDIR}/yonder)
set(preload_folder ${PROJECT_BINARY_DIR}/${preload_built})

set(private_versions "")
foreach(release RANGE 17 99)
	string(APPEND private_versions "IBVERBS_PRIVATE_${release} { };\n")
endforeach()
configure_file(cmake/preload.map preload.map @ONLY)

# rdma-core fixes the parameters.
target_compile_options(yonder_preload_objects PRIVATE -Wno-unused-parameter)

pkg_check_modules(yonder_isal REQUIRED IMPORTED_TARGET libisal)
add_library(yonder_preload SHARED $<TARGET_OBJECTS:yonder_preload_objects>
	$<TARGET_OBJECTS:yonder_soft_objects>)
target_link_libraries(yonder_preload PRIVATE yonder_optimised PkgConfig::yonder_isal Threads::Threads
	${CMAKE_DL_LIBS})
target_link_options(yonder_preload PRIVATE
	LINKER:--version-script=${PROJECT_BINARY_DIR}/preload.map
	LINKER:-z,nodelete LINKER:--no-as-needed)
set_target_properties(yonder_preload PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1
	LIBRARY_OUTPUT_DIRECTORY $<1:${preload_folder}>
	LINK_DEPENDS ${PROJECT_BINARY_DIR}/preload.map
	BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)

# Makes the device depend on libNAME.so, a link to TARGET. The linker records a library's soname and
# not its file name, so it is given an empty library that has the link's name as its soname.
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int empty;\n")
function(yonder_preload_link name target)
	add_library(yonder_name_${name} SHARED ${PROJECT_BINARY_DIR}/empty.c)
	set_target_properties(yonder_name_${name} PROPERTIES OUTPUT_NAME ${name} ${ARGN}
		LIBRARY_OUTPUT_DIRECTORY sonames)
	target_link_libraries(yonder_preload PRIVATE yonder_name_${name})
	add_custom_command(TARGET yonder_preload POST_BUILD VERBATIM COMMAND ${CMAKE_COMMAND} -E
		create_symlink ${target}
		${preload_folder}/$<TARGET_SONAME_FILE_NAME:yonder_name_${name}>)
endfunction()

# First on itself, or dlopen("librdmacm.so.1") would match the soname of the system's library.
yonder_preload_link(rdmacm libibverbs.so.1 SOVERSION 1)
foreach(name ibverbs rdmacm)
	pkg_get_variable(folder lib${name} libdir)
	yonder_preload_link(system-${name} ${folder}/lib${name}.so.1)
endforeach()
add_custom_command(TARGET yonder_preload POST_BUILD VERBATIM COMMAND ${CMAKE_COMMAND} -E
	create_symlink libibverbs.so.1 ${preload_folder}/librdmacm.so)
