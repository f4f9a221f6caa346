"""Sphinx's settings."""

project = html_title = "trio_rtc"
extensions = ["myst_parser", "sphinx_copybutton", "docs.site.extension"]

myst_heading_anchors = 4  # as on GitHub
default_role = "py:obj"
smartquotes_action = "D"  # dashes only
highlight_language = "text"

add_module_names = False
maximum_signature_line_length = 80
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_domain_indices = False
copybutton_exclude = ".gp, .go"  # a console's prompts and output
