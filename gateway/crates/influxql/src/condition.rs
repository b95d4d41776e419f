//! WHERE, in three parts: the range of time, what a series' tags settle, and what is left to test of each reading.

use jiff::civil::DateTime;
use millrace_model::{Span, Time, TimeZone, quote};
use millrace_sql::syntax::{Arithmetic, Comparison};

use crate::context::Context;
use crate::error::{Outcome, unsupported};
use crate::schema::{Measurement, Series};
use crate::syntax::{Expr, Kind, Operator};

pub const ALWAYS: Expr = Expr::Boolean(true);
pub const NEVER: Expr = Expr::Boolean(false);

/// What `now()` and a time without a zone mean.
pub struct Clock {
    pub now: Time,
    pub zone: TimeZone,
}

impl Clock {
    /// A time or a duration, in nanoseconds.
    pub fn nanos(&self, expr: &Expr) -> Outcome<i64> {
        match expr {
            Expr::Integer(nanos) | Expr::Duration(nanos) => Ok(*nanos),
            Expr::Number(nanos) => Ok(*nanos as i64),
            Expr::Call(name, arguments) if name == "now" && arguments.is_empty() => Ok(self.now.0),
            Expr::Text(text) => {
                let local = || text.parse::<DateTime>().ok()?.to_zoned_datetime(self.zone.clone()).ok();
                let stamp = text.parse().ok().or_else(|| Some(local()?.timestamp()));
                Ok(Time::from(stamp.ok_or_else(|| format!("{} is not a time", quote(text)))?).0)
            }
            Expr::Binary(Operator::Arithmetic(arithmetic), left, right) => {
                let (left, right) = (self.nanos(left)?, self.nanos(right)?);
                match arithmetic {
                    Arithmetic::Add => Ok(left.saturating_add(right)),
                    Arithmetic::Subtract => Ok(left.saturating_sub(right)),
                    _ => Err(unsupported("multiplying or dividing a time", "add or subtract a duration").into()),
                }
            }
            _ => Err("time is compared with a string, a number or now(), plus or minus a duration".into()),
        }
    }

    /// The range of time, and the rest of the condition. As in InfluxDB, a bound holds for the whole statement.
    pub fn split(&self, condition: Option<&Expr>) -> Outcome<(Span, Expr)> {
        let mut span = Span::ALL;
        let rest = condition.map(|condition| self.without_time(condition, &mut span)).transpose()?;
        Ok((span, rest.flatten().unwrap_or(ALWAYS)))
    }

    fn without_time(&self, expr: &Expr, span: &mut Span) -> Outcome<Option<Expr>> {
        let has_time = |expr: &Expr| expr.parts().any(Expr::is_time);
        match expr {
            Expr::Binary(operator @ (Operator::And | Operator::Or), left, right) => {
                let has_two_ranges = has_time(right) && has_time(left);
                match (self.without_time(left, span)?, self.without_time(right, span)?) {
                    (Some(left), Some(right)) if *operator == Operator::And || !has_two_ranges => {
                        Ok(Some(Expr::binary(*operator, left, right)))
                    }
                    (left, right) if *operator == Operator::And => Ok(left.or(right)),
                    _ => Err(unsupported("OR with a condition on time", "send a statement for each range").into()),
                }
            }
            Expr::Binary(Operator::Compare(comparison), left, right) if left.is_time() => {
                narrow(span, *comparison, self.nanos(right)?).map(|()| None)
            }
            Expr::Binary(Operator::Compare(comparison), left, right) if right.is_time() => {
                narrow(span, comparison.mirrored(), self.nanos(left)?).map(|()| None)
            }
            _ if has_time(expr) => Err("time must stand alone on one side of a comparison".into()),
            _ => Ok(Some(expr.clone())),
        }
    }
}

fn narrow(span: &mut Span, comparison: Comparison, bound: i64) -> Outcome {
    let (min, max) = match comparison {
        Comparison::Equal => (bound, bound),
        Comparison::Less => (i64::MIN, bound.saturating_sub(1)),
        Comparison::AtMost => (i64::MIN, bound),
        Comparison::Greater => (bound.saturating_add(1), i64::MAX),
        Comparison::AtLeast => (bound, i64::MAX),
        Comparison::Unequal => return Err(unsupported("time != …", "give a range with < and >").into()),
    };
    *span = span.intersection(Span { min: Time(min), max: Time(max) });
    Ok(())
}

