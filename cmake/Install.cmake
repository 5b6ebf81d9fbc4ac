# What `cmake --install` installs.

list(JOIN packages " " required_packages)
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
	${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/yonder.pc.in yonder.pc @ONLY)

install(TARGETS yonder yonder_shared yonder_static)
install(DIRECTORY ${PROJECT_BINARY_DIR}/${preload_built}/ DESTINATION ${preload_installed})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/yonder.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
