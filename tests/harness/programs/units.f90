! Formatted, unformatted and direct-access units, and one that is deleted.
program units
  integer :: i
  real :: field(5000) = 1.5

  open (10, file='formatted.txt')
  open (11, file='unformatted.bin', form='unformatted')
  open (12, file='direct.bin', access='direct', recl=400)
  open (13, file='scratch.bin', form='unformatted')
  do i = 1, 50
    write (10, '(i5, 100f8.3)') i, field(:100)
    write (11) field
    write (12, rec=51 - i) field(:100)
    write (13) i
  end do
  rewind (11)
  read (11) field
  close (13, status='delete')
  print *, sum(field)
end program
