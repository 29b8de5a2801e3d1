"""Tables and lines for a terminal of 80 columns or more. Colour adds to a report, and is never needed to read it."""

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

COLOURS = {"fixed": "magenta", "retrieved": "green", "conversation": "blue", "tool_results": "yellow"}
WIDTHS = 80, 110  # a narrower table would lose digits, and a wider paragraph is hard to read

Cell = str | Text


class Terminal(Console):
    def __init__(self) -> None:
        super().__init__(markup=False, emoji=False, highlight=False)
        self.width = min(max(self.width, WIDTHS[0]), WIDTHS[1])

    def table(
        self, columns: Sequence[Cell], rows: Iterable[Sequence[Cell]], *, left: Sequence[int] = (0,), gap: int = 2
    ) -> None:
        """The columns in `left` hold names, and the others figures."""
        table = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, header_style="bold")
        for index, title in enumerate(columns):
            table.add_column(
                title, justify="left" if index in left else "right", no_wrap=index not in left, overflow="fold"
            )
        for row in rows:
            table.add_row(*row)
        self.show(table)

    def note(self, text: str, indent: int = 0) -> None:
        self.show(Padding(Text(text, "dim"), (0, 0, 0, indent)))

    def show(self, block: RenderableType) -> None:
        """Without the spaces that pad each line, which get in the way once it is pasted somewhere."""
        for segments in self.render_lines(block, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self.print(line)
