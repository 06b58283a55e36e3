"""Run the actions of a view, and render its details, without the explorer."""

from perfdive.views.cells import get_plain_text


def render_detail_lines(view, cursor, width=80):
    """Return the plain text of every section of the details, each after its title if it has one."""
    return [
        get_plain_text(line)
        for section in (*view.list_detail_sections(cursor), *view.list_supplementary_sections(cursor))
        for line in (*filter(None, [section.title]), *section.render_lines(width, 0))
    ]


def run_action(view, key, cursor=None):
    (action,) = [action for action in view.ACTIONS if action.key == key and action.is_available(view)]
    return action.handler(view, cursor)
