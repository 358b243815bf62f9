"""From stored draws to summaries, verdicts, rates, figures and reports."""
