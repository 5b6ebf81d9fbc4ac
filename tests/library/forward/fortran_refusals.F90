! mpirun -n 2 fortran_refusals LINK: bad calls get their status and a message in Fortran's terms, and
! change nothing. It also uses what PnetCDF's module lacks. Its script checks refusals.nc.
#define REFUSED(wanted, words, got) call expect(wanted, words, got, __LINE__)
#define OK(got) REFUSED(nf90_noerr, "", got)
program fortran_refusals
  use, intrinsic :: iso_fortran_env, only: error_unit
  use mpi_f08
  use yonder_forward
  implicit none

  integer, parameter :: offset = MPI_OFFSET_KIND
  type(yd_forward) :: forward
  type(MPI_Comm) :: compute
  character(len=16) :: link
  integer :: ncid, other, x, y, time, v, series, id
  real :: a(3, 2) = reshape([1, 2, 3, 4, 5, 6], [3, 2])

  REFUSED(nf90_einval, "MPI_Init", yd_forward_init(MPI_COMM_WORLD, 1, compute, forward))
  call MPI_Init()
  call get_command_argument(1, link)
  REFUSED(nf90_einval, "", yd_forward_init(MPI_COMM_WORLD, 2, compute, forward))
  REFUSED(nf90_einval, '"tcp"', yd_forward_init(MPI_COMM_WORLD, 1, compute, forward, link="udp"))
  REFUSED(nf90_einval, "ring", yd_forward_init(MPI_COMM_WORLD, 1, compute, forward, ring_size=-1))
  OK(yd_forward_init(MPI_COMM_WORLD, 1, compute, forward, link=link, interface="lo  "))
  if (compute /= MPI_COMM_NULL) then
    call files()
    call definitions()
    call puts()
    OK(yd_forward_finalize(forward))
    REFUSED(nf90_ebadid, "not the ncid", yd_forward_sync(ncid))
  end if
  REFUSED(nf90_einval, "compute ranks", yd_forward_create(forward, "late.nc", 0, other))
  call MPI_Finalize()

