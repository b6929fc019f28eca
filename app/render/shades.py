"""The colours of text and lines. Charts are drawn in the light ones, and the style sheet swaps them in a dark theme."""

INK, MUTED, ALARM, GRID, PAPER = "#222222", "#595959", "#A02862", "#E6E6E6", "#FFFFFF"
IN_THE_DARK = {INK: "#E8E8E8", MUTED: "#B4B4B4", ALARM: "#F27FB4", GRID: "#3A3A3A", PAPER: "#111111"}
ON_FILL = "#000000"  # text on a coloured mark, which is the same in both themes
CHART_MARK = "moetrace chart"  # starts a chart's description, so that the style sheet leaves other charts alone
