! fortran_model: writes model.nc and classic.nc. It is built twice: on PnetCDF, and with FORWARDED on
! yonder_forward, with one I/O rank. But for making and opening a file, only the calls' names differ.
#ifdef FORWARDED
#define nf90mpi_def_dim yd_forward_def_dim
#define nf90mpi_def_var yd_forward_def_var
#define nf90mpi_put_att yd_forward_put_att
#define nf90mpi_set_fill yd_forward_set_fill
#define nf90mpi_def_var_fill yd_forward_def_var_fill
#define nf90mpi_enddef yd_forward_enddef
#define nf90mpi_redef yd_forward_redef
#define nf90mpi_inq_dimid yd_forward_inq_dimid
#define nf90mpi_inq_varid yd_forward_inq_varid
#define nf90mpi_fill_var_rec yd_forward_fill_var_rec
#define nf90mpi_put_var_all yd_forward_put
#define nf90mpi_sync yd_forward_sync
#define nf90mpi_close yd_forward_close
#define nfmpi_inq_dimlen yd_forward_inq_dimlen
#define PUT_EXPRESSION(varid, values) OK(yd_forward_put(ncid, varid, values, own(2)))
#else
! PnetCDF takes only values that it may change.
#define PUT_EXPRESSION(varid, values) copy = values; OK(nf90mpi_put_var_all(ncid, varid, copy, own(2)))
#endif
#define EXPECT(wanted, got) call expect(wanted, got, __LINE__)
#define OK(got) EXPECT(nf90_noerr, got)
program fortran_model
  use, intrinsic :: iso_fortran_env, only: error_unit, int8, int16, int32, int64, real32, real64
  use mpi
  use pnetcdf
  use yonder_forward
  implicit none

  integer, parameter :: offset = MPI_OFFSET_KIND
  integer, parameter :: types(6) = [nf90_byte, nf90_short, nf90_int, nf90_int64, nf90_float, &
    nf90_double]
  integer :: compute, rank, ranks, ncid, error
  integer(int64) :: seed
#ifdef FORWARDED
  type(yd_forward) :: forward
#endif

  call MPI_Init(error)
#ifdef FORWARDED
  OK(yd_forward_init(MPI_COMM_WORLD, 1, compute, forward, ring_size=4096, timeout_ms=60000))
#else
  compute = MPI_COMM_WORLD
#endif
  if (compute /= MPI_COMM_NULL) then
    call MPI_Comm_rank(compute, rank, error)
    call MPI_Comm_size(compute, ranks, error)
    seed = 23 + rank
    call create("model.nc   ", nf90_64bit_data)
    call attributes()
    call types_and_ranks()
    call text()
    call sections()
    call allocated_by_assignment(3, 2)
    call random_sections()
    OK(nf90mpi_close(ncid))
    call first_run()
    call restart()
  end if
  call MPI_Finalize(error)

contains

  subroutine expect(wanted, got, line)
    integer, intent(in) :: wanted, got, line

    if (got == wanted) return
    write (error_unit, "(3(a, i0), 2a)") "line ", line, ": ", got, " and not ", wanted, ": ", &
      yd_forward_last_error()
    call MPI_Abort(MPI_COMM_WORLD, 1, error)
  end subroutine expect

  ! In fill mode, so that what no rank puts is defined.
  subroutine create(path, format)
    character(len=*), intent(in) :: path
    integer, intent(in) :: format
    integer :: old_mode

#ifdef FORWARDED
    OK(yd_forward_create(forward, path, ior(nf90_clobber, format), ncid))
#else
    OK(nf90mpi_create(compute, path, ior(nf90_clobber, format), MPI_INFO_NULL, ncid))
