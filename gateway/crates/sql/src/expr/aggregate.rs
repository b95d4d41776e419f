//! The aggregate functions, by name and type. What they compute is in `flow/accumulator.rs`.

use crate::value::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AggregateFunction {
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
}

impl AggregateFunction {
    pub const NAMES: [(&str, AggregateFunction); 15] = [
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
            (Self::Sum, Type::Integer) | (Self::Sum | Self::Mean, Type::Interval) => Some(argument),
            _ => None,
        }
    }

    /// Whether it reads a row's time or offset, which a table's rows do not have.
    pub fn needs_stream(self) -> bool {
        matches!(self, Self::MaxTime | Self::Earliest | Self::Latest)
    }
}

/// An aggregate function as a query calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aggregator {
    pub function: AggregateFunction,
    pub distinct: bool,
}
