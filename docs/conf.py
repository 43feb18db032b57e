import uqbands

project = "uqbands"
release = uqbands.__version__
extensions = ["sphinx.ext.autodoc", "numpydoc", "myst_parser"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = "uqbands"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # each docstring gives its types, with the shapes that annotations cannot express
numpydoc_show_class_members = False
