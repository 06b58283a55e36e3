"""The base of the dialogs, which are drawn over the screen below them."""

from textual import events
from textual.geometry import Region
from textual.screen import ModalScreen
from textual.strip import Strip


class OverlayScreen(ModalScreen[None]):
    def render_lines(self, crop: Region) -> list[Strip]:
        """Copy the screen below from its widgets' caches. Textual would render it again through Rich."""
        stack = self.app.screen_stack
        below = stack[stack.index(self) - 1]._compositor.render_strips()
        # After a resize, this screen is painted before the one below has the new size.
        lines = (below[y] if y < len(below) else Strip([]) for y in crop.line_range)
        return [line.crop_extend(crop.x, crop.right, None) for line in lines]

    def on_screen_resume(self, event: events.ScreenResume) -> None:
        event.refresh_styles = False  # they were applied on mounting

    def on_click(self, event: events.Click) -> None:
        if event.widget is self and self.is_active:  # the palette dismisses itself first
            self.dismiss()
