sources += files(
  'events.c',
  'table.c',
  'table_page.c',
  'table_print.c',
  'tree.c',
  'walk.c',
)

foreach name, parts : {
  'runs_body_html': ['body.html'],
  'runs_script_js': ['../page/elements.js', '../page/frame.js', '../page/tables.js', 'runs.js'],
}
  sources += custom_target(
    input: parts,
    output: name + '.c',
    command: [embed, name, '@INPUT@'],
    capture: true,
  )
endforeach
