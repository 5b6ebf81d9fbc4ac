! The calls that take values of VALUE_TYPE: the body of each module in typed.F90.
!
! Each rank has its own procedure. With one of assumed rank, gfortran passes undefined strides for an
! array that was allocated by assigning the result of an intrinsic, as in a = reshape(b, [m, n]).
use, intrinsic :: iso_fortran_env
use yonder_forward_binding
implicit none (type, external)
private

public :: yd_forward_def_var_fill, yd_forward_put_att, yd_forward_put

interface yd_forward_def_var_fill
  module procedure def_var_fill
end interface yd_forward_def_var_fill

interface yd_forward_put_att
  module procedure put_att_0, put_att_1
end interface yd_forward_put_att

interface yd_forward_put
  module procedure put_0, put_1, put_2, put_3, put_4, put_5, put_6, put_7
end interface yd_forward_put

contains

integer function def_var_fill(ncid, varid, no_fill, fill_value) result(status)
  integer, intent(in) :: ncid, varid, no_fill
  VALUE_TYPE, intent(in) :: fill_value

  status = yd_fortran_def_var_fill(ncid, varid, no_fill, fill_value)
end function def_var_fill

integer function put_att_0(ncid, varid, name, values) result(status)
  integer, intent(in) :: ncid, varid
  character(len=*), intent(in) :: name
  VALUE_TYPE, intent(in) :: values

  status = yd_fortran_put_att(ncid, varid, c_string(name), values)
end function put_att_0

integer function put_att_1(ncid, varid, name, values) result(status)
  integer, intent(in) :: ncid, varid
  character(len=*), intent(in) :: name
  VALUE_TYPE, intent(in) :: values(:)

  status = yd_fortran_put_att(ncid, varid, c_string(name), values)
end function put_att_1

integer function put_0(ncid, varid, values, start, count) result(status)
  integer, intent(in) :: ncid, varid
  VALUE_TYPE, intent(in) :: values
  integer(offset), intent(in), optional :: start(:), count(:)

  status = yd_fortran_put(ncid, varid, values, start, count)
end function put_0

integer function put_1(ncid, varid, values, start, count) result(status)
  integer, intent(in) :: ncid, varid
  VALUE_TYPE, intent(in) :: values(:)
  integer(offset), intent(in), optional :: start(:), count(:)

  status = yd_fortran_put(ncid, varid, values, start, count)
end function put_1

integer function put_2(ncid, varid, values, start, count) result(status)
  integer, intent(in) :: ncid, varid
  VALUE_TYPE, intent(in) :: values(:, :)
  integer(offset), intent(in), optional :: start(:), count(:)

  status = yd_fortran_put(ncid, varid, values, start, count)
end function put_2

integer function put_3(ncid, varid, values, start, count) result(status)
  integer, intent(in) :: ncid, varid
  VALUE_TYPE, intent(in) :: values(:, :, :)
  integer(offset), intent(in), optional :: start(:), count(:)

  status = yd_fortran_put(ncid, varid, values, start, count)
end function put_3

integer function put_4(ncid, varid, values, start, count) result(status)
  integer, intent(in) :: ncid, varid
  VALUE_TYPE, intent(in) :: values(:, :, :, :)
  integer(offset), intent(in), optional :: start(:), count(:)

  status = yd_fortran_put(ncid, varid, values, start, count)
end function put_4

integer function put_5(ncid, varid, values, start, count) result(status)
  integer, intent(in) :: ncid, varid
  VALUE_TYPE, intent(in) :: values(:, :, :, :, :)
  integer(offset), intent(in), optional :: start(:), count(:)

  status = yd_fortran_put(ncid, varid, values, start, count)
end function put_5

integer function put_6(ncid, varid, values, start, count) result(status)
  integer, intent(in) :: ncid, varid
  VALUE_TYPE, intent(in) :: values(:, :, :, :, :, :)
  integer(offset), intent(in), optional :: start(:), count(:)

  status = yd_fortran_put(ncid, varid, values, start, count)
end function put_6

integer function put_7(ncid, varid, values, start, count) result(status)
  integer, intent(in) :: ncid, varid
  VALUE_TYPE, intent(in) :: values(:, :, :, :, :, :, :)
  integer(offset), intent(in), optional :: start(:), count(:)

  status = yd_fortran_put(ncid, varid, values, start, count)
end function put_7
#undef VALUE_TYPE
