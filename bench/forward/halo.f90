! mpirun -n 2 yonder-forward-halo FILE: the time of a put of a halo array's interior, beside that of
! the same array assignment. Each round has 8 MiB that have left the caches.
program halo
  use, intrinsic :: iso_fortran_env, only: error_unit, real32, real64
  use mpi_f08
  use yonder_forward
  implicit none

  integer, parameter :: n = 1024, levels = 64, rounds = 31, ring_size = 512*2**20

  type(yd_forward) :: forward
  type(MPI_Comm) :: compute
  character(len=4096) :: path
  real(real64), allocatable :: field(:, :, :)
  real(real64), allocatable :: doubles(:, :, :)
  real(real32), allocatable :: floats(:, :, :)

  call MPI_Init()
  call get_command_argument(1, path)
  call check(yd_forward_init(MPI_COMM_WORLD, 1, compute, forward, ring_size=ring_size))
  if (compute /= MPI_COMM_NULL) then
    allocate (field(-1:n + 2, -1:n + 2, levels))
    call random_number(field)
    allocate (doubles(n, n, levels), source=1.0_real64)
    allocate (floats(n, n, levels), source=1.0_real32)
    call measure("nf90_double", nf90_double)
    call measure("nf90_float", nf90_float)
    ! This also keeps the compiler from dropping the assignments.
    if (any(abs(doubles(:, :, :rounds) - floats(:, :, :rounds)) > 1e-6)) error stop "copies differ"
    call check(yd_forward_finalize(forward))
  end if
  call MPI_Finalize()

contains

  subroutine measure(label, xtype)
    character(len=*), intent(in) :: label
    integer, intent(in) :: xtype
    real(real64) :: put(rounds), assigned(rounds), began
    integer :: ncid, dimid, varid, round, level

    call check(yd_forward_create(forward, path, nf90_64bit_data, ncid))
    call check(yd_forward_def_dim(ncid, "n", n, dimid))
    call check(yd_forward_def_var(ncid, "field", xtype, [dimid, dimid], varid))
    call check(yd_forward_enddef(ncid))
    ! Once round the ring, so that its pages are present.
    do level = 1, levels
      call check(yd_forward_put(ncid, varid, field(1:n, 1:n, level)))
    end do
    do round = 1, rounds
      call check(yd_forward_sync(ncid))
      began = MPI_Wtime()
      call check(yd_forward_put(ncid, varid, field(1:n, 1:n, 2*round - 1)))
      put(round) = MPI_Wtime() - began
      call check(yd_forward_sync(ncid))
      began = MPI_Wtime()
      if (xtype == nf90_double) doubles(:, :, round) = field(1:n, 1:n, 2*round)
      if (xtype == nf90_float) floats(:, :, round) = real(field(1:n, 1:n, 2*round), real32)
      assigned(round) = MPI_Wtime() - began
    end do
    call check(yd_forward_close(ncid))
    call report(label, "yonder", median(put))
    call report(label, "array assignment", median(assigned))
  end subroutine measure

  ! A sample for bench/compare.
  subroutine report(label, subject, seconds)
    character(len=*), intent(in) :: label, subject
    real(real64), intent(in) :: seconds

    print "(5a, es10.4, a)", '{"row": "Fortran put, real(8) interior into ', label, &
      '", "subject": "', subject, '", "value": ', 1000*seconds, ', "unit": "ms"}'
  end subroutine report

  real(real64) function median(times)
    real(real64), intent(in) :: times(:)
    integer :: i

    median = minval(times, mask=[(2*count(times <= times(i)) > size(times), i=1, size(times))])
  end function median

  subroutine check(status)
    integer, intent(in) :: status

    if (status == nf90_noerr) return
    write (error_unit, "(2a)") "yonder-forward-halo: ", yd_forward_last_error()
    call MPI_Abort(MPI_COMM_WORLD, 1)
  end subroutine check

end program halo
