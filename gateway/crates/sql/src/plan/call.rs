//! Looks up a function's name, and checks what a call must get right beyond its types.

use std::sync::Arc;

use millrace_model::quote;

use super::bind::Binding;
use super::planner::Planner;
use crate::error::StatementError;
use crate::expr::{AggregateFunction, Aggregator, FUNCTIONS, Op, WindowCall, WindowFunction, calendar};
use crate::syntax::Call;
use crate::value::{Type, Value};

const NOW: [&str; 2] = ["now", "current_timestamp"];

/// Functions of other dialects, and the nearest way to ask for what they give.
#[rustfmt::skip]
const UNSUPPORTED: [(&[&str], &str); 9] = [
    (&["delta", "difference", "derivative", "rate"], "subtract lag(value) OVER (PARTITION BY sensor ORDER BY time)"),
    (&["moving_average"], "write avg(value) OVER (PARTITION BY sensor ORDER BY time ROWS 9 PRECEDING)"),
    (&["time_bucket_gapfill", "locf", "interpolate", "time_weight", "integral", "increase"], "see resample(…)"),
    (&["percentile_cont", "percentile_disc", "quantile", "quantile_disc", "approx_quantile"], "write percentile(x, fraction)"),
    (&["ntile", "percent_rank", "cume_dist", "nth_value"], "work it out from row_number() and count(*), with OVER"),
    (&["mode", "string_agg", "array_agg", "list", "collect_list", "histogram"], "GROUP BY the value, and count(*)"),
    (&["rollup", "cube"], "add the totals with UNION ALL"),
    (&["date_diff", "datediff", "date_add", "dateadd", "age"], "subtract two times, or add an INTERVAL to one"),
    (&["strftime", "to_char", "date_format"], "use format_timestamp"),
];

impl Planner<'_> {
    /// Appends the operation that a call stands for. Its operands are the last of the binding's.
    pub(super) fn call(&mut self, binding: &mut Binding, at: usize, call: &Call) -> Result<(), StatementError> {
        let Call { name, arguments, over, .. } = call;
        let name = name.as_str();
        let refuse = |message: String| Err(StatementError::new(at, message));

        let aggregator = AggregateFunction::named(name).map(|function| aggregator(binding, at, call, function));
        let aggregator = aggregator.transpose()?;
        let scalar = FUNCTIONS.iter().find(|function| function.names.contains(&name));
        let neighbourly = WindowFunction::named(name);
        if aggregator.is_none() && scalar.is_none() && neighbourly.is_none() && !NOW.contains(&name) {
            return Err(unknown_function(at, name));
        }
        if aggregator.is_none() && (call.distinct || call.filtered) {
            return refuse(format!("only an aggregate takes {}", if call.distinct { "DISTINCT" } else { "FILTER" }));
        }

        let op = match (aggregator.map(WindowFunction::Aggregate).or(neighbourly), over, scalar) {
            (Some(function), Some(over), _) => {
                let arguments = arguments + usize::from(call.filtered);
                let (least, most) = function.arguments();
                if !(least..=most).contains(&arguments) {
                    let takes = if least == most { least.to_string() } else { format!("{least} to {most}") };
                    return refuse(format!("{name} takes {takes} arguments, and is given {arguments}"));
                }
                if aggregator.is_some_and(|aggregator| aggregator.function.needs_stream()) {
                    return refuse(format!("{name} does not take OVER: use first, last or arg_max"));
                }
                self.pull_only("OVER needs all rows at once: it belongs in a pull query. WINDOW groups as rows come");
                Op::Over(Arc::new(WindowCall { function, arguments, over: over.clone() }))
            }
            (Some(WindowFunction::Aggregate(aggregator)), None, _) => Op::Aggregate(aggregator),
            (Some(_), None, _) => return refuse(format!("{name} needs OVER (PARTITION BY sensor ORDER BY time)")),
            (None, Some(_), _) => return refuse(format!("{name} looks at one row, and does not take OVER")),
            (None, None, Some(function)) => {
                Op::Call(function, self.calendar_arguments(binding, at, function.names[0], *arguments)?)
            }
            (None, None, None) if *arguments > 0 => return refuse(format!("{name} takes no arguments")),
            (None, None, None) => {
                self.plan.now_at.get_or_insert(at);
                Op::Constant(Value::Time(self.clock.now))
            }
        };
        self.apply(binding, at, op)?;

        // The default of lag or lead may be an integer among doubles, which would divide as one.
        let may_mix_numbers = neighbourly.is_some() && *arguments == 3 && binding.kind() == Type::Double;
        if may_mix_numbers { self.apply(binding, at, Op::Cast(Type::Double)) } else { Ok(()) }
    }

    /// Supplies the plant's zone, and refuses a unit or a zone that would make every row NULL.
    ///
    /// Returns how many arguments the call then has. Any function but the calendar's is left as it is.
    fn calendar_arguments(
        &mut self,
        binding: &mut Binding,
        at: usize,
        function: &str,
        arguments: usize,
    ) -> Result<usize, StatementError> {
        match (function, arguments) {
            ("date_trunc" | "date_part", 2) => {
                self.plan.uses_plant_zone = true;
                self.apply(binding, at, Op::Constant(Value::Text(self.clock.zone.clone())))?;
            }
            ("date_trunc" | "date_part" | "time_bucket", 3) => {}
            _ => return Ok(arguments),
        }
        if let Some((at, unit @ Value::Text(text))) = binding.constant(2)
            && let Some(known) = calendar::known_instead_of(function, unit)
        {
            return Err(StatementError::unknown(at, "unit of time", &text.escape_debug().to_string(), known));
        }
        if let Some((at, zone @ Value::Text(text))) = binding.constant(0)
            && calendar::zone_named(zone).is_none()
        {
            let message = format!("{} is not a time zone: write its name, such as 'Europe/Berlin'", quote(text));
            return Err(StatementError::new(at, message));
        }
        Ok(3)
    }
}

