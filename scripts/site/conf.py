"""Sphinx's settings for the manual's site."""

project = html_title = "Feedline"
extensions = ["myst_parser"]
myst_heading_anchors = 4
highlight_language = "none"

python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_js_files = ["scorer.js"]
html_copy_source = False
html_show_copyright = False
html_use_index = False
smartquotes = False  # they would turn --flag into a dash
