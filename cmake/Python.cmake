# The Python package, which is built into python/yonder where Python's headers are found.

option(YONDER_PYTHON "Build the Python package, if Python 3.11 or later and its headers are found"
	${PROJECT_IS_TOP_LEVEL})
if(YONDER_PYTHON)
	find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
endif()
if(NOT YONDER_PYTHON OR NOT Python_Development.Module_FOUND)
	if(SKBUILD)
		message(FATAL_ERROR "The wheel needs Python 3.11 or later, with its headers")
	endif()
	message(STATUS "The Python package is left out: it needs YONDER_PYTHON and Python's headers")
	return()
endif()

set(python_folder ${PROJECT_BINARY_DIR}/python/yonder)

# The extension holds its own copy of the library, and exports none of it. Before CMake 3.26,
# Python_add_library() does not know the stable ABI.
add_library(yonder_python MODULE ${python_sources} ${objects})
target_compile_definitions(yonder_python PRIVATE Py_LIMITED_API=0x030b0000)
target_link_libraries(yonder_python PRIVATE Python::Module yonder_internals yonder_optimised)
set(script ${PROJECT_SOURCE_DIR}/cmake/python.map)
target_link_options(yonder_python PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
set_target_properties(yonder_python PROPERTIES PREFIX "" OUTPUT_NAME _yonder SUFFIX .abi3.so
	LIBRARY_OUTPUT_DIRECTORY $<1:${python_folder}> C_VISIBILITY_PRESET hidden
	LINK_DEPENDS ${script})

file(GLOB python_files CONFIGURE_DEPENDS python/yonder/*.py python/yonder/*.pyi
	python/yonder/py.typed)
foreach(file ${python_files})
	cmake_path(GET file FILENAME name)
	add_custom_command(OUTPUT ${python_folder}/${name} DEPENDS ${file} VERBATIM
		COMMAND ${CMAKE_COMMAND} -E copy ${file} ${python_folder}/${name})
	target_sources(yonder_python PRIVATE ${python_folder}/${name})
endforeach()

set(YONDER_PYTHON_DIR "" CACHE STRING
	"Where the Python package is installed, below the prefix; if empty, where Python looks")
if(SKBUILD)
	set(YONDER_PYTHON_DIR .) # the root of the wheel
endif()
if(YONDER_INSTALL OR SKBUILD)
	# The default depends on the prefix, which `cmake --install` may change.
	configure_file(cmake/python-directory.cmake.in python-directory.cmake @ONLY)
	install(SCRIPT ${PROJECT_BINARY_DIR}/python-directory.cmake COMPONENT python)
	install(TARGETS yonder_python DESTINATION "\${yonder_python_dir}/yonder" COMPONENT python)
	install(FILES ${python_files} DESTINATION "\${yonder_python_dir}/yonder" COMPONENT python)
endif()
if(YONDER_INSTALL)
	install(FILES LICENSE RENAME copyright COMPONENT python
		DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/python3-yonder)
endif()
