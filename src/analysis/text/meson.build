sources += files(
  'print.c',
  'print_layers.c',
  'print_runs.c',
  'print_tables.c',
  'print_time.c',
  'print_trouble.c',
  'story.c',
)
