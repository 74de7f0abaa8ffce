sources += files(
  'call_deadlines.c',
  'calls.c',
  'deadlines.c',
  'drain.c',
  'ends.c',
  'functions.c',
  'handshake.c',
  'open_flows.c',
  'open_spans.c',
  'reader.c',
  'spans.c',
  'unseen.c',
)
