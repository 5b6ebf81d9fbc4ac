! heat.c in Fortran, with the same arguments and the same file. Heat spreads over a square plate
! from its hot top edge. Each compute rank owns a band of rows, and puts it without its halo.
!
!   mpirun -n 5 heat plate.nc 1     4 compute ranks and 1 I/O rank
!   mpirun -n 4 heat plate.nc 0     the same file, through PnetCDF directly
!
! Build it with: mpifort heat.f90 $(pkg-config --cflags --libs yonder-forward-fortran) -o heat
program heat
  use, intrinsic :: iso_fortran_env, only: error_unit, real64
  use mpi_f08
  use pnetcdf, only: nf90mpi_create, nf90mpi_def_dim, nf90mpi_def_var, nf90mpi_put_att, &
    nf90mpi_enddef, nf90mpi_put_var_all, nf90mpi_close, nf90mpi_strerror
  use yonder_forward
  implicit none

  integer, parameter :: offset = MPI_OFFSET_KIND, steps_per_record = 20
  real(real64), parameter :: hot = 100

  type(yd_forward) :: forward
  type(MPI_Comm) :: compute
  character(len=4096) :: path
  integer :: io_ranks, side, records, ncid, varid

  call MPI_Init()
  if (command_argument_count() < 2 .or. command_argument_count() > 4) &
    call die("usage: heat FILE IO_RANKS [SIDE [RECORDS]]")
  call get_command_argument(1, path)
  io_ranks = number(2, 0)
  side = number(3, 256)
  records = number(4, 20)

  ! The I/O ranks stay in this call until the others have finalised.
  compute = MPI_COMM_WORLD
  if (io_ranks > 0) call check(yd_forward_init(MPI_COMM_WORLD, io_ranks, compute, forward))
  if (compute /= MPI_COMM_NULL) then
    call solve()
    if (io_ranks > 0) then
      call check(yd_forward_finalize(forward))
      call MPI_Comm_free(compute)
    end if
  end if
  call MPI_Finalize()

contains

  subroutine solve()
    real(real64), allocatable :: t(:, :)
    integer :: rank, ranks, above, below, first, rows, record, i
    integer(offset) :: start(3)

    call MPI_Comm_rank(compute, rank)
    call MPI_Comm_size(compute, ranks)
    if (side < ranks) call die("there are more compute ranks than rows")
    above = merge(rank - 1, MPI_PROC_NULL, rank > 0)
    below = merge(rank + 1, MPI_PROC_NULL, rank < ranks - 1)
    first = int(int(side, offset)*rank/ranks) + 1
    rows = int(int(side, offset)*(rank + 1)/ranks) + 1 - first
    allocate (t(side, 0:rows + 1), source=0.0_real64)
    if (rank == 0) t(:, 0) = hot

    if (io_ranks > 0) call create_forwarded()
    if (io_ranks == 0) call create_direct()
    do record = 1, records
      do i = 1, steps_per_record
        call shift(t(:, 1), above, t(:, rows + 1), below)
        call shift(t(:, rows), below, t(:, 0), above)
        ! The parentheses fix the order of the sum, and so its rounding.
        t(2:side - 1, 1:rows) = ((((t(2:side - 1, 1:rows) + t(:side - 2, 1:rows)) &
          + t(3:, 1:rows)) + t(2:side - 1, :rows - 1)) + t(2:side - 1, 2:))/5
      end do
      start = [1, first, record]
      if (io_ranks > 0) call check(yd_forward_put(ncid, varid, t(:, 1:rows), start))
      if (io_ranks == 0) call check_nc(nf90mpi_put_var_all(ncid, varid, t(:, 1:rows), start))
    end do
    if (io_ranks > 0) call check(yd_forward_close(ncid))
    if (io_ranks == 0) call check_nc(nf90mpi_close(ncid))
  end subroutine solve

  subroutine shift(from_row, to, into_row, from)
    real(real64), intent(in) :: from_row(side)
    real(real64), intent(inout) :: into_row(side)
    integer, intent(in) :: to, from

    call MPI_Sendrecv(from_row, side, MPI_DOUBLE_PRECISION, to, 0, &
      into_row, side, MPI_DOUBLE_PRECISION, from, 0, compute, MPI_STATUS_IGNORE)
  end subroutine shift

  subroutine create_forwarded()
    integer :: x, y, time

    call check(yd_forward_create(forward, path, ior(nf90_clobber, nf90_64bit_data), ncid))
    call check(yd_forward_def_dim(ncid, "time", nf90mpi_unlimited, time))
    call check(yd_forward_def_dim(ncid, "y", int(side, offset), y))
    call check(yd_forward_def_dim(ncid, "x", int(side, offset), x))
    call check(yd_forward_def_var(ncid, "temperature", nf90_double, [x, y, time], varid))
    call check(yd_forward_put_att(ncid, varid, "units", "degC"))
    call check(yd_forward_enddef(ncid))
  end subroutine create_forwarded

  subroutine create_direct()
    integer :: x, y, time

    call check_nc(nf90mpi_create(compute%MPI_VAL, path, ior(nf90_clobber, nf90_64bit_data), &
      MPI_INFO_NULL%MPI_VAL, ncid))
    call check_nc(nf90mpi_def_dim(ncid, "time", nf90mpi_unlimited, time))
    call check_nc(nf90mpi_def_dim(ncid, "y", int(side, offset), y))
    call check_nc(nf90mpi_def_dim(ncid, "x", int(side, offset), x))
    call check_nc(nf90mpi_def_var(ncid, "temperature", nf90_double, [x, y, time], varid))
    call check_nc(nf90mpi_put_att(ncid, varid, "units", "degC"))
    call check_nc(nf90mpi_enddef(ncid))
  end subroutine create_direct

  integer function number(position, default)
    integer, intent(in) :: position, default
    character(len=20) :: text
    integer :: status

    number = default
    if (position > command_argument_count()) return
    call get_command_argument(position, text, status=status)
    if (status == 0) read (text, "(i20)", iostat=status) number
    if (status /= 0 .or. number < 0 .or. number > 1000000) &
      call die("IO_RANKS, SIDE and RECORDS are numbers from 0 to 1000000")
  end function number

  subroutine check(status)
    integer, intent(in) :: status

    if (status /= nf90_noerr) call die(yd_forward_last_error())
  end subroutine check

  subroutine check_nc(status)
    integer, intent(in) :: status

    if (status /= nf90_noerr) call die(trim(nf90mpi_strerror(status)))
  end subroutine check_nc

  subroutine die(cause)
    character(len=*), intent(in) :: cause

    write (error_unit, "(2a)") "heat: ", cause
    call MPI_Abort(MPI_COMM_WORLD, 1)
  end subroutine die

end program heat
