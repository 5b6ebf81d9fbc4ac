! Output forwarding for Fortran, in the manner of PnetCDF's nf90mpi_ calls; see fortran.md in the
! manual. This file has the types and the generic names, and binding.c does the work.
module yonder_forward
  use, intrinsic :: iso_c_binding, only: c_char, c_f_pointer, c_int, c_long_long, c_null_char, &
    c_null_ptr, c_ptr, c_size_t
  use, intrinsic :: iso_fortran_env, only: int8, int16, int32, int64, real32, real64
  use mpi_f08, only: MPI_Comm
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

  ! MPI_OFFSET_KIND, under a name that the compiler knows to be a C type's.
  integer, parameter :: offset = c_long_long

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

  interface yd_forward_put_att
    module procedure att_int8, att_int16, att_int32, att_int64, att_real32, att_real64, att_text
  end interface yd_forward_put_att

  interface yd_forward_put
    module procedure put_int8, put_int16, put_int32, put_int64, put_real32, put_real64, put_text
  end interface yd_forward_put

  ! Defined in binding.c. An argument of assumed rank or shape arrives there as a C descriptor.
  interface
    type(c_ptr) function yd_fortran_last_error(length) bind(c)
      import
      integer(c_size_t), intent(out) :: length
    end function yd_fortran_last_error

    integer(c_int) function yd_fortran_init(comm, io_ranks, ring_size, link, timeout_ms, &
      interface, compute, forward) bind(c)
      import
      integer(c_int), value :: comm, io_ranks
      integer(c_int), intent(in), optional :: ring_size, timeout_ms
      character(kind=c_char), intent(in) :: link(*), interface(*)
      integer(c_int), intent(inout) :: compute
      type(c_ptr), intent(inout) :: forward
    end function yd_fortran_init

    integer(c_int) function yd_fortran_finalize(forward) bind(c)
      import
      type(c_ptr), value :: forward
    end function yd_fortran_finalize

    integer(c_int) function yd_fortran_create(forward, path, mode, ncid) bind(c)
      import
      type(c_ptr), value :: forward
      character(kind=c_char), intent(in) :: path(*)
      integer(c_int), value :: mode
      integer(c_int), intent(inout) :: ncid
    end function yd_fortran_create

    integer(c_int) function yd_fortran_open(forward, path, ncid) bind(c)
      import
      type(c_ptr), value :: forward
      character(kind=c_char), intent(in) :: path(*)
      integer(c_int), intent(inout) :: ncid
    end function yd_fortran_open

    integer(c_int) function yd_fortran_sync(ncid) bind(c)
      import
      integer(c_int), value :: ncid
    end function yd_fortran_sync

    integer(c_int) function yd_fortran_close(ncid) bind(c)
      import
      integer(c_int), value :: ncid
    end function yd_fortran_close

    integer(c_int) function yd_fortran_redef(ncid) bind(c)
      import
      integer(c_int), value :: ncid
    end function yd_fortran_redef

    integer(c_int) function yd_fortran_enddef(ncid) bind(c)
      import
      integer(c_int), value :: ncid
    end function yd_fortran_enddef

    integer(c_int) function yd_fortran_def_dim(ncid, name, length, dimid) bind(c)
      import
      integer(c_int), value :: ncid
      character(kind=c_char), intent(in) :: name(*)
      integer(offset), value :: length
      integer(c_int), intent(inout) :: dimid
    end function yd_fortran_def_dim

    integer(c_int) function yd_fortran_def_var(ncid, name, xtype, ndims, dimids, varid) bind(c)
      import
      integer(c_int), value :: ncid, xtype, ndims
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), intent(in) :: dimids(*)
      integer(c_int), intent(inout) :: varid
    end function yd_fortran_def_var

    integer(c_int) function yd_fortran_put_att(ncid, varid, name, values) bind(c)
      import
      integer(c_int), value :: ncid, varid
      character(kind=c_char), intent(in) :: name(*)
      type(*), intent(in) :: values(..)
    end function yd_fortran_put_att

    integer(c_int) function yd_fortran_set_fill(ncid, mode, old_mode) bind(c)
      import
      integer(c_int), value :: ncid, mode
      integer(c_int), intent(inout), optional :: old_mode
    end function yd_fortran_set_fill

    integer(c_int) function yd_fortran_def_var_fill(ncid, varid, no_fill, values) bind(c)
      import
      integer(c_int), value :: ncid, varid, no_fill
      type(*), intent(in), optional :: values(..)
    end function yd_fortran_def_var_fill

    integer(c_int) function yd_fortran_inq_dimid(ncid, name, dimid) bind(c)
      import
      integer(c_int), value :: ncid
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), intent(inout) :: dimid
    end function yd_fortran_inq_dimid

    integer(c_int) function yd_fortran_inq_dimlen(ncid, dimid, length) bind(c)
      import
      integer(c_int), value :: ncid, dimid
      integer(offset), intent(inout) :: length
    end function yd_fortran_inq_dimlen

    integer(c_int) function yd_fortran_inq_varid(ncid, name, varid) bind(c)
      import
      integer(c_int), value :: ncid
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), intent(inout) :: varid
    end function yd_fortran_inq_varid

    integer(c_int) function yd_fortran_fill_var_rec(ncid, varid, record) bind(c)
      import
      integer(c_int), value :: ncid, varid
      integer(offset), value :: record
    end function yd_fortran_fill_var_rec

    integer(c_int) function yd_fortran_put(ncid, varid, values, start, count) bind(c)
      import
      integer(c_int), value :: ncid, varid
      type(*), intent(in) :: values(..)
      integer(offset), intent(in), optional :: start(:), count(:)
    end function yd_fortran_put
  end interface

