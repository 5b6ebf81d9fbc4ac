! Output forwarding for Fortran, in the manner of PnetCDF's nf90mpi_ calls; see fortran.md in the
! manual. The calls that take values are in typed.inc, and binding.c does the work.
module yonder_forward
  use, intrinsic :: iso_c_binding, only: c_char, c_f_pointer, c_null_ptr, c_ptr, c_size_t
  use, intrinsic :: iso_fortran_env, only: int32
  use mpi_f08, only: MPI_Comm
  use yonder_forward_binding
  use yonder_forward_int8
  use yonder_forward_int16
  use yonder_forward_int32
  use yonder_forward_int64
  use yonder_forward_real32
  use yonder_forward_real64
  use yonder_forward_text
  ! These are passed on, and not defined again, so that a program can use both modules.
  use pnetcdf, only: nf90_byte, nf90_char, nf90_short, nf90_int, nf90_float, nf90_real, &
    nf90_double, nf90_ubyte, nf90_ushort, nf90_uint, nf90_int64, nf90_uint64, &
    nf90_clobber, nf90_noclobber, nf90_64bit_offset, nf90_64bit_data, nf90_fill, nf90_nofill, &
    nf90_global, nf90_unlimited, nf90mpi_unlimited, &
    nf90_fill_byte, nf90_fill_char, nf90_fill_short, nf90_fill_int, nf90_fill_float, &
    nf90_fill_real, nf90_fill_double, &
    nf90_noerr, nf90_erange, nf90_enotvar, nf90_ebaddim, nf90_ebadid, nf90_einvalcoords, &
    nf90_eedge, nf90_einsuffbuf, nf90_einval, nf90_enoent, nf90_eexist, nf90_eaccess, &
    nf90_eno_space, nf90_equota, nf90_enomem, nf90_empi, nf90_efile
  implicit none (type, external)
  private

  public :: yd_forward, yd_forward_init, yd_forward_finalize, yd_forward_last_error, &
    yd_forward_create, yd_forward_open, yd_forward_sync, yd_forward_close, &
    yd_forward_redef, yd_forward_enddef, yd_forward_def_dim, yd_forward_def_var, &
    yd_forward_put_att, yd_forward_set_fill, yd_forward_def_var_fill, &
    yd_forward_inq_dimid, yd_forward_inq_dimlen, yd_forward_inq_varid, &
    yd_forward_fill_var_rec, yd_forward_put
  public :: nf90_byte, nf90_char, nf90_short, nf90_int, nf90_float, nf90_real, &
    nf90_double, nf90_ubyte, nf90_ushort, nf90_uint, nf90_int64, nf90_uint64, &
    nf90_clobber, nf90_noclobber, nf90_64bit_offset, nf90_64bit_data, nf90_fill, nf90_nofill, &
    nf90_global, nf90_unlimited, nf90mpi_unlimited, &
    nf90_fill_byte, nf90_fill_char, nf90_fill_short, nf90_fill_int, nf90_fill_float, &
    nf90_fill_real, nf90_fill_double, &
    nf90_noerr, nf90_erange, nf90_enotvar, nf90_ebaddim, nf90_ebadid, nf90_einvalcoords, &
    nf90_eedge, nf90_einsuffbuf, nf90_einval, nf90_enoent, nf90_eexist, nf90_eaccess, &
    nf90_eno_space, nf90_equota, nf90_enomem, nf90_empi, nf90_efile

  type :: yd_forward
    private
    type(c_ptr) :: handle = c_null_ptr
  end type yd_forward

  interface yd_forward_init
    module procedure init_mpi, init_mpi_f08
  end interface yd_forward_init

  interface yd_forward_def_dim
    module procedure def_dim_offset, def_dim_int32
  end interface yd_forward_def_dim

  interface yd_forward_def_var
    module procedure def_var_scalar, def_var_vector, def_var_array
  end interface yd_forward_def_var

  interface yd_forward_def_var_fill
    module procedure def_var_fill_mode
  end interface yd_forward_def_var_fill

