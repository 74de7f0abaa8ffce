sources += files(
  'deadlines.c',
  'drain.c',
  'functions.c',
  'handshake.c',
  'open_spans.c',
  'reader.c',
  'spans.c',
)
