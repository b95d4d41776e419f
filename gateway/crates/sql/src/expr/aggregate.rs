//! The aggregate functions, by name and type. What they compute is in `flow/accumulator.rs`.

use super::{Expr, Op};
use crate::value::{Type, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    MaxTime,
    Earliest,
    Latest,
    /// Of a sample, or else of a population.
    Deviation {
        sample: bool,
    },
    Variance {
        sample: bool,
    },
    /// By time.
    First,
    Last,
    /// The first argument, where the second is least or greatest.
    ArgMin,
    ArgMax,
    Median,
    /// The planner fills in the fraction.
    Percentile(f64),
    /// Of two numbers, `y` and then `x`.
    Pair(PairStatistic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PairStatistic {
    Slope,
    Intercept,
    RSquared,
    Correlation,
    Covariance { sample: bool },
}

impl AggregateFunction {
    pub const NAMES: [(&str, AggregateFunction); 30] = [
        ("count", Self::Count),
        ("sum", Self::Sum),
        ("avg", Self::Mean),
        ("min", Self::Min),
        ("max", Self::Max),
        ("max_time", Self::MaxTime),
        ("earliest_by_offset", Self::Earliest),
        ("latest_by_offset", Self::Latest),
        ("stddev", Self::Deviation { sample: true }),
        ("stddev_samp", Self::Deviation { sample: true }),
        ("stddev_sample", Self::Deviation { sample: true }),
        ("stddev_pop", Self::Deviation { sample: false }),
        ("variance", Self::Variance { sample: true }),
        ("var_samp", Self::Variance { sample: true }),
        ("var_pop", Self::Variance { sample: false }),
        ("first", Self::First),
        ("last", Self::Last),
        ("arg_min", Self::ArgMin),
        ("min_by", Self::ArgMin),
        ("arg_max", Self::ArgMax),
        ("max_by", Self::ArgMax),
        ("median", Self::Median),
        ("percentile", Self::Percentile(0.0)),
        ("quantile_cont", Self::Percentile(0.0)),
        ("regr_slope", Self::Pair(PairStatistic::Slope)),
        ("regr_intercept", Self::Pair(PairStatistic::Intercept)),
        ("regr_r2", Self::Pair(PairStatistic::RSquared)),
        ("corr", Self::Pair(PairStatistic::Correlation)),
        ("covar_samp", Self::Pair(PairStatistic::Covariance { sample: true })),
        ("covar_pop", Self::Pair(PairStatistic::Covariance { sample: false })),
    ];

    pub fn named(name: &str) -> Option<AggregateFunction> {
        Self::NAMES.iter().find(|(known, _)| *known == name).map(|(_, function)| *function)
    }

    /// `None` if it takes only numbers, and gives a double.
    pub fn gives(self, argument: Type) -> Option<Type> {
        match (self, argument) {
            (Self::Count, _) => Some(Type::Integer),
            (Self::MaxTime, _) => Some(Type::Time),
            (Self::Min | Self::Max | Self::Earliest | Self::Latest, _) => Some(argument),
            (Self::First | Self::Last | Self::ArgMin | Self::ArgMax, _) => Some(argument),
            (Self::Median | Self::Percentile(_), Type::Interval) => Some(argument),
            (Self::Sum, Type::Integer) | (Self::Sum | Self::Mean, Type::Interval) => Some(argument),
            _ => None,
        }
    }

    /// Whether it reads a row's time or offset, which a table's rows do not have.
    pub fn needs_stream(self) -> bool {
        matches!(self, Self::MaxTime | Self::Earliest | Self::Latest)
    }

    pub fn arguments(self) -> usize {
        if matches!(self, Self::ArgMin | Self::ArgMax | Self::Percentile(_) | Self::Pair(_)) { 2 } else { 1 }
    }

    pub fn takes_distinct(self) -> bool {
        let is_spread = matches!(self, Self::Deviation { .. } | Self::Variance { .. });
        is_spread || matches!(self, Self::Count | Self::Sum | Self::Mean | Self::Min | Self::Max)
    }
}

/// An aggregate function as a query calls it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Aggregator {
    pub(crate) function: AggregateFunction,
    pub(crate) distinct: bool,
    /// Whether the condition of a FILTER follows its arguments.
    pub(crate) filtered: bool,
}

impl Aggregator {
    pub(crate) fn operands(self) -> usize {
        self.function.arguments() + usize::from(self.filtered)
    }

    /// Whether its state grows with each row.
    pub(crate) fn holds_values(self) -> bool {
        self.distinct || matches!(self.function, AggregateFunction::Median | AggregateFunction::Percentile(_))
    }
}

/// An aggregate, and what it takes of each row.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AggregateCall {
    pub aggregator: Aggregator,
    pub argument: Expr,
    /// What a row is chosen by, or the `x` of a pair.
    pub second: Option<Expr>,
}

impl AggregateCall {
    pub fn new(aggregator: Aggregator, operands: &[&[Op]]) -> AggregateCall {
        let mut argument = operands[0].to_vec();
        // Every aggregate skips NULL, so FILTER makes the argument NULL where its condition does not hold.
        if aggregator.filtered {
            let otherwise = [Op::Constant(Value::Null), Op::Case { operands: 3, has_subject: false }];
            argument = [operands[operands.len() - 1], &argument, &otherwise].concat();
        }
        let has_fraction = matches!(aggregator.function, AggregateFunction::Percentile(_));
        let has_second = aggregator.function.arguments() == 2 && !has_fraction;
        AggregateCall { aggregator, argument: Expr(argument), second: has_second.then(|| Expr(operands[1].to_vec())) }
    }
}
