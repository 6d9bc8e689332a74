"""HTML reports and plots of evaluation results."""
