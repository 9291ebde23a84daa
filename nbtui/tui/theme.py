"""The dark and light themes, and the colour of each role in them."""

from dataclasses import asdict, dataclass
from functools import lru_cache

from rich.style import Style
from textual.color import Color
from textual.theme import Theme

_MAX_TINT_OPACITY = 0.42  # keeps the contrast ratio of the foreground on any tint above 4.5


@dataclass(frozen=True)
class ColorRoles:
    """Hex colours by role. Each is also a CSS variable, such as `$runner-up`."""

    predicted: str
    runner_up: str
    true_class: str
    other_class: str
    correct: str
    incorrect: str
    warning: str
    accent: str
    muted: str
    foreground: str
    background: str
    surface: str
    panel: str
    border: str

    def blend(self, color: str, strength: float) -> str:
        """Return the background tinted with `color`. `foreground` is readable on it at any `strength`."""
        return _blend_colors(self.background, color, round(min(max(strength, 0), 1), 2))

    def get_heat_style(self, color: str, strength: float) -> Style:
        """Return the style of a heatmap cell or a highlighted word: `foreground` on the tint from `blend`."""
        return Style.parse(f"{self.foreground} on {self.blend(color, strength)}")


@lru_cache(maxsize=4096)
def _blend_colors(background: str, color: str, strength: float) -> str:
    return Color.parse(background).blend(Color.parse(color), strength * _MAX_TINT_OPACITY).hex


# Blue and orange mark the two rival classes, because colour-blind readers can distinguish them.
DARK_COLORS = ColorRoles(
    predicted="#6cb6ff",
    runner_up="#ffa657",
    true_class="#6fdd8b",
    other_class="#98a0b8",
    correct="#6fdd8b",
    incorrect="#ff8182",
    warning="#e3b341",
    accent="#8ea2ff",
    muted="#9199b0",
    foreground="#dde2ee",
    background="#14161d",
    surface="#1c1f29",
    panel="#272b39",
    border="#454c63",
)
LIGHT_COLORS = ColorRoles(
    predicted="#0a5fc4",
    runner_up="#ad4a00",
    true_class="#17722f",
    other_class="#5b6275",
    correct="#17722f",
    incorrect="#c4202c",
    warning="#855900",
    accent="#3d4fc4",
    muted="#5b6275",
    foreground="#20242f",
    background="#fbfbfd",
    surface="#f0f1f6",
    panel="#dfe2ee",
    border="#a9afc4",
)


def _create_theme(name: str, colors: ColorRoles) -> Theme:
    variables = {role.replace("_", "-"): color for role, color in asdict(colors).items()}
    return Theme(
        name=name,
        dark=colors is DARK_COLORS,
        primary=colors.accent,
        accent=colors.accent,
        foreground=colors.foreground,
        background=colors.background,
        surface=colors.surface,
        panel=colors.panel,
        warning=colors.warning,
        error=colors.incorrect,
        success=colors.correct,
        variables=variables | {"border-blurred": colors.border},
    )


DARK_THEME = _create_theme("dark", DARK_COLORS)
LIGHT_THEME = _create_theme("light", LIGHT_COLORS)


def get_color_roles(theme: Theme) -> ColorRoles:
    return DARK_COLORS if theme.dark else LIGHT_COLORS