/// One side of a comparison, for one series.
enum Operand {
    Tag(String),
    Text(Expr),
    Number(Expr),
    /// A field that the series lacks, or arithmetic on text.
    Nothing,
}

/// The condition as it stands for one series: [`ALWAYS`], [`NEVER`], or comparisons of like with like.
///
/// Every name that is left is a field of the series.
pub fn settle(condition: &Expr, measurement: &Measurement, series: &Series, context: &mut Context) -> Outcome<Expr> {
    match condition {
        Expr::Boolean(_) => Ok(condition.clone()),
        Expr::Binary(operator @ (Operator::And | Operator::Or), left, right) => {
            let decisive = *operator == Operator::Or;
            let left = settle(left, measurement, series, context)?;
            let right = settle(right, measurement, series, context)?;
            Ok(match (left, right) {
                (Expr::Boolean(truth), _) | (_, Expr::Boolean(truth)) if truth == decisive => Expr::Boolean(decisive),
                (Expr::Boolean(_), other) | (other, Expr::Boolean(_)) => other,
                (left, right) => Expr::binary(*operator, left, right),
            })
        }
        Expr::Binary(Operator::Matches { negated }, left, right) => {
            match (operand(left, measurement, series)?, &**right) {
                (Operand::Tag(text) | Operand::Text(Expr::Text(text)), Expr::Regex(pattern)) => {
                    Ok(Expr::Boolean(context.matches(pattern, &text)? != *negated))
                }
                (Operand::Text(_), _) => {
                    Err(unsupported("a regular expression on a field", "compare it with =").into())
                }
                _ => Ok(NEVER),
            }
        }
        Expr::Binary(Operator::Compare(comparison), left, right) => {
            Ok(compare(*comparison, operand(left, measurement, series)?, operand(right, measurement, series)?))
        }
        _ => Err("WHERE takes comparisons, joined by AND and OR".into()),
    }
}

fn compare(comparison: Comparison, left: Operand, right: Operand) -> Expr {
    use Operand::{Number, Tag, Text};
    let is_equality = matches!(comparison, Comparison::Equal | Comparison::Unequal);
    match (left, right) {
        // Text has no order in InfluxQL.
        (Tag(a) | Text(Expr::Text(a)), Tag(b) | Text(Expr::Text(b))) => {
            Expr::Boolean(is_equality && comparison.holds(a.cmp(&b)))
        }
        (Text(a), Text(b)) if is_equality => Expr::binary(Operator::Compare(comparison), a, b),
        (Tag(tag), Text(field)) | (Text(field), Tag(tag)) if is_equality => {
            Expr::binary(Operator::Compare(comparison), field, Expr::Text(tag))
        }
        (Number(Expr::Number(a)), Number(Expr::Number(b))) => {
            Expr::Boolean(a.partial_cmp(&b).is_some_and(|order| comparison.holds(order)))
        }
        (Number(a), Number(b)) => Expr::binary(Operator::Compare(comparison), a, b),
        _ => NEVER,
    }
}

fn operand(expr: &Expr, measurement: &Measurement, series: &Series) -> Outcome<Operand> {
    if let Some(number) = expr.number() {
        return Ok(Operand::Number(Expr::Number(number)));
    }
    Ok(match expr {
        Expr::Text(_) => Operand::Text(expr.clone()),
        Expr::Name(name, kind) if !measurement.is_field(name, *kind) => Operand::Tag(series.tag(name).to_owned()),
        Expr::Name(name, _) => match series.field(name) {
            Some(field) if field.sensor.meta.is_text() => Operand::Text(Expr::Name(name.clone(), Kind::Field)),
            Some(_) => Operand::Number(Expr::Name(name.clone(), Kind::Field)),
            None => Operand::Nothing,
        },
        Expr::Binary(operator @ Operator::Arithmetic(_), left, right) => {
            match (operand(left, measurement, series)?, operand(right, measurement, series)?) {
                (Operand::Number(left), Operand::Number(right)) => {
                    Operand::Number(Expr::binary(*operator, left, right))
                }
                _ => Operand::Nothing,
            }
        }
        Expr::Call(name, _) => return Err(unsupported(&format!("{name}() in WHERE"), "ask it in SQL").into()),
        _ => return Err(unsupported("this operand in WHERE", "compare tags, fields and + - * / % of fields").into()),
    })
}
