//! The type that each operation gives, or why it does not take its operands.

use crate::error::StatementError;
use crate::expr::{AggregateFunction, Aggregator, Arithmetic, FrameEnd, Op, Signature, WindowCall, WindowFunction};
use crate::value::Type::{self, Boolean, Double, Integer, Interval, Null, Tags, Text, Time};

#[derive(Debug)]
pub(super) enum TypeError {
    NoCommonType(Type, Type),
    Mismatch { wanted: Type, given: Type },
    NoArithmetic(Type, Type),
    NoRangeKey,
    TooFewArguments { function: &'static str, least: usize, given: usize },
    TooManyArguments { function: &'static str, most: usize, given: usize },
}

impl TypeError {
    /// As a mistake at this position in the statement.
    pub fn at(self, at: usize) -> StatementError {
        let message = match self {
            TypeError::NoCommonType(a, b) => {
                format!("{} and {} do not go together: CAST one of them", a.name(), b.name())
            }
            TypeError::Mismatch { wanted, given } => {
                let wanted = if wanted == Double { "number" } else { wanted.name() };
                format!("this needs a {wanted}, and is given a {}", given.name())
            }
            TypeError::NoArithmetic(a, b) => {
                let advice = if a == Time { ": a time moves by an interval, such as INTERVAL '5' MINUTE" } else { "" };
                format!("this does not work on a {} and a {}{advice}", a.name(), b.name())
            }
            TypeError::NoRangeKey => {
                "RANGE needs one sort key: a time for an INTERVAL, or a number. To count rows, write ROWS".to_owned()
            }
            TypeError::TooFewArguments { function, least, given } => {
                format!("{function} takes at least {least} arguments, and is given {given}")
            }
            TypeError::TooManyArguments { function, most, given } => {
                format!("{function} takes at most {most} arguments, and is given {given}")
            }
        };
        StatementError::new(at, message)
    }
}

fn common(kinds: impl IntoIterator<Item = Type>) -> Result<Type, TypeError> {
    kinds.into_iter().try_fold(Null, |a, b| a.common(b).ok_or(TypeError::NoCommonType(a, b)))
}

pub(super) fn require(given: Type, wanted: Type) -> Result<(), TypeError> {
    if given.fits(wanted) { Ok(()) } else { Err(TypeError::Mismatch { wanted, given }) }
}

fn arithmetic(arithmetic: Arithmetic, a: Type, b: Type) -> Result<Type, TypeError> {
    use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
    match (a, arithmetic, b) {
        (Null, _, _) | (_, _, Null) => Ok(Null),
        (Integer | Double, _, Integer | Double) => common([a, b]),
        (Time, Add | Subtract, Interval) | (Interval, Add, Time) => Ok(Time),
        (Time, Subtract, Time) | (Interval, Add | Subtract | Remainder, Interval) => Ok(Interval),
        (Interval, Multiply | Divide, Integer | Double) | (Integer | Double, Multiply, Interval) => Ok(Interval),
        (Interval, Divide, Interval) => Ok(Double),
        _ => Err(TypeError::NoArithmetic(a, b)),
    }
}

/// Whether a literal at `index` among the operands stands for a time, as in `time > '-1h'`.
pub(super) fn wants_time(op: &Op, kinds: &[Type], index: usize) -> bool {
    match op {
        Op::Compare(_) | Op::Same | Op::Between | Op::In(_) => kinds.contains(&Time),
        Op::Arithmetic(Arithmetic::Add | Arithmetic::Subtract) => {
            kinds[index] == Text && matches!(kinds[1 - index], Time | Interval)
        }
        Op::Cast(Time) => true,
        Op::InSet(set) => set.kind == Time,
        Op::Call(function, _) => match function.signature {
            Signature::Fixed { takes, .. } => takes.get(index) == Some(&Time),
            Signature::Alike { .. } => kinds.contains(&Time),
            Signature::Seconds => kinds[index] == Text,
            _ => false,
        },
        _ => false,
    }
}

fn aggregate(aggregator: Aggregator, kinds: &[Type]) -> Result<Type, TypeError> {
    if aggregator.filtered {
        require(kinds[kinds.len() - 1], Boolean)?;
    }
    if let AggregateFunction::Pair(_) = aggregator.function {
        // A time or an interval counts in seconds.
        let mut others = kinds[..2].iter().filter(|kind| !matches!(kind, Time | Interval));
        return others.try_for_each(|kind| require(*kind, Double)).map(|()| Double);
    }
    aggregator.function.gives(kinds[0]).map_or_else(|| require(kinds[0], Double).map(|()| Double), Ok)
}

fn window_call(call: &WindowCall, kinds: &[Type]) -> Result<Type, TypeError> {
    let (arguments, keys) = kinds.split_at(call.arguments);
    let frame = &call.over.frame;
    for end in [&frame.start, &frame.end] {
        match (end, &keys[call.over.partition_keys..]) {
            (FrameEnd::At(rows), _) if frame.counts_rows => require(rows.kind(), Integer)?,
            (FrameEnd::At(distance), &[key]) if arithmetic(Arithmetic::Add, key, distance.kind()).is_ok() => {}
            (FrameEnd::At(_), _) => return Err(TypeError::NoRangeKey),
            _ => {}
        }
    }
    match call.function {
        WindowFunction::Aggregate(aggregator) => aggregate(aggregator, arguments),
        WindowFunction::RowNumber | WindowFunction::Rank | WindowFunction::DenseRank => Ok(Integer),
        WindowFunction::FirstValue | WindowFunction::LastValue => Ok(arguments[0]),
        WindowFunction::Lag | WindowFunction::Lead => {
            require(arguments.get(1).copied().unwrap_or(Null), Integer)?;
            common([arguments[0], arguments.get(2).copied().unwrap_or(Null)])
        }
    }
}

pub(super) fn result(op: &Op, kinds: &[Type]) -> Result<Type, TypeError> {
    let each = |wanted: &[Type]| kinds.iter().zip(wanted).try_for_each(|(kind, wanted)| require(*kind, *wanted));
    match op {
        Op::Constant(value) => Ok(value.kind()),
        Op::Column(_) => Ok(Null),
        Op::Not | Op::And | Op::Or => each(&[Boolean, Boolean]).map(|()| Boolean),
        Op::Negate => arithmetic(Arithmetic::Multiply, kinds[0], Integer),
        Op::Cast(to) => Ok(*to),
        Op::Compare(_) | Op::Same | Op::Between | Op::In(_) => common(kinds.iter().copied()).map(|_| Boolean),
        Op::Arithmetic(operation) => arithmetic(*operation, kinds[0], kinds[1]),
        Op::Concatenate => Ok(Text),
        Op::Index => each(&[Tags, Text]).map(|()| Text),
        Op::Like { .. } => each(&[Text, Text]).map(|()| Boolean),
        Op::Case { has_subject, .. } => {
            let (subject, branches) = kinds.split_at(usize::from(*has_subject));
            let whens = branches.chunks_exact(2).map(|branch| branch[0]);
            common(whens.chain([subject.first().copied().unwrap_or(Boolean)]))?;
            // Each THEN ends its pair, and the ELSE is left over alone.
            common(branches.chunks(2).map(|branch| branch[branch.len() - 1]))
        }
        Op::InSet(set) => common([kinds[0], set.kind]).map(|_| Boolean),
        Op::Aggregate(aggregator) => aggregate(*aggregator, kinds),
        Op::Over(call) => window_call(call, kinds),
        Op::Call(function, given) => {
            let (least, most) = match function.signature {
                Signature::Fixed { takes, optional, .. } => (takes.len() - optional, takes.len()),
                Signature::Number | Signature::Seconds => (1, 1),
                Signature::Alike { least, most } => (least, most),
                Signature::Joining => (1, usize::MAX),
            };
            if *given < least {
                return Err(TypeError::TooFewArguments { function: function.names[0], least, given: *given });
            }
            if *given > most {
                return Err(TypeError::TooManyArguments { function: function.names[0], most, given: *given });
            }
            match function.signature {
                Signature::Fixed { takes, gives, .. } => each(takes).map(|()| gives),
                Signature::Number => each(&[Double]).map(|()| kinds[0]),
                Signature::Alike { .. } => common(kinds.iter().copied()),
                Signature::Joining => Ok(Text),
                Signature::Seconds if kinds[0] == Interval => Ok(Double),
                Signature::Seconds => each(&[Time]).map(|()| Double),
            }
        }
    }
}
