! 100,000 steps on x(features, batch) in double precision give C's bits, in flat memory.
program long_run
    use, intrinsic :: iso_c_binding
    use lockstep
    implicit none
    interface
        integer(c_int) function train_in_c(steps, batches, x, y) bind(c)
            import
            integer(c_int), value :: steps, batches
            real(c_double) :: x(*), y(*)
        end function
        integer(c_int) function peak_kilobytes() bind(c)
            import
        end function
    end interface
    integer, parameter :: steps = 100000, batches = 7
    real(c_double) :: x(3, 5, 0:batches - 1), y(2, 5, 0:batches - 1), predicted(2, 5)
    type(lk_trainer) :: trainer
    integer :: step, early_peak

    x = reshape([(sin(real(step, c_double)**2), step=1, size(x))], shape(x))
    y(1, :, :) = x(1, :, :) - 2*x(3, :, :)
    y(2, :, :) = x(2, :, :)/2
    call trainer%init("--quiet --seed 3")
    call trainer%add_linear(3, 4, "tanh")
    call trainer%add_linear(4, 2)
    call trainer%start()
    do step = 0, steps - 1
        call trainer%feed(x(:, :, mod(step, batches)), y(:, :, mod(step, batches)))
        if (mod(step, 4) == 3) call trainer%predict(x(:, :, 0), predicted)
        if (step == 1000) early_peak = peak_kilobytes()
    end do
    print *, "the peak grew by", peak_kilobytes() - early_peak, "KiB"
    if (peak_kilobytes() - early_peak > 256) error stop "memory grows"
    if (trainer%step() /= steps) error stop "steps were lost"
    call trainer%finish()

    if (maxval(abs(predicted - y(:, :, 0))) > 0.02) error stop "it did not learn the function"
    if (train_in_c(steps, batches, x, y) /= 0) error stop "C failed"
    if (any(predicted /= y(:, :, 0))) error stop "Fortran and C differ"
end program
