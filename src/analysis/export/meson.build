sources += files(
  'arrows.c',
  'common.c',
  'csv.c',
  'dftracer.c',
  'fio.c',
  'nesting.c',
  'output.c',
  'perfetto.c',
  'timeline.c',
  'tracks.c',
)
