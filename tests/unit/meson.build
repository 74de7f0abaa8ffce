cmocka = dependency('cmocka', required: false, include_type: 'system')

if cmocka.found()
  foreach name : [
    'config',
    'encode',
    'fence',
    'kernel',
    'keys',
    'log',
    'names',
    'nodes',
    'originals',
    'ranges',
    'scan',
    'spool',
    'summary',
    'sums',
    'text',
    'tracer',
    'unwind',
  ]
    program = executable(
      'test_' + name,
      'test_' + name + '.c',
      # test_unwind looks for its own lines.
      c_args: ['-g', '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root())],
      dependencies: [core_dependency, cmocka],
    )
    test(name, program, suite: 'unit', timeout: 120)
  endforeach
else
  message('cmocka is missing, so the unit tests are skipped')
endif
