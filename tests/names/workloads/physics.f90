! `force` is inlined into `step`, and also has code of its own.
module physics
contains
  real function force(x)
    real, intent(in) :: x
    force = x * x + 1
  end function

  subroutine step(x)
    real, intent(inout) :: x
    x = x / force(x)
  end subroutine
end module

program simulate
end program
