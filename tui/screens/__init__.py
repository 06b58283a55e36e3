"""The screens of the explorer: the main one, the loading screen and the overlays."""
