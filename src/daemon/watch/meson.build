sources += files(
  'calls.c',
  'inquiry.c',
  'job.c',
  'sleep.c',
  'suspects.c',
  'watch.c',
)
