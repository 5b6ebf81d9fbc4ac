# The Debian packages that `cpack` makes: yonder, and one for each optional part that is built.

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Yonder authors" CACHE STRING "The packages' Maintainer field")
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/deb-tidy.cmake)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR})

# CPack's own shlibs file would offer the preloaded libibverbs.so.1 in place of rdma-core's.
function(yonder_add_deb component package description)
	set(control ${PROJECT_BINARY_DIR}/control/${package})
	file(CONFIGURE OUTPUT ${control}/shlibs
		CONTENT "lib${package} ${PROJECT_VERSION_MAJOR} ${package} (>= ${PROJECT_VERSION})\n")
	file(CONFIGURE OUTPUT ${control}/triggers CONTENT "activate-noawait ldconfig\n")
	set(CPACK_DEBIAN_${component}_PACKAGE_CONTROL_EXTRA ${control}/shlibs ${control}/triggers
		PARENT_SCOPE)
	set(CPACK_DEBIAN_${component}_PACKAGE_NAME ${package} PARENT_SCOPE)
	set(CPACK_DEBIAN_${component}_DESCRIPTION ${description} PARENT_SCOPE)
endfunction()

yonder_add_deb(YONDER yonder
	"An RDMA library, a software RDMA device and a durable memory server.")
# Adapters need their drivers, and only libyonder.a needs the others.
set(CPACK_DEBIAN_YONDER_PACKAGE_RECOMMENDS ibverbs-providers)
set(CPACK_DEBIAN_YONDER_PACKAGE_SUGGESTS
	"libibverbs-dev, librdmacm-dev, libisal-dev, libxxhash-dev, libssl-dev")

yonder_add_deb(FORWARD yonder-forward
	"A library that forwards an MPI program's netCDF output to I/O ranks.")
set(CPACK_DEBIAN_FORWARD_PACKAGE_DEPENDS
	"yonder (= ${PROJECT_VERSION}), libpnetcdf-dev, mpi-default-dev | libopenmpi-dev")

yonder_add_deb(FORTRAN yonder-forward-fortran "The Fortran module of yonder-forward.")
set(CPACK_DEBIAN_FORTRAN_PACKAGE_DEPENDS "yonder-forward (= ${PROJECT_VERSION}), gfortran")

set(CPACK_DEBIAN_PYTHON_PACKAGE_NAME python3-yonder)
set(CPACK_DEBIAN_PYTHON_DESCRIPTION "A Python package that uses arrays and tensors as remote memory.")
set(CPACK_DEBIAN_PYTHON_PACKAGE_SECTION python)
set(CPACK_DEBIAN_PYTHON_PACKAGE_DEPENDS "python3 (>= 3.11)")
set(CPACK_DEBIAN_PYTHON_PACKAGE_RECOMMENDS ibverbs-providers)
set(CPACK_DEBIAN_PYTHON_PACKAGE_SUGGESTS python3-numpy)
set(CPACK_DEBIAN_PYTHON_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/packaging/python3-yonder/postinst
	${PROJECT_SOURCE_DIR}/packaging/python3-yonder/prerm)

include(CPack)