contains

  function yd_forward_last_error() result(message)
    character(len=:), allocatable :: message
    character(kind=c_char), pointer :: text(:)
    integer(c_size_t) :: length
    type(c_ptr) :: address

    address = yd_fortran_last_error(length)
    call c_f_pointer(address, text, [length])
    allocate (character(len=length) :: message)
    message = transfer(text, message)
  end function yd_forward_last_error

  integer function init_mpi(comm, io_ranks, compute, forward, ring_size, link, timeout_ms, &
    interface) result(status)
    integer, intent(in) :: comm, io_ranks
    integer, intent(out) :: compute
    type(yd_forward), intent(out) :: forward
    integer, intent(in), optional :: ring_size, timeout_ms
    character(len=*), intent(in), optional :: link, interface

    status = yd_fortran_init(comm, io_ranks, ring_size, c_string(link), timeout_ms, &
      c_string(interface), compute, forward%handle)
  end function init_mpi

  integer function init_mpi_f08(comm, io_ranks, compute, forward, ring_size, link, timeout_ms, &
    interface) result(status)
    type(MPI_Comm), intent(in) :: comm
    integer, intent(in) :: io_ranks
    type(MPI_Comm), intent(out) :: compute
    type(yd_forward), intent(out) :: forward
    integer, intent(in), optional :: ring_size, timeout_ms
    character(len=*), intent(in), optional :: link, interface

    status = init_mpi(comm%MPI_VAL, io_ranks, compute%MPI_VAL, forward, ring_size, link, &
      timeout_ms, interface)
  end function init_mpi_f08

  integer function yd_forward_finalize(forward) result(status)
    type(yd_forward), intent(inout) :: forward

    status = yd_fortran_finalize(forward%handle)
    forward%handle = c_null_ptr
  end function yd_forward_finalize

  integer function yd_forward_create(forward, path, cmode, ncid) result(status)
    type(yd_forward), intent(in) :: forward
    character(len=*), intent(in) :: path
    integer, intent(in) :: cmode
    integer, intent(out) :: ncid

    status = yd_fortran_create(forward%handle, c_string(path), cmode, ncid)
  end function yd_forward_create

  integer function yd_forward_open(forward, path, ncid) result(status)
    type(yd_forward), intent(in) :: forward
    character(len=*), intent(in) :: path
    integer, intent(out) :: ncid

    status = yd_fortran_open(forward%handle, c_string(path), ncid)
  end function yd_forward_open

  integer function yd_forward_sync(ncid) result(status)
    integer, intent(in) :: ncid

    status = yd_fortran_sync(ncid)
  end function yd_forward_sync

  integer function yd_forward_close(ncid) result(status)
    integer, intent(in) :: ncid

    status = yd_fortran_close(ncid)
  end function yd_forward_close

  integer function yd_forward_redef(ncid) result(status)
    integer, intent(in) :: ncid

    status = yd_fortran_redef(ncid)
  end function yd_forward_redef

  integer function yd_forward_enddef(ncid) result(status)
    integer, intent(in) :: ncid

    status = yd_fortran_enddef(ncid)
  end function yd_forward_enddef

  integer function def_dim_offset(ncid, name, len, dimid) result(status)
    integer, intent(in) :: ncid
    character(len=*), intent(in) :: name
    integer(offset), intent(in) :: len
    integer, intent(out) :: dimid

    status = yd_fortran_def_dim(ncid, c_string(name), len, dimid)
  end function def_dim_offset

  integer function def_dim_int32(ncid, name, len, dimid) result(status)
    integer, intent(in) :: ncid
    character(len=*), intent(in) :: name
    integer(int32), intent(in) :: len
    integer, intent(out) :: dimid

    status = def_dim_offset(ncid, name, int(len, offset), dimid)
  end function def_dim_int32

  integer function def_var_scalar(ncid, name, xtype, varid) result(status)
    integer, intent(in) :: ncid, xtype
    character(len=*), intent(in) :: name
    integer, intent(out) :: varid

    status = def_var_array(ncid, name, xtype, [integer ::], varid)
  end function def_var_scalar

  integer function def_var_vector(ncid, name, xtype, dimids, varid) result(status)
    integer, intent(in) :: ncid, xtype, dimids
    character(len=*), intent(in) :: name
    integer, intent(out) :: varid

    status = def_var_array(ncid, name, xtype, [dimids], varid)
  end function def_var_vector

  integer function def_var_array(ncid, name, xtype, dimids, varid) result(status)
    integer, intent(in) :: ncid, xtype, dimids(:)
    character(len=*), intent(in) :: name
    integer, intent(out) :: varid

    status = yd_fortran_def_var(ncid, c_string(name), xtype, size(dimids), dimids, varid)
  end function def_var_array

  integer function yd_forward_set_fill(ncid, fillmode, old_mode) result(status)
    integer, intent(in) :: ncid, fillmode
    integer, intent(out), optional :: old_mode

    status = yd_fortran_set_fill(ncid, fillmode, old_mode)
  end function yd_forward_set_fill

  integer function def_var_fill_mode(ncid, varid, no_fill) result(status)
    integer, intent(in) :: ncid, varid, no_fill

    status = yd_fortran_def_var_fill(ncid, varid, no_fill)
  end function def_var_fill_mode

  integer function yd_forward_inq_dimid(ncid, name, dimid) result(status)
    integer, intent(in) :: ncid
    character(len=*), intent(in) :: name
    integer, intent(out) :: dimid

    status = yd_fortran_inq_dimid(ncid, c_string(name), dimid)
  end function yd_forward_inq_dimid

  integer function yd_forward_inq_dimlen(ncid, dimid, len) result(status)
    integer, intent(in) :: ncid, dimid
    integer(offset), intent(out) :: len

    status = yd_fortran_inq_dimlen(ncid, dimid, len)
  end function yd_forward_inq_dimlen

  integer function yd_forward_inq_varid(ncid, name, varid) result(status)
    integer, intent(in) :: ncid
    character(len=*), intent(in) :: name
    integer, intent(out) :: varid

    status = yd_fortran_inq_varid(ncid, c_string(name), varid)
  end function yd_forward_inq_varid

  integer function yd_forward_fill_var_rec(ncid, varid, recno) result(status)
    integer, intent(in) :: ncid, varid
    integer(offset), intent(in) :: recno

    status = yd_fortran_fill_var_rec(ncid, varid, recno)
  end function yd_forward_fill_var_rec

end module yonder_forward
