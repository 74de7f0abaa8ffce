sources += files(
  'check.c',
  'check_coverage.c',
  'ior.c',
  'ior_phases.c',
  'ior_summary.c',
  'paragraph.c',
  'story.c',
)
subdir('page')
