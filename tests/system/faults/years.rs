//! Years of hourly rows, imports, and budgets that change.
