! Writes 4, 8 and 12 bytes to the file "data", through each of MPI's three interfaces.
subroutine by_header()
  include 'mpif.h'
  integer :: file, error, data(3) = 0
  call MPI_File_open(MPI_COMM_WORLD, 'data', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, error)
  call MPI_File_write_all(file, data, 1, MPI_INTEGER, MPI_STATUS_IGNORE, error)
  call MPI_File_close(file, error)
end subroutine

subroutine by_module()
  use mpi
  integer :: file, error, data(3) = 0
  call MPI_File_open(MPI_COMM_WORLD, 'data', MPI_MODE_RDWR, MPI_INFO_NULL, file, error)
  call MPI_File_write_all(file, data, 2, MPI_INTEGER, MPI_STATUS_IGNORE, error)
  call MPI_File_close(file, error)
end subroutine

program three_ways
  use mpi_f08
  type(MPI_File) :: file
  integer :: data(3) = 0
  call MPI_Init()
  call by_header()
  call by_module()
  call MPI_File_open(MPI_COMM_WORLD, 'data', MPI_MODE_RDWR, MPI_INFO_NULL, file)
  call MPI_File_write_all(file, data, 3, MPI_INTEGER, MPI_STATUS_IGNORE)
  call MPI_File_close(file)
  call MPI_Finalize()
end program
