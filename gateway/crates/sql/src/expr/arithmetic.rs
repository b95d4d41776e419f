//! `+ - * / %` over numbers, times and intervals. Which pairs of types a query may use is settled in `plan/typing.rs`.

use millrace_model::Time;

use crate::value::{Type, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    fn whole(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Arithmetic::Add => a.checked_add(b),
            Arithmetic::Subtract => a.checked_sub(b),
            Arithmetic::Multiply => a.checked_mul(b),
            Arithmetic::Divide => a.checked_div(b),
            Arithmetic::Remainder => a.checked_rem(b),
        }
    }

    fn real(self, a: f64, b: f64) -> Value {
        Value::double(match self {
            Arithmetic::Add => a + b,
            Arithmetic::Subtract => a - b,
            Arithmetic::Multiply => a * b,
            Arithmetic::Divide => a / b,
            Arithmetic::Remainder => a % b,
        })
    }

    /// `None` is NULL. Integers that overflow go on as doubles, and times and intervals that do are NULL.
    pub(crate) fn apply(self, left: &Value, right: &Value) -> Option<Value> {
        let scaled = |a: f64, b: f64| self.real(a, b).cast(Type::Integer).integer().map(Value::Interval);
        match (left, right) {
            (&Value::Integer(a), &Value::Integer(b)) => {
                Some(self.whole(a, b).map_or_else(|| self.real(a as f64, b as f64), Value::Integer))
            }
            (&Value::Time(Time(a)), &Value::Interval(b)) | (&Value::Interval(a), &Value::Time(Time(b))) => {
                self.whole(a, b).map(|nanos| Value::Time(Time(nanos)))
            }
            (&Value::Interval(a), &Value::Interval(b)) if self == Arithmetic::Divide => {
                Some(self.real(a as f64, b as f64))
            }
            (&Value::Time(Time(a)), &Value::Time(Time(b))) | (&Value::Interval(a), &Value::Interval(b)) => {
                self.whole(a, b).map(Value::Interval)
            }
            (&Value::Interval(a), _) => scaled(a as f64, right.number()?),
            (_, &Value::Interval(b)) => scaled(left.number()?, b as f64),
            _ => Some(self.real(left.number()?, right.number()?)),
        }
    }
}
