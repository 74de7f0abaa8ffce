sources += files(
  'deadlines.c',
  'door.c',
  'drain.c',
  'functions.c',
  'lookup.c',
  'reader.c',
  'spans.c',
)

span_library_sources = files(
  'library/calls.c',
  'library/channel.c',
  'library/entries.c',
  'library/thread.c',
)
