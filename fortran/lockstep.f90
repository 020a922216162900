! Building, training, saving and running a model from Fortran; see docs/fortran.md.
module lockstep
    use lockstep_c
    use lockstep_calls
    implicit none
    private
    public :: lk_trainer, lk_predictor

    type :: layer
        type(c_ptr) :: handle
        integer :: outputs
        logical :: flattens
        character(4) :: activation
    end type

    ! The library keeps addresses within it, so it lies on the heap.
    type :: network
        type(c_ptr) :: trainer = c_null_ptr, comm = c_null_ptr, device = c_null_ptr
        type(c_ptr) :: fields = c_null_ptr ! all that a predictor uses of it
        character(kind=c_char), allocatable :: flags(:)
        type(layer), allocatable :: layers(:)
        integer(c_int) :: dtype = LK_F32 ! of the weights
        logical :: started = .false.
    end type

    ! Either a network in training or a saved model. Programs see nothing of what is inside, so
    ! it can change without their being compiled again.
    type :: model
        private
        type(c_ptr) :: network = c_null_ptr, predictor = c_null_ptr
    contains
        procedure, private, non_overridable :: predict_single, predict_double
        generic :: predict => predict_single, predict_double
        procedure, private, non_overridable :: set_single, set_double, set_labels
        generic :: set => set_single, set_double, set_labels
        procedure, private, non_overridable :: get_single, get_double
        generic :: get => get_single, get_double
    end type

    type, extends(model) :: lk_trainer
    contains
        procedure, non_overridable :: init, add_linear, add_convolution, start, finish
        procedure, non_overridable :: save => save_trainer, step, loss, done
        procedure, private, non_overridable :: feed_single, feed_single_labels
        procedure, private, non_overridable :: feed_double, feed_double_labels
        generic :: feed => feed_single, feed_single_labels, feed_double, feed_double_labels
        procedure, non_overridable :: add_input, add_output, add_loss, add_metric
        procedure, non_overridable :: feed_fields, metric
        procedure, private, non_overridable :: mask_single, mask_double, mask_logical
        generic :: set_mask => mask_single, mask_double, mask_logical
    end type

    type, extends(model) :: lk_predictor
    contains
        procedure, non_overridable :: load, free
    end type

