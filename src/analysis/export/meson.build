libraries += dependency('nettle', include_type: 'system')

sources += files(
  'alias.c',
  'anonymous.c',
  'arrows.c',
  'common.c',
  'csv.c',
  'dftracer.c',
  'fio.c',
  'nesting.c',
  'output.c',
  'perfetto.c',
  'safe_keys.c',
  'safe_words.c',
  'timeline.c',
  'tracks.c',
)
