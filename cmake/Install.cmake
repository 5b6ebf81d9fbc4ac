# What `cmake --install` installs.

list(JOIN packages " " required_packages)
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
	${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/yonder.pc.in yonder.pc @ONLY)

install(TARGETS yonder yonder_shared yonder_static)
install(DIRECTORY ${PROJECT_BINARY_DIR}/${preload_built}/ DESTINATION ${preload_installed})
install(DIRECTORY include/ TYPE INCLUDE PATTERN forward.h EXCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/yonder.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET yonder_forward)
	configure_file(cmake/yonder-forward.pc.in yonder-forward.pc @ONLY)
	install(TARGETS yonder_forward)
	install(FILES include/yonder/forward.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/yonder)
	install(FILES ${PROJECT_BINARY_DIR}/yonder-forward.pc
		DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
