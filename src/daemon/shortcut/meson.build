sources += files(
  'collector.c',
  'install.c',
  'queue.c',
  'slots.c',
)
