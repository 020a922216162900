! What crosses between Fortran and C: errors, arrays and command lines. Not installed.
module lockstep_calls
    use lockstep_c
    implicit none

    ! The caller's memory. a(n1, ..., batch) is the row-major tensor [batch, ..., n1].
    type :: array
        type(c_ptr) :: memory = c_null_ptr
        integer(c_int) :: dtype = LK_F32
        integer(c_int64_t), allocatable :: sizes(:)
    end type

contains

    subroutine refuse(message)
        character(*), intent(in) :: message
        call lk_fortran_refuse(message//c_null_char)
    end subroutine

    function c_text(text, default)
        character(*), intent(in), optional :: text, default
        character(:), allocatable :: c_text
        if (present(text)) then
            c_text = trim(text)//c_null_char
        else
            c_text = default//c_null_char
        end if
    end function

    ! Ends a public procedure, as allocate would: without stat, a failure stops the program.
    subroutine report(status, stat, errmsg)
        integer(c_int), intent(in) :: status
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        character(kind=c_char), pointer :: letters(:)
        character(:), allocatable :: message

        if (present(stat)) stat = status
        if (status == 0) return
        call c_f_pointer(lk_error(), letters, [strlen(lk_error())])
        allocate (character(size(letters)) :: message)
        message = transfer(letters, message)
        call lk_error_clear()
        if (present(errmsg)) errmsg = message
        if (.not. present(stat)) error stop message
    end subroutine

    integer(c_int) function status_of_handle(handle)
        type(c_ptr), intent(in) :: handle
        status_of_handle = 0
        if (.not. c_associated(handle)) status_of_handle = lk_error_status()
    end function

    ! Such as "(3, 10)".
    function sizes_text(sizes) result(text)
        integer(c_int64_t), intent(in) :: sizes(:)
        character(400) :: text
        write (text, '("(", *(i0, :, ", "))') sizes
        text = trim(text)//")"
    end function

    type(c_shape) function reversed(sizes)
        integer(c_int64_t), intent(in) :: sizes(:)
        reversed = c_shape(size(sizes), 0)
        reversed%size(:size(sizes)) = sizes(size(sizes):1:-1)
    end function

    ! Copies nothing. NULL on failure.
    type(c_ptr) function tensor_of(a)
        type(array), intent(in) :: a
        tensor_of = c_null_ptr
        if (size(a%sizes) < 1 .or. size(a%sizes) > LK_MAX_AXES) then
            call refuse("an array needs 1 to 8 dimensions, of which the last is the batch")
        else
            tensor_of = lk_wrap(lk_cpu(), reversed(a%sizes), c_null_ptr, a%dtype, a%memory, &
                                c_null_funptr, c_null_ptr)
        end if
    end function

    ! Fills `a`, which must have the tensor's batch size and as many values.
    integer(c_int) function read_into(a, tensor) result(status)
        type(array), intent(in) :: a
        type(c_ptr), intent(in) :: tensor
        type(c_shape) :: found

        status = status_of_handle(tensor)
        if (status /= 0) return
        found = lk_shape_of(tensor)
        associate (sizes => found%size(found%ndim:1:-1))
            if (product(a%sizes) /= product(sizes) .or. &
                product(a%sizes(max(size(a%sizes), 1):)) /= found%size(1)) then
                call refuse("predict: y has the shape "//trim(sizes_text(a%sizes))// &
                            ", but the model gives "//trim(sizes_text(sizes)))
                status = lk_error_status()
            else if (c_associated(a%memory)) then
                status = lk_read(tensor, a%dtype, a%memory)
            end if
        end associate
    end function

    ! The words of `text`, each followed by a zero. Blanks separate words, except between quotes.
    subroutine append_words(words, text)
        character(:), allocatable, intent(inout) :: words
        character(*), intent(in) :: text
        character :: ending
        logical :: in_word
        integer :: i

        ending = " "
        in_word = .false.
        do i = 1, len_trim(text)
            if (ending == " " .and. text(i:i) == " ") then
                if (in_word) words = words//c_null_char
            else if (text(i:i) == ending) then
                ending = " "
            else if (ending == " " .and. scan(text(i:i), "'""") > 0) then
                ending = text(i:i)
            else
                words = words//text(i:i)
            end if
            in_word = ending /= " " .or. text(i:i) /= " "
        end do
        if (in_word) words = words//c_null_char
    end subroutine

    subroutine append_command_line(words)
        character(:), allocatable, intent(inout) :: words
        character(:), allocatable :: word
        integer :: i, length

        do i = 1, command_argument_count()
            call get_command_argument(i, length=length)
            word = repeat(" ", length)
            if (length > 0) call get_command_argument(i, word)
            words = words//word//c_null_char
        end do
    end subroutine

    ! C's argv: where each of the zero-ended words begins.
    function word_starts(letters) result(argv)
        character(kind=c_char), intent(in), target :: letters(:)
        type(c_ptr), allocatable :: argv(:)
        integer :: i

        argv = [c_loc(letters(1))]
        do i = 2, size(letters)
            if (letters(i - 1) == c_null_char) argv = [argv, c_loc(letters(i))]
        end do
    end function
end module