contains

    ! Private, because gfortran 8 cannot read a module file that has type(*) in it.
    type(array) function array_of(values, dtype)
        type(*), intent(in), target :: values(..)
        integer(c_int), intent(in) :: dtype
        array_of%dtype = dtype
        allocate (array_of%sizes, source=shape(values, c_int64_t))
        if (all(array_of%sizes > 0)) array_of%memory = c_loc(values)
    end function

    ! Null, with an error, before init and after finish.
    function network_of(self) result(net)
        class(model), intent(in) :: self
        type(network), pointer :: net
        net => null()
        if (c_associated(self%network)) then
            call c_f_pointer(self%network, net)
        else
            call refuse("call a trainer's init, or a predictor's load, first")
        end if
    end function

    subroutine init(self, flags, comm, command_line, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        character(*), intent(in), optional :: flags
        integer, intent(in), optional :: comm
        logical, intent(in), optional :: command_line
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        character(:), allocatable :: words
        type(c_trainer_options) :: options

        words = "lockstep"//c_null_char
        if (present(flags)) call append_words(words, flags)
        if (present(command_line)) then
            if (command_line) call append_command_line(words)
        end if
        if (c_associated(self%network)) then
            call refuse("init: this trainer is in use; call finish first")
        else if (present(comm)) then
            options%comm = lk_comm_from_mpi(comm)
        else
            options%comm = lk_comm_self()
        end if
        if (c_associated(options%comm)) self%network = new_network(words, options)
        call report(lk_error_status(), stat, errmsg)
    end subroutine

    type(c_ptr) function new_network(words, options)
        character(*), intent(in) :: words
        type(c_trainer_options), value :: options
        type(network), pointer :: net
        type(c_ptr), allocatable :: argv(:)

        allocate (net)
        allocate (net%layers(0))
        net%flags = transfer(words, [c_null_char])
        net%comm = options%comm
        options%size = c_sizeof(options)
        allocate (argv, source=word_starts(net%flags))
        net%trainer = lk_trainer_new(size(argv), argv, options)
        net%device = lk_current_device()
        net%dtype = lk_fortran_dtype(net%trainer)
        new_network = c_loc(net)
        net%fields = lk_fortran_fields_new(c_funloc(forward), new_network, net%dtype)
    end function

    subroutine add_linear(self, inputs, outputs, activation, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        integer, intent(in) :: inputs, outputs
        character(*), intent(in), optional :: activation
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(add_layer(self, inputs, outputs, activation), stat, errmsg)
    end subroutine

    subroutine add_convolution(self, inputs, outputs, kernel, activation, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        integer, intent(in) :: inputs, outputs, kernel(:)
        character(*), intent(in), optional :: activation
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        if (size(kernel) < 1 .or. size(kernel) > 3 .or. any(mod(kernel, 2) /= 1)) then
            call refuse("add_convolution: the kernel needs 1 to 3 odd sizes")
            call report(lk_error_status(), stat, errmsg)
        else
            call report(add_layer(self, inputs, outputs, activation, int(kernel, c_int64_t)), &
                        stat, errmsg)
        end if
    end subroutine

    integer(c_int) function add_layer(self, inputs, outputs, activation, kernel) result(status)
        class(lk_trainer), intent(in) :: self
        integer, intent(in) :: inputs, outputs
        character(*), intent(in), optional :: activation
        integer(c_int64_t), intent(in), optional :: kernel(:)
        type(network), pointer :: net
        type(layer) :: new
        character(:), allocatable :: chosen

        chosen = "none"
        if (present(activation)) chosen = trim(activation)
        new = layer(c_null_ptr, outputs, .not. present(kernel), chosen)
        net => network_of(self)
        if (all(chosen /= ["none", "relu", "gelu", "tanh"])) then
            call refuse("there is no activation '"//chosen//"'; use relu, gelu, tanh or none")
        else if (min(inputs, outputs) < 1) then
            call refuse("a layer's inputs and outputs must be positive, not "// &
                        trim(sizes_text(int([inputs, outputs], c_int64_t))))
        else if (associated(net)) then
            new%handle = new_layer(net, int(inputs, c_int64_t), int(outputs, c_int64_t), kernel)
        end if
        status = status_of_handle(new%handle)
        if (status == 0) net%layers = [net%layers, new]
    end function

    ! Layers are named as train_mlp names its own.
    type(c_ptr) function new_layer(net, inputs, outputs, kernel)
        type(network), intent(in) :: net
        integer(c_int64_t), intent(in) :: inputs, outputs
        integer(c_int64_t), intent(in), optional :: kernel(:)
        type(c_convolution_options) :: options
        character(32) :: name

        write (name, '("layers.", i0, a)') size(net%layers), c_null_char
        new_layer = c_null_ptr
        if (net%started) then
            call refuse("a layer cannot be added after start")
        else if (present(kernel)) then
            options%size = c_sizeof(options)
            options%padding = reversed(kernel/2)
            new_layer = lk_convolution_layer(lk_trainer_model(net%trainer), name, inputs, outputs, &
                                             reversed(kernel), options)
        else
            new_layer = lk_linear_layer(lk_trainer_model(net%trainer), name, inputs, outputs)
        end if
    end function

    ! The trainer calls this. A failure flows through as NULL.
    type(c_ptr) function forward(context, x) result(y) bind(c, name="")
        type(c_ptr), value :: context, x
        type(network), pointer :: net
        integer :: i

        call c_f_pointer(context, net)
        y = x
        do i = 1, size(net%layers)
            associate (it => net%layers(i))
                if (it%flattens) y = lk_flatten(y)
                y = lk_forward_fused(it%handle, y, lk_none(), &
                                     merge(LK_RELU, merge(LK_GELU, LK_IDENTITY, &
                                           it%activation == "gelu"), it%activation == "relu"))
                if (it%activation == "tanh") y = lk_tanh(y)
            end associate
            if (i < size(net%layers)) y = lk_dropout(y, lk_trainer_dropout(net%trainer))
        end do
    end function

    subroutine start(self, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        type(network), pointer :: net
        integer(c_int) :: status

        net => network_of(self)
        status = status_of_handle(self%network)
        if (status == 0) then
            status = lk_fortran_start(net%fields, net%trainer)
            if (status == 0) net%started = .true.
        end if
        call report(status, stat, errmsg)
    end subroutine

    ! NULL, with an error, before init and after finish.
    type(c_ptr) function trainer_of(self)
        class(lk_trainer), intent(in) :: self
        type(network), pointer :: net
        net => network_of(self)
        trainer_of = c_null_ptr
        if (associated(net)) trainer_of = net%trainer
    end function

    ! Without y, this rank has refused its rows, and the call tells the others.
    integer(c_int) function feed(self, x, y) result(status)
        class(lk_trainer), intent(in) :: self
        type(array), intent(in) :: x
        type(array), intent(in), optional :: y
        type(c_ptr) :: inputs, targets

        inputs = tensor_of(x)
        targets = c_null_ptr
        if (present(y)) targets = tensor_of(y)
        status = lk_trainer_feed(trainer_of(self), inputs, targets)
        call lk_free(inputs)
        call lk_free(targets)
    end function

    integer(c_int) function feed_labels(self, x, labels) result(status)
        class(lk_trainer), intent(in) :: self
        type(array), intent(in) :: x
        integer(c_int), intent(in) :: labels(:)
        integer(c_int), allocatable, target :: from_zero(:)
        type(network), pointer :: net
        character(100) :: message
        integer :: classes, wrong

        net => network_of(self)
        classes = huge(classes)
        if (associated(net)) then
            if (size(net%layers) > 0) classes = net%layers(size(net%layers))%outputs
        end if
        ! The first; gfortran 8 has no findloc.
        wrong = minloc(0*labels, dim=1, mask=labels < 1 .or. labels > classes)
        if (wrong > 0) then
            write (message, '("feed: y(", i0, ") is ", i0, ", but the classes are 1 to ", i0)') &
                wrong, labels(wrong), classes
            call refuse(trim(message))
            status = feed(self, x)
        else
            from_zero = labels - 1
            status = feed(self, x, array_of(from_zero, LK_I32))
        end if
    end function

    subroutine save_trainer(self, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(lk_trainer_save(trainer_of(self)), stat, errmsg)
    end subroutine

    type(c_progress) function progress_of(self)
        class(lk_trainer), intent(in) :: self
        type(c_progress), pointer :: progress
        type(c_ptr) :: trainer
        trainer = c_null_ptr
        if (c_associated(self%network)) trainer = trainer_of(self)
        call c_f_pointer(lk_trainer_progress(trainer), progress)
        progress_of = progress
    end function

    integer(c_int64_t) function step(self)
        class(lk_trainer), intent(in) :: self
        type(c_progress) :: progress
        progress = progress_of(self)
        step = progress%step
    end function

    real(c_double) function loss(self)
        class(lk_trainer), intent(in) :: self
        type(c_progress) :: progress
        progress = progress_of(self)
        loss = progress%loss
    end function

    logical function done(self)
        class(lk_trainer), intent(in) :: self
        type(c_progress) :: progress
        progress = progress_of(self)
        done = progress%finished .or. progress%stopped
    end function

    subroutine finish(self, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        integer(c_int), parameter :: FINISHED = 0, STOPPED = 75
        type(network), pointer :: net
        integer(c_int) :: status

        status = 0
        if (c_associated(self%network)) then
            net => network_of(self)
            if (all(lk_trainer_finish(net%trainer) /= [FINISHED, STOPPED])) status = lk_error_status()
            call lk_comm_free(net%comm)
            call lk_fortran_fields_free(net%fields)
            deallocate (net)
            self%network = c_null_ptr
        end if
        call report(status, stat, errmsg)
    end subroutine

    subroutine load(self, path, stat, errmsg)
        class(lk_predictor), intent(inout) :: self
        character(*), intent(in) :: path
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        type(c_ptr) :: loaded
        type(network), pointer :: net

        loaded = lk_predictor_load(trim(path)//c_null_char)
        if (c_associated(loaded)) then
            call self%free()
            self%predictor = loaded
            allocate (net)
            net%fields = lk_fortran_fields_new(c_null_funptr, c_null_ptr, net%dtype)
            self%network = c_loc(net)
        end if
        call report(status_of_handle(loaded), stat, errmsg)
    end subroutine

    subroutine free(self)
        class(lk_predictor), intent(inout) :: self
        type(network), pointer :: net

        if (.not. c_associated(self%predictor)) return
        net => network_of(self)
        call lk_fortran_fields_free(net%fields)
        deallocate (net)
        call lk_predictor_free(self%predictor)
        self%predictor = c_null_ptr
        self%network = c_null_ptr
    end subroutine

    integer(c_int) function predict(self, x, y) result(status)
        class(model), intent(in) :: self
        type(array), intent(in) :: x, y
        type(c_ptr) :: pool

        pool = lk_pool_new()
        status = lk_pool_enter(pool)
        if (status == 0) status = read_into(y, prediction(self, tensor_of(x)))
        call lk_pool_free(pool)
    end function

    type(c_ptr) function prediction(self, x)
        class(model), intent(in) :: self
        type(c_ptr), intent(in) :: x
        type(network), pointer :: net

        prediction = c_null_ptr
        if (c_associated(self%predictor)) then
            prediction = lk_predict(self%predictor, x)
            return
        end if
        net => network_of(self)
        if (.not. associated(net)) return
        call lk_eval_begin()
        prediction = forward(self%network, lk_to_device(lk_cast(x, net%dtype), net%device))
        call lk_eval_end()
    end function

    subroutine feed_single(self, x, y, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        real(c_float), intent(in), target, contiguous :: x(..), y(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(feed(self, array_of(x, LK_F32), array_of(y, LK_F32)), stat, errmsg)
    end subroutine

    subroutine feed_single_labels(self, x, y, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        real(c_float), intent(in), target, contiguous :: x(..)
        integer(c_int), intent(in) :: y(:)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(feed_labels(self, array_of(x, LK_F32), y), stat, errmsg)
    end subroutine

    subroutine predict_single(self, x, y, stat, errmsg)
        class(model), intent(in) :: self
        real(c_float), intent(in), target, contiguous :: x(..)
        real(c_float), intent(inout), target, contiguous :: y(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(predict(self, array_of(x, LK_F32), array_of(y, LK_F32)), stat, errmsg)
    end subroutine

    subroutine feed_double(self, x, y, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        real(c_double), intent(in), target, contiguous :: x(..), y(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(feed(self, array_of(x, LK_F64), array_of(y, LK_F64)), stat, errmsg)
    end subroutine

    subroutine feed_double_labels(self, x, y, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        real(c_double), intent(in), target, contiguous :: x(..)
        integer(c_int), intent(in) :: y(:)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(feed_labels(self, array_of(x, LK_F64), y), stat, errmsg)
    end subroutine

    subroutine predict_double(self, x, y, stat, errmsg)
        class(model), intent(in) :: self
        real(c_double), intent(in), target, contiguous :: x(..)
        real(c_double), intent(inout), target, contiguous :: y(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(predict(self, array_of(x, LK_F64), array_of(y, LK_F64)), stat, errmsg)
    end subroutine

    ! NULL, with an error, before init or load.
    type(c_ptr) function fields_of(self)
        class(model), intent(in) :: self
        type(network), pointer :: net
        net => network_of(self)
        fields_of = c_null_ptr
        if (associated(net)) fields_of = net%fields
    end function

    integer(c_int) function declare(self, role, name, size, output, kind, weight) result(status)
        class(lk_trainer), intent(in) :: self
        integer(c_int), intent(in) :: role
        character(*), intent(in) :: name
        integer, intent(in), optional :: size
        character(*), intent(in), optional :: output, kind
        real, intent(in), optional :: weight
        type(network), pointer :: net
        integer(c_int64_t) :: its_size
        real(c_double) :: its_weight

        its_size = 0
        if (present(size)) its_size = size
        its_weight = 1
        if (present(weight)) its_weight = weight
        net => network_of(self)
        status = status_of_handle(self%network)
        if (status /= 0) return
        if (net%started) then
            call refuse("'"//trim(name)//"' cannot be added after start")
            status = lk_error_status()
        else
            status = lk_fortran_declare(net%fields, role, c_text(name), its_size, &
                                        c_text(output, ""), c_text(kind, "default"), its_weight)
        end if
    end function

    subroutine add_input(self, name, classes, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        character(*), intent(in) :: name
        integer, intent(in), optional :: classes
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(declare(self, AN_INPUT, name, classes), stat, errmsg)
    end subroutine

    subroutine add_output(self, name, size, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        character(*), intent(in) :: name
        integer, intent(in) :: size
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(declare(self, AN_OUTPUT, name, size), stat, errmsg)
    end subroutine

    subroutine add_loss(self, name, output, kind, weight, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        character(*), intent(in) :: name, output
        character(*), intent(in), optional :: kind
        real, intent(in), optional :: weight
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(declare(self, A_TERM, name, 0, output, kind, weight), stat, errmsg)
    end subroutine

    subroutine add_metric(self, name, output, kind, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        character(*), intent(in) :: name, output, kind
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(declare(self, A_METRIC, name, 0, output, kind), stat, errmsg)
    end subroutine

    subroutine feed_fields(self, split, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        character(*), intent(in), optional :: split
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(lk_fortran_feed(fields_of(self), trainer_of(self), c_text(split, "train")), &
                    stat, errmsg)
    end subroutine

    real(c_double) function metric(self, name, split)
        class(lk_trainer), intent(in) :: self
        character(*), intent(in) :: name
        character(*), intent(in), optional :: split
        type(c_ptr) :: trainer
        trainer = c_null_ptr
        if (c_associated(self%network)) trainer = trainer_of(self)
        metric = lk_fortran_metric(trainer, c_text(name), c_text(split, "train"))
    end function

    integer(c_int) function set(self, name, values, is_mask) result(status)
        class(model), intent(in) :: self
        character(*), intent(in) :: name
        type(array), intent(in) :: values
        logical, intent(in) :: is_mask
        status = lk_fortran_set(fields_of(self), c_text(name), tensor_of(values), &
                                logical(is_mask, c_bool))
    end function

    integer(c_int) function get(self, name, y) result(status)
        class(model), intent(in) :: self
        character(*), intent(in) :: name
        type(array), intent(in) :: y
        type(network), pointer :: net
        type(c_ptr) :: pool

        net => network_of(self)
        status = status_of_handle(self%network)
        if (status /= 0) return
        pool = lk_pool_new()
        status = lk_pool_enter(pool)
        if (status == 0) status = read_into(y, lk_fortran_output(net%fields, self%predictor, &
                                                                 net%device, c_text(name)))
        call lk_pool_free(pool)
    end function

    subroutine set_single(self, name, values, stat, errmsg)
        class(model), intent(inout) :: self
        character(*), intent(in) :: name
        real(c_float), intent(in), target, contiguous :: values(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(set(self, name, array_of(values, LK_F32), .false.), stat, errmsg)
    end subroutine

    subroutine set_double(self, name, values, stat, errmsg)
        class(model), intent(inout) :: self
        character(*), intent(in) :: name
        real(c_double), intent(in), target, contiguous :: values(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(set(self, name, array_of(values, LK_F64), .false.), stat, errmsg)
    end subroutine

    subroutine set_labels(self, name, values, stat, errmsg)
        class(model), intent(inout) :: self
        character(*), intent(in) :: name
        integer(c_int), intent(in), target, contiguous :: values(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(set(self, name, array_of(values, LK_I32), .false.), stat, errmsg)
    end subroutine

    subroutine mask_single(self, name, values, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        character(*), intent(in) :: name
        real(c_float), intent(in), target, contiguous :: values(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(set(self, name, array_of(values, LK_F32), .true.), stat, errmsg)
    end subroutine

    subroutine mask_double(self, name, values, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        character(*), intent(in) :: name
        real(c_double), intent(in), target, contiguous :: values(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(set(self, name, array_of(values, LK_F64), .true.), stat, errmsg)
    end subroutine

    subroutine mask_logical(self, name, values, stat, errmsg)
        class(lk_trainer), intent(inout) :: self
        character(*), intent(in) :: name
        logical, intent(in), target, contiguous :: values(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(set(self, name, array_of(values, LK_I32), .true.), stat, errmsg)
    end subroutine

    subroutine get_single(self, name, y, stat, errmsg)
        class(model), intent(inout) :: self
        character(*), intent(in) :: name
        real(c_float), intent(inout), target, contiguous :: y(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(get(self, name, array_of(y, LK_F32)), stat, errmsg)
    end subroutine

    subroutine get_double(self, name, y, stat, errmsg)
        class(model), intent(inout) :: self
        character(*), intent(in) :: name
        real(c_double), intent(inout), target, contiguous :: y(..)
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        call report(get(self, name, array_of(y, LK_F64)), stat, errmsg)
    end subroutine
end module
