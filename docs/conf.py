"""Sphinx's settings. `nox -s docs` gathers the pages and builds them into site/."""

import builtins
from importlib.metadata import version as installed_version

from sphinx.addnodes import pending_xref

project = "ctrlpy"
release = installed_version(project)

extensions = ["myst_parser"]
myst_enable_extensions = ["colon_fence"]
myst_heading_anchors = 6
smartquotes = False  # It would turn the hyphens of a --flag into a dash.
highlight_language = "text"

add_module_names = False
maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False
html_show_copyright = False


def link_annotations(_app, tree):
    """Find a class in whichever module lists it, and never take `type` for a field of that name."""
    for link in list(tree.findall(pending_xref)):
        if link.get("refdomain") != "py":
            continue
        if hasattr(builtins, link["reftarget"]):
            link.replace_self(link.children)
        else:
            link["refspecific"] = True


def setup(app):
    app.connect("doctree-read", link_annotations)
