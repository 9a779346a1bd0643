"""Pictures of layouts, memories and runs, as SVG. docs/pictures.md is their manual."""

from warpwright.pictures._layout import layout
from warpwright.pictures._memory import memory
from warpwright.pictures._svg import Picture
from warpwright.pictures._timeline import timeline

__all__ = ["Picture", "layout", "memory", "timeline"]
