//! Legal loads that must stay within the memory budget.
