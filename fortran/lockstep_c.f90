! The part of the C API that the module lockstep is built on, and fields.c. Not installed.
module lockstep_c
    use, intrinsic :: iso_c_binding
    implicit none

    integer(c_int), parameter :: LK_I32 = 4, LK_F32 = 8, LK_F64 = 9
    integer(c_int), parameter :: LK_IDENTITY = 0, LK_RELU = 1, LK_GELU = 2
    integer(c_int), parameter :: AN_INPUT = 0, AN_OUTPUT = 1, A_TERM = 2, A_METRIC = 3 ! as in fields.c
    integer, parameter :: LK_MAX_AXES = 8

    type, bind(c) :: c_shape
        integer(c_int) :: ndim = 0
        integer(c_int64_t) :: size(LK_MAX_AXES) = 0
    end type

    type, bind(c) :: c_trainer_options
        integer(c_size_t) :: size = 0
        type(c_ptr) :: about = c_null_ptr, flags = c_null_ptr, comm = c_null_ptr
    end type

    type, bind(c) :: c_progress
        integer(c_int64_t) :: step
        real(c_double) :: loss, test_loss, test_accuracy
        logical(c_bool) :: finished, stopped
    end type

    type, bind(c) :: c_convolution_options
        integer(c_size_t) :: size = 0
        type(c_shape) :: stride, dilation, padding
        integer(c_int64_t) :: groups = 0
        logical(c_bool) :: no_bias = .false.
    end type

    interface
        subroutine lk_error_clear() bind(c)
        end subroutine
        subroutine lk_eval_begin() bind(c)
        end subroutine
        subroutine lk_eval_end() bind(c)
        end subroutine
        subroutine lk_free(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end subroutine
        subroutine lk_pool_free(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end subroutine
        subroutine lk_comm_free(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end subroutine
        subroutine lk_predictor_free(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end subroutine
        type(c_ptr) function lk_error() bind(c)
            import
        end function
        type(c_ptr) function lk_none() bind(c)
            import
        end function
        type(c_ptr) function lk_cpu() bind(c)
            import
        end function
        type(c_ptr) function lk_current_device() bind(c)
            import
        end function
        type(c_ptr) function lk_pool_new() bind(c)
            import
        end function
        type(c_ptr) function lk_comm_self() bind(c)
            import
        end function
        type(c_ptr) function lk_flatten(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end function
        type(c_ptr) function lk_tanh(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end function
        type(c_ptr) function lk_trainer_model(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end function
        type(c_ptr) function lk_trainer_progress(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end function
        type(c_ptr) function lk_to_device(x, device) bind(c)
            import
            type(c_ptr), value :: x, device
        end function
        type(c_ptr) function lk_predict(predictor, x) bind(c)
            import
            type(c_ptr), value :: predictor, x
        end function
        integer(c_int) function lk_pool_enter(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end function
        integer(c_int) function lk_trainer_save(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end function
        integer(c_int) function lk_trainer_finish(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end function
        integer(c_size_t) function strlen(text) bind(c)
            import
            type(c_ptr), value :: text
        end function
        subroutine lk_fortran_refuse(message) bind(c)
            import
            character(kind=c_char), intent(in) :: message(*)
        end subroutine
        integer(c_int) function lk_error_status() bind(c)
            import
        end function
        type(c_ptr) function lk_comm_from_mpi(handle) bind(c)
            import
            integer(c_int), value :: handle
        end function
        type(c_ptr) function lk_wrap(device, sizes, strides, dtype, memory, release, context) &
            bind(c)
            import
            type(c_ptr), value :: device
            type(c_shape), value :: sizes
            type(c_ptr), value :: strides
            integer(c_int), value :: dtype
            type(c_ptr), value :: memory
            type(c_funptr), value :: release
            type(c_ptr), value :: context
        end function
        type(c_shape) function lk_shape_of(tensor) bind(c)
            import
            type(c_ptr), value :: tensor
        end function
        integer(c_int) function lk_read(tensor, dtype, memory) bind(c)
            import
            type(c_ptr), value :: tensor
            integer(c_int), value :: dtype
            type(c_ptr), value :: memory
        end function
        type(c_ptr) function lk_cast(x, dtype) bind(c)
            import
            type(c_ptr), value :: x
            integer(c_int), value :: dtype
        end function
        type(c_ptr) function lk_dropout(x, rate) bind(c)
            import
            type(c_ptr), value :: x
            real(c_double), value :: rate
        end function
        type(c_ptr) function lk_linear_layer(model, name, inputs, outputs) bind(c)
            import
            type(c_ptr), value :: model
            character(kind=c_char), intent(in) :: name(*)
            integer(c_int64_t), value :: inputs, outputs
        end function
        type(c_ptr) function lk_convolution_layer(model, name, inputs, outputs, kernel, options) &
            bind(c)
            import
            type(c_ptr), value :: model
            character(kind=c_char), intent(in) :: name(*)
            integer(c_int64_t), value :: inputs, outputs
            type(c_shape), value :: kernel
            type(c_convolution_options), intent(in) :: options
        end function
        type(c_ptr) function lk_forward_fused(layer, x, residual, activation) bind(c)
            import
            type(c_ptr), value :: layer, x, residual
            integer(c_int), value :: activation
        end function
        type(c_ptr) function lk_trainer_new(argc, argv, options) bind(c)
            import
            integer(c_int), value :: argc
            type(c_ptr), intent(in) :: argv(*)
            type(c_trainer_options), intent(in) :: options
        end function
        real(c_double) function lk_trainer_dropout(trainer) bind(c)
            import
            type(c_ptr), value :: trainer
        end function
        integer(c_int) function lk_trainer_feed(trainer, x, y) bind(c)
            import
            type(c_ptr), value :: trainer, x, y
        end function
        type(c_ptr) function lk_predictor_load(path) bind(c)
            import
            character(kind=c_char), intent(in) :: path(*)
        end function
        type(c_ptr) function lk_fortran_fields_new(forward, network, dtype) bind(c)
            import
            integer(c_int), value :: dtype
            type(c_funptr), value :: forward
            type(c_ptr), value :: network
        end function
        subroutine lk_fortran_fields_free(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end subroutine
        integer(c_int) function lk_fortran_declare(fields, role, name, size, output, kind, weight) &
            bind(c)
            import
            type(c_ptr), value :: fields
            integer(c_int), value :: role
            character(kind=c_char), intent(in) :: name(*), output(*), kind(*)
            integer(c_int64_t), value :: size
            real(c_double), value :: weight
        end function
        integer(c_int) function lk_fortran_dtype(trainer) bind(c)
            import
            type(c_ptr), value :: trainer
        end function
        integer(c_int) function lk_fortran_start(fields, trainer) bind(c)
            import
            type(c_ptr), value :: fields, trainer
        end function
        integer(c_int) function lk_fortran_set(fields, name, tensor, is_mask) bind(c)
            import
            type(c_ptr), value :: fields, tensor
            character(kind=c_char), intent(in) :: name(*)
            logical(c_bool), value :: is_mask
        end function
        integer(c_int) function lk_fortran_feed(fields, trainer, split) bind(c)
            import
            type(c_ptr), value :: fields, trainer
            character(kind=c_char), intent(in) :: split(*)
        end function
        real(c_double) function lk_fortran_metric(trainer, name, split) bind(c)
            import
            type(c_ptr), value :: trainer
            character(kind=c_char), intent(in) :: name(*), split(*)
        end function
        type(c_ptr) function lk_fortran_output(fields, predictor, device, name) bind(c)
            import
            type(c_ptr), value :: fields, predictor, device
            character(kind=c_char), intent(in) :: name(*)
        end function
    end interface
end module
