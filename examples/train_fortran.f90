! Learns where a thrown ball lands and how high it flies, from its speed and angle.
!
!   mpirun -np 2 train_fortran
!
! Any flag of the trainer may follow, such as --steps 5000 or --lr 0.003.
program train_fortran
    use, intrinsic :: iso_fortran_env, only: real64
    use mpi_f08
    use lockstep
    implicit none

    integer, parameter :: batch = 64
    real(real64) :: x(2, batch), y(2, batch), predicted(2, batch)
    type(lk_trainer) :: trainer
    integer :: rank, ranks, seeds

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    call random_seed(size=seeds)
    call random_seed(put=spread(1234567, 1, seeds)) ! the same on all ranks

    ! No call here passes stat=, so a failure stops the program with a message.
    call trainer%init("--out throws --steps 2000 --lr 0.01 --schedule cosine "// &
                      "--x speed,angle --y range,height", & ! the model file's names for columns
                      comm=MPI_COMM_WORLD%MPI_VAL, command_line=.true.)
    call trainer%add_linear(2, 32, "tanh")
    call trainer%add_linear(32, 32, "tanh")
    call trainer%add_linear(32, 2)
    call trainer%start()

    do while (.not. trainer%done())
        call throw(x, y)
        ! One step on the samples of all ranks together. Each feeds its own share.
        call trainer%feed(x(:, rank + 1::ranks), y(:, rank + 1::ranks))
    end do

    call throw(x, y)
    call trainer%predict(x, predicted)
    if (rank == 0) print '(a, f7.4)', "largest error on new throws:", maxval(abs(predicted - y))
    call trainer%finish()
    call MPI_Finalize()

contains

    ! In units where gravity is 1. x is speed and angle, and y is range and height.
    subroutine throw(x, y)
        real(real64), intent(out) :: x(:, :), y(:, :)
        call random_number(x)
        y(1, :) = x(1, :)**2*sin(2*x(2, :))
        y(2, :) = (x(1, :)*sin(x(2, :)))**2/2
    end subroutine
end program
