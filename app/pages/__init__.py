"""HTML: self-contained pages, and the fragments that a notebook shows."""

from moetrace.pages.fragments import comparison_fragment
from moetrace.pages.whole import comparison_page, explanation_page

__all__ = ["comparison_fragment", "comparison_page", "explanation_page"]