#endif
    OK(nf90mpi_set_fill(ncid, nf90_fill, old_mode))
    EXPECT(nf90_nofill, old_mode)
  end subroutine create

  ! Defines a variable with a last dimension for the ranks.
  integer function define(xtype, lengths) result(varid)
    integer, intent(in) :: xtype, lengths(:)
    integer, save :: variables = 0
    integer :: all(size(lengths) + 1), dimids(size(lengths) + 1), i
    character(len=16) :: name

    all = [lengths, ranks]
    do i = 1, size(all)
      write (name, "(a, i0)") "n", all(i)
      if (nf90mpi_inq_dimid(ncid, name, dimids(i)) == nf90_noerr) cycle
      OK(nf90mpi_def_dim(ncid, name, int(all(i), offset), dimids(i)))
    end do
    variables = variables + 1
    write (name, "(a, i0)") "v", variables
    OK(nf90mpi_def_var(ncid, name, xtype, dimids, varid))
  end function define

  ! The start of this rank's part of a variable that define() gave so many lengths.
  function own(ndims) result(start)
    integer, intent(in) :: ndims
    integer(offset) :: start(ndims + 1)

    start = 1
    start(ndims + 1) = rank + 1
  end function own

  subroutine attributes()
    real(real64) :: a(5) = [1, 2, 3, 4, 5]/3.0_real64

    OK(nf90mpi_put_att(ncid, nf90_global, "title  ", " two words   "))
    OK(nf90mpi_put_att(ncid, nf90_global, "empty", ""))
    OK(nf90mpi_put_att(ncid, nf90_global, "int8", -1_int8))
    OK(nf90mpi_put_att(ncid, nf90_global, "int16", [-2_int16, 300_int16]))
    OK(nf90mpi_put_att(ncid, nf90_global, "int32", 70000))
    OK(nf90mpi_put_att(ncid, nf90_global, "int64", [2_int64**40]))
    OK(nf90mpi_put_att(ncid, nf90_global, "real32", 0.1))
    OK(nf90mpi_put_att(ncid, nf90_global, "real64", a(5:1:-2)))
  end subroutine attributes

  ! Each type of Fortran's into each of netCDF's. The ranks of the arrays take turns.
  subroutine types_and_ranks()
    integer :: shapes(7) = [3, 2, 2, 1, 2, 1, 2], v(0:7, size(types)), scalar, a(48), i, t
    integer(int8) :: a1(3)
    integer(int16) :: a2(3, 2)
    integer(int32) :: a3(3, 2, 2)
    integer(int64) :: a4(3, 2, 2, 1)
    real(real32) :: a5(3, 2, 2, 1, 2)
    real(real64) :: a6(3, 2, 2, 1, 2, 1), a7(3, 2, 2, 1, 2, 1, 2), a0

    do t = 1, size(types)
      do i = 0, 7
        v(i, t) = define(types(t), shapes(:i))
      end do
    end do
    OK(nf90mpi_def_var(ncid, "scalar", nf90_float, scalar))
    OK(nf90mpi_enddef(ncid))
    a = [(i - 20 + rank, i=1, size(a))]
    a0 = 2.5
    a1 = int(a(:3), int8)
    a2 = reshape(int(a, int16), shape(a2))
    a3 = reshape(a, shape(a3))
    a4 = reshape(a, shape(a4))
    a5 = reshape(a/3.0_real32, shape(a5))
    a6 = reshape(a/3.0_real64, shape(a6))
    a7 = reshape(a/7.0_real64, shape(a7))
    OK(nf90mpi_put_var_all(ncid, scalar, a0))
    do t = 1, size(types)
      OK(nf90mpi_put_var_all(ncid, v(0, t), a(t), own(0)))
      OK(nf90mpi_put_var_all(ncid, v(1, t), a1, own(1)))
      OK(nf90mpi_put_var_all(ncid, v(2, t), a2, own(2)))
      OK(nf90mpi_put_var_all(ncid, v(3, t), a3, own(3)))
      OK(nf90mpi_put_var_all(ncid, v(4, t), a4, own(4)))
      OK(nf90mpi_put_var_all(ncid, v(5, t), a5, own(5)))
      OK(nf90mpi_put_var_all(ncid, v(6, t), a6, own(6)))
      OK(nf90mpi_put_var_all(ncid, v(7, t), a7, own(7)))
    end do
    a3(2, 1, 2) = 128
    EXPECT(nf90_erange, nf90mpi_put_var_all(ncid, v(3, 1), a3, own(3)))
    a6(3, 2, 1, 1, 2, 1) = 1d300
    EXPECT(nf90_erange, nf90mpi_put_var_all(ncid, v(6, 5), a6, own(6)))
    OK(nf90mpi_redef(ncid))
  end subroutine types_and_ranks

  subroutine text()
    character(len=5) :: words(3, 2)
    integer :: v(4)

    words = reshape(["one  ", "two  ", "three", "four ", "five ", "six  "], shape(words))
    v = [define(nf90_char, [8]), define(nf90_char, [5, 3, 2]), define(nf90_char, [5, 2]), &
      define(nf90_char, [2, 3])]
    OK(nf90mpi_enddef(ncid))
    OK(nf90mpi_put_var_all(ncid, v(1), "word ", own(1)))
#ifdef FORWARDED
    OK(yd_forward_put(ncid, v(2), words, own(3)))
    OK(yd_forward_put(ncid, v(3), words(3:1:-2, 2), own(2)))
    OK(yd_forward_put(ncid, v(4), words(:, 1) (2:3), own(2)))
