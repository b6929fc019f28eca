"""A capture reduced to what one chart or table can show."""

MOST_ROWS = 2500  # of one chart's data: half of Altair's limit, which keeps a page of several charts small
