sources += files(
  'page.c',
  'page_fit.c',
  'page_heatmap.c',
  'page_offsets.c',
  'page_series.c',
  'page_spans.c',
)

foreach name, parts : {
  'page_head_html': ['head.html'],
  'page_style_css': ['style.css'],
  'page_body_html': ['body.html'],
  'page_script_js': [
    'elements.js',
    'base.js',
    'zoom.js',
    'frame.js',
    'plot.js',
    'charts.js',
    'histograms.js',
    'tables.js',
    'spans.js',
    'summary.js',
    'main.js',
  ],
}
  sources += custom_target(
    input: parts,
    output: name + '.c',
    command: [embed, name, '@INPUT@'],
    capture: true,
  )
endforeach