contains

  subroutine expect(wanted, words, got, line)
    integer, intent(in) :: wanted, got, line
    character(len=*), intent(in) :: words

    if (got == wanted .and. index(yd_forward_last_error(), words) > 0) return
    write (error_unit, "(3(a, i0), 2a)") "line ", line, ": ", got, " for ", wanted, ": ", &
      yd_forward_last_error()
    error stop
  end subroutine expect

  function at(list)
    integer, intent(in) :: list(:)
    integer(offset) :: at(size(list))

    at = list
  end function at

  subroutine files()
    REFUSED(nf90_enoent, "absent.nc", yd_forward_open(forward, "absent.nc", other))
    OK(yd_forward_create(forward, "other.nc", nf90_clobber, other))
    OK(yd_forward_close(other))
    REFUSED(nf90_eexist, "other.nc", yd_forward_create(forward, "other.nc", nf90_noclobber, id))
    OK(yd_forward_create(forward, "refusals.nc", nf90_clobber, ncid))
    REFUSED(nf90_ebadid, "not the ncid", yd_forward_close(other))
    REFUSED(nf90_ebadid, "0 is not the ncid", yd_forward_put(0, 1, a))
  end subroutine files

  subroutine definitions()
    OK(yd_forward_set_fill(ncid, nf90_fill))
    OK(yd_forward_def_dim(ncid, "x", 3, x))
    OK(yd_forward_def_dim(ncid, "y", 2, y))
    OK(yd_forward_def_dim(ncid, "time", nf90_unlimited, time))
    REFUSED(nf90_einval, "name", yd_forward_def_dim(ncid, "  ", 1, id))
    REFUSED(nf90_ebaddim, "no dimension 0", yd_forward_def_var(ncid, "v", nf90_int, 0, v))
    REFUSED(nf90_ebaddim, "no dimension 4", yd_forward_def_var(ncid, "v", nf90_int, [x, 4], v))
    REFUSED(nf90_einval, "slowest", yd_forward_def_var(ncid, "v", nf90_int, [time, x], v))
    REFUSED(nf90_einval, "32", yd_forward_def_var(ncid, "v", nf90_int, spread(x, 1, 33), v))
    OK(yd_forward_def_var(ncid, "v", nf90_float, [x, y], v))
    OK(yd_forward_def_var(ncid, "series", nf90_short, [x, time], series))
    REFUSED(nf90_enotvar, "no variable 3", yd_forward_put_att(ncid, 3, "a", 1))
    REFUSED(nf90_enotvar, "no variable -1", yd_forward_put_att(ncid, -1, "a", 1))
    REFUSED(nf90_einval, "one number", yd_forward_def_var_fill(ncid, v, 0, "9"))
    OK(yd_forward_def_var_fill(ncid, v, 0, -9d0))
    OK(yd_forward_def_var_fill(ncid, series, 0))
    OK(yd_forward_def_var(ncid, "text", nf90_char, x, id))
    REFUSED(nf90_einval, "one character", yd_forward_def_var_fill(ncid, id, 0, 1.0))
    REFUSED(nf90_einval, "one character", yd_forward_def_var_fill(ncid, id, 0, "ab"))
    OK(yd_forward_def_var_fill(ncid, id, 0, "-"))
    OK(yd_forward_put_att(ncid, v, "column", a(::2, 2)))
    REFUSED(nf90_einval, "enddef", yd_forward_put(ncid, v, a))
    OK(yd_forward_enddef(ncid))
    REFUSED(nf90_einval, "define mode", yd_forward_def_var_fill(ncid, v, 0, -8.0))
  end subroutine definitions

  subroutine puts()
    integer(offset), parameter :: large = huge(large)
    integer(offset) :: length

    ! A short list is completed with the defaults, and a list may be a section too.
    OK(yd_forward_put(ncid, v, a(2:, 2), at([2])))
    associate (list => at([1, 0, 2, 0, 7]))
      OK(yd_forward_put(ncid, series, a(:, 1), list(::2)))
    end associate
    OK(yd_forward_fill_var_rec(ncid, series, 1_offset))

    REFUSED(nf90_enotvar, "no variable 0", yd_forward_put(ncid, nf90_global, a))
    REFUSED(nf90_einvalcoords, "start(2) is 0", yd_forward_put(ncid, v, a, at([1, 0])))
    REFUSED(nf90_eedge, 'offset 3 leave dimension "x" of "v"', yd_forward_put(ncid, v, 1, at([4])))
    REFUSED(nf90_eedge, "an offset is start - 1", yd_forward_put(ncid, v, a, at([1, 2])))
    REFUSED(nf90_eedge, '"x" of "series"', yd_forward_put(ncid, series, a, at([2, 9])))
    REFUSED(nf90_eedge, '"time"', yd_forward_put(ncid, series, a, [1_offset, large]))
    REFUSED(nf90_eedge, "count(1)", yd_forward_put(ncid, v, a, count=at([-1, -1])))
    REFUSED(nf90_einsuffbuf, "array's 4", yd_forward_put(ncid, v, a(:2, :), count=at([3, 2])))
    REFUSED(nf90_einsuffbuf, "array's 1", yd_forward_put(ncid, v, 1.0, count=at([2, 1])))
    REFUSED(nf90_einsuffbuf, "", yd_forward_put(ncid, series, a, count=[2_offset**32, 2_offset**32]))
    REFUSED(nf90_eedge, "more dimensions", yd_forward_put(ncid, v, spread(a, 3, 2)))
    REFUSED(nf90_einval, "", yd_forward_put(ncid, v, "abc"))
    REFUSED(nf90_einvalcoords, "record 0", yd_forward_fill_var_rec(ncid, series, 0_offset))
    REFUSED(nf90_einval, "", yd_forward_fill_var_rec(ncid, v, 1_offset))
    REFUSED(nf90_ebaddim, "no dimension 4", yd_forward_inq_dimlen(ncid, 4, length))
    REFUSED(nf90_enotvar, "absent", yd_forward_inq_varid(ncid, "absent", id))
  end subroutine puts

end program fortran_refusals
