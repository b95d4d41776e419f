//! How large a statement may be. Within these bounds, parsing and planning take little time and little stack.

pub const STATEMENT_BYTES_MAX: usize = 64 << 10;
/// How deep an expression may be nested or chained.
pub(crate) const DEPTH_MAX: usize = 1000;
/// How deep subqueries and views may be nested. Only they make the parser and the planner recurse.
pub(crate) const NESTING_MAX: usize = 16;
