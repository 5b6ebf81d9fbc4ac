# The manual: docs/, and the man pages made from the headers' comments and docs/command.md.

# In the order in which yonder(7) presents them.
set(manual_headers core base channel store commit lock heap)
if(TARGET yonder_forward)
	list(APPEND manual_headers forward)
endif()
list(TRANSFORM manual_headers REPLACE ".+" "${PROJECT_SOURCE_DIR}/include/yonder/\\0.h")

set(manual_folder ${PROJECT_BINARY_DIR}/man)
file(GLOB manual_tools CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/man/*)
string(TIMESTAMP manual_date %Y-%m-%d UTC) # obeys SOURCE_DATE_EPOCH

add_custom_command(OUTPUT ${manual_folder}/man1/yonder.1 VERBATIM
	COMMAND sh ${PROJECT_SOURCE_DIR}/tools/man/make-pages ${manual_folder} ${PROJECT_VERSION}
		${manual_date} ${manual_headers}
	DEPENDS ${manual_tools} ${manual_headers} ${PROJECT_SOURCE_DIR}/docs/command.md
	COMMENT "Making the man pages")

set(manual_pages ${PROJECT_BINARY_DIR}/manual)
file(GLOB_RECURSE manual_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*
	${PROJECT_SOURCE_DIR}/examples/*)
file(RELATIVE_PATH manual_to_include ${CMAKE_INSTALL_FULL_DATAROOTDIR}/doc/yonder
	${CMAKE_INSTALL_FULL_INCLUDEDIR})
add_custom_command(OUTPUT ${manual_pages}/tutorial.md VERBATIM
	COMMAND sh ${PROJECT_SOURCE_DIR}/tools/man/copy-manual ${manual_pages} ${manual_to_include}
	DEPENDS ${manual_tools} ${manual_sources}
	COMMENT "Copying the manual")
add_custom_target(yonder_manual ALL
	DEPENDS ${manual_folder}/man1/yonder.1 ${manual_pages}/tutorial.md)

# With docs/internals, which the users' pages link to.
set(manual_installed ${CMAKE_INSTALL_DATAROOTDIR}/doc/yonder)
install(DIRECTORY ${manual_pages}/ DESTINATION ${manual_installed})
install(DIRECTORY ${manual_folder}/ TYPE MAN PATTERN yd_forward_* EXCLUDE)
if(TARGET yonder_forward)
	install(DIRECTORY ${manual_folder}/man3 TYPE MAN COMPONENT forward
		FILES_MATCHING PATTERN yd_forward_*)
endif()
