! dump() of three_writes.c.
subroutine dump(fd, size) bind(c)
  use iso_c_binding
  integer(c_int), value :: fd, size
  character(kind=c_char) :: byte(1)
  interface
    subroutine pwrite(fd, bytes, count, offset) bind(c)
      import
      integer(c_int), value :: fd
      character(kind=c_char) :: bytes(*)
      integer(c_long), value :: count, offset
    end subroutine
    subroutine await_gate() bind(c)
    end subroutine
  end interface

  byte = 'x'
  call pwrite(fd, byte, 1_c_long, 0_c_long)
  call await_gate()
  call pwrite(fd, byte, 1_c_long, 4096_c_long) ! hangs
  call pwrite(fd, byte, 1_c_long, 8192_c_long)
end subroutine
