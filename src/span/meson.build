sources += files(
  'deadlines.c',
  'drain.c',
  'functions.c',
  'handshake.c',
  'open_spans.c',
  'reader.c',
  'spans.c',
)

span_library_sources = files(
  'library/calls.c',
  'library/channel.c',
  'library/entries.c',
  'library/thread.c',
)
