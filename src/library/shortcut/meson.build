# It goes into other people's programs, so it has no sanitizer and needs only the C library.
preloaded = get_option('shortcut_library')
if preloaded == ''
  preloaded = shared_module(
    'flowfs-shortcut',
    files('entries.c', 'grants.c', 'transfer.c'),
    include_directories: includes,
    c_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE', '-ftls-model=initial-exec'],
    link_args: ['-Wl,-S', '-Wl,-z,now'],
    dependencies: [dependency('threads'), dependency('dl')],
    gnu_symbol_visibility: 'hidden',
    override_options: ['b_sanitize=none'],
  )
endif
sources += custom_target(
  input: preloaded,
  output: 'shortcut_library.c',
  command: [embed, 'shortcut_library', '@INPUT@'],
  capture: true,
)