contains

  ! Without its trailing blanks, and empty if it is absent.
  pure function c_string(text)
    character(len=*), intent(in), optional :: text
    character(len=:), allocatable :: c_string

    c_string = c_null_char
    if (present(text)) c_string = trim(text)//c_null_char
  end function c_string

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

  integer function yd_forward_def_var_fill(ncid, varid, no_fill, fill_value) result(status)
    integer, intent(in) :: ncid, varid, no_fill
    type(*), intent(in), optional :: fill_value(..)

    status = yd_fortran_def_var_fill(ncid, varid, no_fill, fill_value)
  end function yd_forward_def_var_fill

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

  integer function att_int8(ncid, varid, name, values) result(status)
    integer, intent(in) :: ncid, varid
    character(len=*), intent(in) :: name
    integer(int8), intent(in) :: values(..)

    status = yd_fortran_put_att(ncid, varid, c_string(name), values)
  end function att_int8

  integer function att_int16(ncid, varid, name, values) result(status)
    integer, intent(in) :: ncid, varid
    character(len=*), intent(in) :: name
    integer(int16), intent(in) :: values(..)

    status = yd_fortran_put_att(ncid, varid, c_string(name), values)
  end function att_int16

  integer function att_int32(ncid, varid, name, values) result(status)
    integer, intent(in) :: ncid, varid
    character(len=*), intent(in) :: name
    integer(int32), intent(in) :: values(..)

    status = yd_fortran_put_att(ncid, varid, c_string(name), values)
  end function att_int32

  integer function att_int64(ncid, varid, name, values) result(status)
    integer, intent(in) :: ncid, varid
    character(len=*), intent(in) :: name
    integer(int64), intent(in) :: values(..)

    status = yd_fortran_put_att(ncid, varid, c_string(name), values)
  end function att_int64

  integer function att_real32(ncid, varid, name, values) result(status)
    integer, intent(in) :: ncid, varid
    character(len=*), intent(in) :: name
    real(real32), intent(in) :: values(..)

    status = yd_fortran_put_att(ncid, varid, c_string(name), values)
  end function att_real32

  integer function att_real64(ncid, varid, name, values) result(status)
    integer, intent(in) :: ncid, varid
    character(len=*), intent(in) :: name
    real(real64), intent(in) :: values(..)

    status = yd_fortran_put_att(ncid, varid, c_string(name), values)
  end function att_real64

  integer function att_text(ncid, varid, name, values) result(status)
    integer, intent(in) :: ncid, varid
    character(len=*), intent(in) :: name
    character(len=*), intent(in) :: values(..)

    status = yd_fortran_put_att(ncid, varid, c_string(name), values)
  end function att_text

  integer function put_int8(ncid, varid, values, start, count) result(status)
    integer, intent(in) :: ncid, varid
    integer(int8), intent(in) :: values(..)
    integer(offset), intent(in), optional :: start(:), count(:)

    status = yd_fortran_put(ncid, varid, values, start, count)
  end function put_int8

  integer function put_int16(ncid, varid, values, start, count) result(status)
    integer, intent(in) :: ncid, varid
    integer(int16), intent(in) :: values(..)
    integer(offset), intent(in), optional :: start(:), count(:)

    status = yd_fortran_put(ncid, varid, values, start, count)
  end function put_int16

  integer function put_int32(ncid, varid, values, start, count) result(status)
    integer, intent(in) :: ncid, varid
    integer(int32), intent(in) :: values(..)
    integer(offset), intent(in), optional :: start(:), count(:)

    status = yd_fortran_put(ncid, varid, values, start, count)
  end function put_int32

  integer function put_int64(ncid, varid, values, start, count) result(status)
    integer, intent(in) :: ncid, varid
    integer(int64), intent(in) :: values(..)
    integer(offset), intent(in), optional :: start(:), count(:)

    status = yd_fortran_put(ncid, varid, values, start, count)
  end function put_int64

  integer function put_real32(ncid, varid, values, start, count) result(status)
    integer, intent(in) :: ncid, varid
    real(real32), intent(in) :: values(..)
    integer(offset), intent(in), optional :: start(:), count(:)

    status = yd_fortran_put(ncid, varid, values, start, count)
  end function put_real32

  integer function put_real64(ncid, varid, values, start, count) result(status)
    integer, intent(in) :: ncid, varid
    real(real64), intent(in) :: values(..)
    integer(offset), intent(in), optional :: start(:), count(:)

    status = yd_fortran_put(ncid, varid, values, start, count)
  end function put_real64

  integer function put_text(ncid, varid, values, start, count) result(status)
    integer, intent(in) :: ncid, varid
    character(len=*), intent(in) :: values(..)
    integer(offset), intent(in), optional :: start(:), count(:)

    status = yd_fortran_put(ncid, varid, values, start, count)
  end function put_text

end module yonder_forward
