span_library_sources = files(
  'channel/hello.c',
  'channel/thread.c',
  'spans/api.c',
  'spans/entries.c',
  'spans/loose.c',
  'spans/stack.c',
  'system.c',
)
subdir('calls')

header = meson.project_source_root() / 'include/flowfs/span.h'
versions = meson.current_source_dir() / 'versions.map'

# It goes into other people's programs, so it has no sanitizer.
libflowfs = get_option('span_library')
if libflowfs == ''
  libflowfs = shared_library(
    'flowfs',
    span_library_sources,
    files('../base/hash.c', 'spans/commands.c'),
    files('functions/hooks.c', 'functions/objects.c', 'functions/symbols.c'),
    include_directories: includes,
    link_args: [
      '-Wl,-S,-z,now,-z,nodelete',
      '-Wl,--gc-sections,--exclude-libs,ALL',
      '-Wl,--version-script,' + versions,
    ],
    link_depends: versions,
    dependencies: [
      dependency('threads'),
      meson.get_compiler('c').find_library('dl'),
      dependency('libelf', static: get_option('static_libelf'), include_type: 'system'),
    ],
    gnu_symbol_visibility: 'hidden',
    override_options: ['b_sanitize=none'],
    version: '1.0.0',
    install: true,
  )
endif

# No installed file names its prefix, so this one goes up from where it is.
to_prefix = []
foreach _ : get_option('libdir').split('/')
  to_prefix += '..'
endforeach
configure_file(
  input: 'flowfs.pc.in',
  output: 'flowfs.pc',
  configuration: {
    'VERSION': meson.project_version(),
    'TO_INCLUDEDIR': '/'.join(to_prefix) / get_option('includedir'),
  },
  install_dir: get_option('libdir') / 'pkgconfig',
)
install_headers(header, subdir: 'flowfs')
install_data('flowfs.py', install_dir: get_option('datadir') / 'flowfs/python')

# What `flowfs library` writes.
carried = {
  'span_header': header,
  'span_library': libflowfs,
  'span_module': 'flowfs.py',
  'span_pkgconfig': configure_file(
    input: 'flowfs.pc.in',
    output: 'carried.pc',
    configuration: {'VERSION': meson.project_version(), 'TO_INCLUDEDIR': '../include'},
  ),
}
foreach name, file : carried
  sources += custom_target(
    input: file,
    output: name + '.c',
    command: [embed, name, '@INPUT@'],
    capture: true,
  )
endforeach

# For `flowfs span` and `flowfs run`.
sources += [span_library_sources, files('program.c')]
