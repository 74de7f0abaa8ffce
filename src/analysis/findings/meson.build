sources += files(
  'culprit_words.c',
  'culprits.c',
  'distortion.c',
  'finding.c',
  'findings.c',
  'lag.c',
  'stall.c',
  'usage.c',
)
