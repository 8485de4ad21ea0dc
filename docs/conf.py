"""Sphinx settings, and the directive that lists the commands from the program itself."""

from docutils import nodes
from sphinx.util.docutils import SphinxDirective

from fisherkit.cli import app as group

project = "fisherkit"
copyright = "the fisherkit authors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": True}
napoleon_use_ivar = True
html_theme = "pydata_sphinx_theme"
html_title = "fisherkit"
html_theme_options = {"navbar_center": [], "show_prev_next": False}
html_sidebars = {"**": ["contents"]}
templates_path = ["_templates"]


class Commands(SphinxDirective):
    """A section with each command's `--help`."""

    def run(self):
        parent = group.context_class(group, info_name="fisherkit", terminal_width=96)
        return list(self.sections(group, parent))

    def sections(self, group, parent):
        for name in group.list_commands(parent):
            command = group.get_command(parent, name)
            context = command.context_class(command, parent, info_name=name)
            if hasattr(command, "list_commands"):
                yield from self.sections(command, context)
                continue
            text, title = command.get_help(context), context.command_path.partition(" ")[2]
            section = nodes.section("", nodes.title(text=title), ids=[title.replace(" ", "-")])
            section += nodes.literal_block(text, text, language="text")
            yield section


def setup(app):
    app.add_directive("commands", Commands)
