! The functions of binding.c, as Fortran sees them. Programs use yonder_forward instead.
module yonder_forward_binding
  use, intrinsic :: iso_c_binding, only: c_char, c_int, c_long_long, c_null_char, c_ptr, c_size_t
  implicit none (type, external)

  ! MPI_OFFSET_KIND, under a name that the compiler knows to be a C type's.
  integer, parameter :: offset = c_long_long

  ! An argument of assumed rank or shape arrives there as a C descriptor.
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

end module yonder_forward_binding
