sources += files(
  'common.c',
  'csv.c',
  'dftracer.c',
  'fio.c',
  'output.c',
  'perfetto.c',
  'timeline.c',
  'tracks.c',
)