fn aggregator(
    binding: &Binding,
    at: usize,
    call: &Call,
    mut function: AggregateFunction,
) -> Result<Aggregator, StatementError> {
    let Call { name, arguments, distinct, filtered, .. } = call;
    if *arguments != function.arguments() {
        let takes = match function {
            AggregateFunction::Percentile(_) => "a value and a fraction",
            AggregateFunction::Min | AggregateFunction::Max => "one argument; see also least and greatest",
            _ if function.arguments() == 1 => "one argument",
            _ => "two arguments",
        };
        return Err(StatementError::new(at, format!("{name} takes {takes}")));
    }
    if *distinct && !function.takes_distinct() {
        return Err(StatementError::new(at, format!("{name} does not take DISTINCT")));
    }
    if let AggregateFunction::Percentile(fraction) = &mut function {
        let written = binding.constant(call.operands() - 2).and_then(|(_, value)| value.number());
        let mistake = || StatementError::new(at, format!("{name} takes a constant from 0 to 1, such as 0.95"));
        *fraction = written.filter(|written| (0.0..=1.0).contains(written)).ok_or_else(mistake)?;
    }
    Ok(Aggregator { function, distinct: *distinct, filtered: *filtered })
}

fn unknown_function(at: usize, name: &str) -> StatementError {
    if let Some((_, advice)) = UNSUPPORTED.iter().find(|(names, _)| names.contains(&name)) {
        return StatementError::unsupported(at, &format!("`{name}`"), advice);
    }
    let scalars = FUNCTIONS.iter().flat_map(|function| function.names.iter().copied());
    let aggregates = AggregateFunction::NAMES.map(|(name, _)| name);
    let neighbourly = WindowFunction::NAMES.map(|(name, _)| name);
    StatementError::unknown(at, "function", name, scalars.chain(aggregates).chain(neighbourly).chain(NOW))
}
