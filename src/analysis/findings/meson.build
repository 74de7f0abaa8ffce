sources += files(
  'common_cause.c',
  'culprit_words.c',
  'culprits.c',
  'distortion.c',
  'finding.c',
  'findings.c',
  'lag.c',
  'stall.c',
  'usage.c',
)
