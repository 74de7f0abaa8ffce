# It goes into other people's programs, so it has no sanitizer and needs only the C library. It is
# always optimised, since its vfork() has to be a tail call.
preloaded = get_option('shortcut_library')
if preloaded == ''
  preloaded = shared_module(
    'flowfs-shortcut',
    span_library_sources,
    files(
      '../../base/hash.c',
      '../layers/handles.c',
      '../layers/hdf5.c',
      '../layers/imports.c',
      '../layers/mpi.c',
      '../layers/pnetcdf.c',
      '../layers/wrapper.c',
      '../program.c',
      'async.c',
      'call.c',
      'controls.c',
      'directories.c',
      'files.c',
      'libc.c',
      'messages.c',
      'names.c',
      'opens.c',
      'paths.c',
      'processes.c',
      'stdio.c',
      'streams.c',
      'syscall.c',
      'transfers.c',
    ),
    include_directories: includes,
    c_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE', '-ftls-model=initial-exec'],
    link_args: [
      '-Wl,-S,-z,now,-z,defs,-z,noseparate-code,--gc-sections',
      '-Wl,--version-script,' + meson.current_source_dir() / 'versions.map',
    ],
    link_depends: 'versions.map',
    gnu_symbol_visibility: 'hidden',
    override_options: ['b_sanitize=none', 'optimization=2'],
  )
endif
sources += custom_target(
  input: preloaded,
  output: 'shortcut_library.c',
  command: [embed, 'shortcut_library', '@INPUT@'],
  capture: true,
)
