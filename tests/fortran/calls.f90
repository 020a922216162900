! Every call of the module, on 2 ranks and with floating-point traps.
program calls
    use, intrinsic :: iso_fortran_env, only: real32, real64
    use mpi_f08
    use lockstep
    implicit none
    type(lk_trainer) :: trainer
    type(lk_predictor) :: model
    character(200) :: message
    integer :: rank, stat

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call bad_calls()
    call classes()
    call fields()
    call named_fields()
    call double_precision()
    call MPI_Finalize()

contains

    subroutine require(holds, what)
        logical, intent(in) :: holds
        character(*), intent(in) :: what
        if (.not. holds) error stop "failed: "//what
    end subroutine

    subroutine refused(text)
        character(*), intent(in) :: text
        call require(stat == 2 .and. index(message, text) > 0, text//" in: "//trim(message))
    end subroutine

    subroutine bad_calls()
        real(real32) :: x(2, 3) = 1, y(1, 3) = 1, wide(2, 3), flipped(3, 1)
        call trainer%feed(x, y, stat, message); call refused("init")
        call trainer%start(stat, message); call refused("init")
        call trainer%add_linear(2, 1, stat=stat, errmsg=message); call refused("init")
        call model%predict(x, y, stat, message); call refused("load")
        call model%load("absent", stat, message); call refused("absent")
        call trainer%init(comm=MPI_COMM_NULL%MPI_VAL, stat=stat, errmsg=message)
        call refused("communicator")
        call trainer%init("--lr fast", stat=stat, errmsg=message); call refused("--lr needs")
        call trainer%finish(stat, message); call refused("--lr needs")

        call trainer%init("--quiet")
        call trainer%init(stat=stat, errmsg=message); call refused("in use")
        call trainer%add_linear(2, 1, "relu6", stat, message); call refused("'relu6'")
        call trainer%add_linear(-2, 1, stat=stat, errmsg=message); call refused("-2")
        call trainer%add_convolution(1, 1, [2], stat=stat, errmsg=message); call refused("odd")
        call trainer%add_linear(2, 1)
        call trainer%start()
        call trainer%add_linear(1, 1, stat=stat, errmsg=message); call refused("after start")
        call trainer%feed(x, y(:, 1:2), stat, message); call refused("must match")
        call trainer%feed(1.0, 1.0, stat, message); call refused("1 to 8 dimensions")
        call trainer%predict(x, wide, stat, message); call refused("(2, 3), but the model gives (1, 3)")
        call trainer%predict(x, flipped, stat, message); call refused("(3, 1)")
        call trainer%save(stat, message); call refused("no --out")
        call trainer%feed(x, y)
        call require(trainer%step() == 1 .and. trainer%loss() > 0, "it is still usable")
        call trainer%finish()
        call trainer%finish()
    end subroutine

    ! Single precision holds none of these numbers, so it would miss the line by 1e-8 or more.
    subroutine double_precision()
        real(real64) :: x(1, 2) = reshape([0.9d0, -0.9d0], [1, 2]), y(1, 1), named(1, 1)
        call trainer%init("--quiet --precision fp64 --optimizer sgd --lr 0.5 --steps 30")
        call trainer%add_input("x")
        call trainer%add_linear(1, 1)
        call trainer%start()
        do while (.not. trainer%done())
            call trainer%feed(x, 2*x + 1)
        end do
        call trainer%predict([0.1d0], y)
        call trainer%set("x", reshape([0.1d0], [1, 1]))
        call trainer%get("y", named)
        call trainer%finish()
        call require(all(abs([y, named] - 1.2d0) < 1d-13), "--precision fp64")
    end subroutine

    ! Sample i is unit vector i, of class 4 - i. Rank 1 has no samples.
    subroutine classes()
        real(real32) :: x(3, 3), scores(3, 3), saved(3, 3)
        integer :: labels(3) = [3, 2, 1], mine
        x = reshape([1, 0, 0, 0, 1, 0, 0, 0, 1], [3, 3])
        mine = merge(3, 0, rank == 0)
        call trainer%init("--quiet  --out 'a folder' --steps=40 --lr 0.05 --dropout 0.1", &
                          MPI_COMM_WORLD%MPI_VAL)
        call trainer%add_linear(3, 16, "gelu")
        call trainer%add_linear(16, 3)
        call trainer%start()
        call trainer%feed(x, labels - rank, stat, message)
        call refused("y(3) is 0, but the classes are 1 to 3")
        call trainer%feed(real(x, real64), labels)
        do while (.not. trainer%done())
            call trainer%feed(x(:, :mine), labels(:mine))
        end do
        call trainer%predict(x, scores)
        call trainer%finish()
        call model%load("a folder   ")
        call model%predict(x, saved)
        call model%predict(x(:, :0), saved(:, :0))
        call model%free()
        call require(all(maxloc(scores, dim=1) == labels), "the classes")
        call require(maxval(abs(saved - scores)) < 1e-4, "the saved model")
    end subroutine

    ! A kernel of 3 by 1 can learn a shift along the first dimension only. The arrays are sections.
    subroutine fields()
        real(real64) :: u(0:7, 5, 1, 8), shifted(6, 5, 1, 8), predicted(0:7, 5, 1, 8)
        call trainer%init("--quiet --out fields --optimizer sgd --lr 0.5", MPI_COMM_WORLD%MPI_VAL)
        call trainer%add_convolution(1, 1, [3, 1])
        call trainer%start()
        do while (trainer%step() < 60)
            call random_number(u)
            u = 2*u - 1
            shifted = eoshift(u(1:6, :, :, :), 1, dim=1)
            call trainer%feed(u(1:6, :, :, :), shifted)
        end do
        call trainer%save()
        call model%load("fields")
        predicted = 9
        call model%predict(u(1:6, :, :, :), predicted(1:6, :, :, :))
        call require(maxval(abs(predicted(1:6, :, :, :) - shifted)) < 1e-4, "the shift")
        call require(all(predicted(0:7:7, :, :, :) == 9), "the cells around the section")
        call model%free()
        call trainer%finish()
    end subroutine

    ! Rank 0 has 3 samples and rank 1 has 9. Heights are known where they are above 0.3.
    subroutine set_samples(x, site, height)
        real(real64), allocatable, intent(out) :: x(:, :), height(:)
        integer, allocatable, intent(out) :: site(:)
        integer :: i
        site = [(1 + mod(i, 3), i=1, 3 + 6*rank)]
        allocate (x(2, size(site)))
        call random_number(x)
        height = x(1, :) + 0.25*site
        call trainer%set("place", x)
        call trainer%set("site", site)
        call trainer%set("height", merge(height, 1d6, height > 0.3))
        call trainer%set_mask("height", height > 0.3)
        call trainer%set("kind", merge(4 - site, -7, x(2, :) > 0.5))
        call trainer%set_mask("kind", merge(2.0, 0.0, x(2, :) > 0.5))
    end subroutine

    subroutine named_fields()
        real(real64), allocatable :: x(:, :), height(:), live(:), saved(:), scores(:, :)
        integer, allocatable :: site(:)
        real(real64) :: sums(2)

        call trainer%init("--quiet --out named --steps 300 --lr 0.03", MPI_COMM_WORLD%MPI_VAL)
        call trainer%add_input("place")
        call trainer%add_input("site", classes=3)
        call trainer%add_linear(5, 4)
        call trainer%add_output("height", 1)
        call trainer%add_output("kind", 3)
        call trainer%add_loss("fit", "depth", stat=stat, errmsg=message); call refused("'depth'")
        call trainer%add_loss("fit", "height", "r2", stat=stat, errmsg=message); call refused("'r2'")
        call trainer%add_loss("fit", "height", "mse")
        call trainer%add_loss("choice", "kind", weight=0.5)
        call trainer%add_metric("rmse", "height", "rmse")
        call trainer%start()
        call set_samples(x, site, height)
        call trainer%set("site", site + rank)
        call trainer%feed_fields(stat=stat, errmsg=message)
        call refused("site holds 4, but its classes are 1 to 3")
        do while (.not. trainer%done())
            call set_samples(x, site, height)
            call trainer%feed_fields()
        end do

        call set_samples(x, site, height)
        allocate (live(size(site)), saved(size(site)), scores(3, size(site)))
        call trainer%get("height", live)
        call trainer%feed_fields("validation")
        sums = [sum((live - height)**2, height > 0.3), real(count(height > 0.3), real64)]
        call MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
        call require(abs(trainer%metric("rmse", "validation") - sqrt(sums(1)/sums(2))) < 1e-5, "rmse")
        call require(abs(trainer%metric("loss") - trainer%metric("fit") - &
                         0.5*trainer%metric("choice")) < 1e-5, "the terms")
        call trainer%finish()

        call model%load("named")
        call model%set("site", site)
        call model%get("height", saved, stat, message); call refused("place is not given")
        call model%set("place", x)
        call model%get("height", saved)
        call model%get("kind", scores)
        call model%free()
        call require(maxval(abs(saved - live)) < 1e-5, "the saved height")
        call require(maxval(abs(live - height)) < 0.05, "the height")
        call require(all(maxloc(scores, dim=1) == 4 - site), "the kinds")
    end subroutine
end program