#else
    ! PnetCDF's default count for an array of strings ends in zeros, and it ignores their stride.
    OK(nf90mpi_put_var_all(ncid, v(2), words, own(3), int([5, 3, 2, 1], offset)))
    OK(nf90mpi_put_var_all(ncid, v(3), "six  four ", own(2), int([5, 2, 1], offset)))
    OK(nf90mpi_put_var_all(ncid, v(4), "newohr", own(2), int([2, 3, 1], offset)))
#endif
    OK(nf90mpi_redef(ncid))
  end subroutine text

  subroutine sections()
    type :: cell
      integer(int16) :: mask
      real(real64) :: depth
      real(real32) :: wind(3)
    end type cell
    type(cell), target :: cells(6, 4)
    real(real64), pointer :: depths(:, :)
    real(real64) :: t(0:7, 0:5, 3)
    complex(real64) :: z(6, 4)
#ifndef FORWARDED
    real(real64), allocatable :: copy(:, :)
#endif
    integer :: v(16), i, j
    integer(offset), parameter :: count(3) = [4, 2, 1]

    t = reshape([(i + rank/4.0_real64, i=1, size(t))], shape(t))
    do j = 1, 4
      cells(:, j) = [(cell(int(i*j, int16), t(i, j, 1), real(t(i, j, :))), i=1, 6)]
    end do
    depths => cells%depth
    z = cmplx(t(1:6, 1:4, 1), t(1:6, 1:4, 2), real64)
    v = [(define(nf90_float, [6, 4]), i=1, size(v))]
    OK(nf90mpi_enddef(ncid))
    OK(nf90mpi_put_var_all(ncid, v(1), t(1:6, 1:4, 2), own(2)))
    OK(nf90mpi_put_var_all(ncid, v(2), t(::2, 1:4, 3), own(2)))
    OK(nf90mpi_put_var_all(ncid, v(3), t(6:1:-1, 4:1:-1, 1), own(2)))
    OK(nf90mpi_put_var_all(ncid, v(4), t(3, :, :), own(2)))
    PUT_EXPRESSION(v(5), t([5, 1, 2], 1:4, 1))
    PUT_EXPRESSION(v(6), transpose(t(1:4, :, 1)))
    OK(nf90mpi_put_var_all(ncid, v(7), cells%depth, own(2)))
    OK(nf90mpi_put_var_all(ncid, v(8), cells(::2, 4:1:-1)%mask, own(2)))
    OK(nf90mpi_put_var_all(ncid, v(9), cells%wind(2), own(2)))
    OK(nf90mpi_put_var_all(ncid, v(10), depths, own(2)))
    OK(nf90mpi_put_var_all(ncid, v(11), depths(2:5, ::2), own(2)))
    PUT_EXPRESSION(v(12), aimag(z))
    OK(nf90mpi_put_var_all(ncid, v(13), t(1:0, 1:4, 1), own(2)))
#ifdef FORWARDED
    ! These are empty too, but gfortran gives them negative extents, which PnetCDF refuses.
    OK(yd_forward_put(ncid, v(14), t(5:rank - 9, 1:4, 1), own(2)))
    OK(yd_forward_put(ncid, v(15), t(1:4, 3:ranks - 1, 1), own(2)))
