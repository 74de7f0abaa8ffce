sources += files(
  'output.c',
)
