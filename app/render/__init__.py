"""Results as text, Markdown and Perfetto timelines."""