#endif
    OK(nf90mpi_put_var_all(ncid, v(16), t(1:6, 1:4, 1), own(2) + [1, 2, 0], count))
    OK(nf90mpi_redef(ncid))
  end subroutine sections

  ! gfortran leaves a field of these arrays' descriptors undefined.
  subroutine allocated_by_assignment(m, n)
    integer, intent(in) :: m, n
    integer, allocatable :: a(:, :), shifted(:, :)
    real(real64), allocatable :: row(:)
    integer :: v(3), i

    v = [define(nf90_int, [m, n]), define(nf90_int, [m, n]), define(nf90_float, [m])]
    a = reshape([(i + rank, i=1, m*n)], [m, n])
    shifted = cshift(a, 1)
    row = sum(a/3.0_real64, 2)
    OK(nf90mpi_enddef(ncid))
    OK(nf90mpi_put_var_all(ncid, v(1), a, own(2)))
    OK(nf90mpi_put_var_all(ncid, v(2), shifted(:, :), own(2)))
    OK(nf90mpi_put_var_all(ncid, v(3), row, own(1)))
    OK(nf90mpi_redef(ncid))
  end subroutine allocated_by_assignment

  integer function random(low, high)
    integer, intent(in) :: low, high

    seed = mod(seed*48271, 2147483647_int64)
    random = low + int(mod(seed, int(high - low + 1, int64)))
  end function random

  ! Any section, with a count of its own shape or of any other that it has the values for.
  subroutine random_sections()
    integer, parameter :: n = 4, cases = 200
    integer :: t(n, n, n), varid, first(3), last(3), step(3), i, d
    integer(offset) :: start(5), count(5), extent(3)

    t = reshape([(i, i=1, size(t))], shape(t))
    varid = define(nf90_short, [2*n, n, n, cases])
    OK(nf90mpi_enddef(ncid))
    do i = 1, cases
      do d = 1, 3
        first(d) = merge(1, random(1, n), random(0, 1) == 0)
        last(d) = merge(n, random(1, n), random(0, 1) == 0)
        step(d) = sign(max(1, random(-1, 2)), last(d) - first(d))
      end do
      extent = (last - first)/step + 1
      count = [extent, 1_offset, 1_offset]
      do while (mod(i, 4) /= 0)
        count(:3) = [random(1, 2*n), random(1, n), random(1, n)]
        if (product(count) <= product(extent)) exit
      end do
      start = [1, 1, 1, i, rank + 1]
      associate (section => t(first(1):last(1):step(1), first(2):last(2):step(2), &
        first(3):last(3):step(3)))
        OK(nf90mpi_put_var_all(ncid, varid, section, start, count))
      end associate
    end do
  end subroutine random_sections

  subroutine first_run()
    integer :: x, time, v(3)

    call create("classic.nc", nf90_64bit_offset)
    OK(nf90mpi_def_dim(ncid, "x", int(3*ranks, offset), x))
    OK(nf90mpi_def_dim(ncid, "time", nf90mpi_unlimited, time))
    OK(nf90mpi_def_var(ncid, "time", nf90_double, time, v(1)))
    OK(nf90mpi_def_var(ncid, "sst", nf90_float, [x, time], v(2)))
    OK(nf90mpi_def_var(ncid, "mask", nf90_int, x, v(3)))
    OK(nf90mpi_put_att(ncid, v(2), "_FillValue", -999.0))
    OK(nf90mpi_def_var_fill(ncid, v(3), 0, -1))
    OK(nf90mpi_enddef(ncid))
    OK(nf90mpi_put_var_all(ncid, v(3), rank, [3_offset*rank + 2]))
    call write_record(1_offset)
    call write_record(2_offset)
    OK(nf90mpi_close(ncid))
  end subroutine first_run

  subroutine write_record(record)
    integer(offset), intent(in) :: record
    integer :: varid
    real(real64) :: values(3)

    values = [0.5d0, 0.1d0, 0.2d0]*int(record)
    OK(nf90mpi_inq_varid(ncid, "time   ", varid))
    OK(nf90mpi_put_var_all(ncid, varid, values(1), [record]))
    OK(nf90mpi_inq_varid(ncid, "sst", varid))
    OK(nf90mpi_fill_var_rec(ncid, varid, record))
    OK(nf90mpi_sync(ncid))
    OK(nf90mpi_put_var_all(ncid, varid, values(2:), [3_offset*rank + 1, record]))
  end subroutine write_record

  subroutine restart()
    integer :: time, varid
    integer(offset) :: records

#ifdef FORWARDED
    OK(yd_forward_open(forward, "classic.nc  ", ncid))
#else
    OK(nf90mpi_open(compute, "classic.nc", nf90_write, MPI_INFO_NULL, ncid))
#endif
    EXPECT(nf90_ebaddim, nf90mpi_inq_dimid(ncid, "absent", time))
    EXPECT(nf90_enotvar, nf90mpi_inq_varid(ncid, "absent", varid))
    OK(nf90mpi_inq_dimid(ncid, "time", time))
    EXPECT(2, time)
    OK(nfmpi_inq_dimlen(ncid, time, records))
    EXPECT(2, int(records))
    call write_record(records + 1)
    OK(nf90mpi_inq_varid(ncid, "sst", varid))
    ! PnetCDF adds an attribute only in define mode.
#ifndef FORWARDED
    OK(nf90mpi_redef(ncid))
#endif
    OK(nf90mpi_put_att(ncid, varid, "valid_range", [0.0, 40.0]))
#ifndef FORWARDED
    OK(nf90mpi_enddef(ncid))
#endif
    call write_record(records + 2)
    ! With forwarding, MPI_Finalize must do what the program has forgotten.
#ifndef FORWARDED
    OK(nf90mpi_close(ncid))
#endif
  end subroutine restart

end program fortran_model
