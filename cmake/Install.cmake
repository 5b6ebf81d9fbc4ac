# What `cmake --install` installs. No file holds the prefix, so an installed tree can be moved.

include(CMakePackageConfigHelpers)

# Each component becomes a Debian package. Only "forward" and "fortran" need MPI.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME yonder)
set(pkgconfig_folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/yonder)

# Named by flags and not as packages, which users of the shared library would have to install too.
set(static_needs ${yonder_dependencies_LDFLAGS} -pthread -lm)
foreach(flag ${static_needs})
	target_link_libraries(yonder_static INTERFACE $<INSTALL_INTERFACE:${flag}>)
endforeach()
list(JOIN static_needs " " static_needs)

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
	${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/yonder.pc.in yonder.pc @ONLY)
write_basic_package_version_file(yonder-config-version.cmake COMPATIBILITY SameMajorVersion)

install(TARGETS yonder yonder_shared yonder_static EXPORT yonder-targets
	INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${preload_folder}/ DESTINATION ${preload_installed})
install(DIRECTORY include/ TYPE INCLUDE PATTERN forward.h EXCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/yonder.pc DESTINATION ${pkgconfig_folder})
install(EXPORT yonder-targets NAMESPACE yonder:: DESTINATION ${package_folder})
install(FILES cmake/yonder-config.cmake ${PROJECT_BINARY_DIR}/yonder-config-version.cmake
	DESTINATION ${package_folder})
install(FILES packaging/yonder@.service DESTINATION lib/systemd/system)
install(FILES packaging/completion.bash RENAME yonder
	DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES LICENSE RENAME copyright DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/yonder)
# Optional, since a vendored copy of the sources may leave tests/ out.
install(FILES tests/device/debug/failover.c OPTIONAL
	DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/yonder/examples)

if(TARGET yonder_forward)
	configure_file(cmake/yonder-forward.pc.in yonder-forward.pc @ONLY)
	install(TARGETS yonder_forward EXPORT yonder-forward COMPONENT forward)
	install(FILES include/yonder/forward.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/yonder
		COMPONENT forward)
	install(FILES ${PROJECT_BINARY_DIR}/yonder-forward.pc DESTINATION ${pkgconfig_folder}
		COMPONENT forward)
	install(FILES cmake/yonder-import.cmake DESTINATION ${package_folder} COMPONENT forward)
	install(EXPORT yonder-forward NAMESPACE yonder:: DESTINATION ${package_folder}
		COMPONENT forward)
	install(FILES LICENSE RENAME copyright
		DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/yonder-forward COMPONENT forward)
endif()

# A .mod file suits few compilers, so the sources are installed beside it.
if(TARGET yonder_forward_fortran)
	set(fortran_folder ${CMAKE_INSTALL_LIBDIR}/yonder/fortran)
	configure_file(cmake/yonder-forward-fortran.pc.in yonder-forward-fortran.pc @ONLY)
	# yonder-forward.cmake would include an export whose name began with its own.
	install(TARGETS yonder_forward_fortran EXPORT yonder-fortran COMPONENT fortran
		INCLUDES DESTINATION ${fortran_folder})
	install(DIRECTORY src/fortran/ DESTINATION ${fortran_folder} COMPONENT fortran)
	install(FILES ${fortran_module_folder}/yonder_forward.mod DESTINATION ${fortran_folder}
		COMPONENT fortran)
	install(FILES ${PROJECT_BINARY_DIR}/yonder-forward-fortran.pc DESTINATION ${pkgconfig_folder}
		COMPONENT fortran)
	install(EXPORT yonder-fortran NAMESPACE yonder:: DESTINATION ${package_folder}
		COMPONENT fortran)
	install(FILES LICENSE RENAME copyright
		DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/yonder-forward-fortran COMPONENT fortran)
endif()
