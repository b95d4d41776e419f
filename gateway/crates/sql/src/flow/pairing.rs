//! What the joins do with rows: find their join key, pair two, and pad one that has no partner.

use crate::expr::{all_hold, evaluate_all};
use crate::plan::{JoinKeys, JoinPlan, Side};
use crate::value::{Row, Value};

/// What a row of one side is matched by. With a NULL in it, it matches nothing.
pub(super) fn join_key(keys: &JoinKeys, side: Side, row: &[Value], stack: &mut Row) -> Option<Row> {
    let exprs = match side {
        Side::Left => &keys.left,
        Side::Right => &keys.right,
    };
    let key = evaluate_all(exprs, row, stack);
    (!key.iter().any(Value::is_null)).then_some(key)
}

/// The joined row of two with one join key, if the rest of the condition holds.
pub(super) fn pair(plan: &JoinPlan, left: &[Value], right: &[Value], stack: &mut Row) -> Option<Row> {
    debug_assert_eq!(right.len(), plan.right_width);
    let joined = [left, right].concat();
    all_hold(&plan.conditions, &joined, stack).then_some(joined)
}

/// What a left join gives for a row without a partner.
pub(super) fn padded(plan: &JoinPlan, left: &[Value]) -> Row {
    [left, &vec![Value::Null; plan.right_width]].concat()
}
