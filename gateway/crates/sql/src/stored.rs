//! Rows and operator state as bytes. What is stored this way can be rebuilt, so the layout may change freely.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_model::codec::{Corrupt, Decoded, Input, Put};
use millrace_model::{Gap, Meta, Time};

use crate::value::Value;

/// `get` reads back what `put` wrote. Nothing names a field or a type, so the two must agree on the order.
pub trait Stored: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(input: &mut Input<'_>) -> Decoded<Self>;

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.put(&mut bytes);
        bytes
    }
}

/// Stores a struct as the fields named. The others start from their default.
#[macro_export]
macro_rules! stored_fields {
    ($name:ty: $($field:ident),*) => {
        impl $crate::Stored for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::Stored::put(&self.$field, out);)*
            }

            fn get(input: &mut $crate::codec::Input<'_>) -> $crate::codec::Decoded<Self> {
                let mut whole = Self::default();
                $(whole.$field = $crate::Stored::get(input)?;)*
                Ok(whole)
            }
        }
    };
}

macro_rules! stored_as {
    ($($name:ty: |$it:ident, $out:ident| $put:expr, |$input:ident| $get:expr;)*) => {$(
        impl Stored for $name {
            fn put(&self, $out: &mut Vec<u8>) {
                let $it = self;
                $put
            }

            fn get($input: &mut Input<'_>) -> Decoded<Self> {
                $get
            }
        }
    )*};
}

stored_as! {
    u64: |it, out| out.varint(*it), |input| input.varint();
    i64: |it, out| out.signed(*it), |input| input.signed();
    f64: |it, out| out.value(*it), |input| input.value();
    bool: |it, out| out.push(u8::from(*it)), |input| Ok(input.byte()? != 0);
    Time: |it, out| out.time(*it, Time(0)), |input| input.time(Time(0));
    String: |it, out| out.blob(it.as_bytes()), |input| Ok(input.text()?.to_owned());
    Gap: |it, out| out.gaps(&[*it]), |input| input.gaps()?.pop().ok_or(Corrupt);
}

impl Stored for Value {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(self.kind() as u8);
        match self {
            Value::Null => {}
            Value::Boolean(truth) => truth.put(out),
            Value::Integer(number) | Value::Interval(number) => number.put(out),
            Value::Double(number) => number.put(out),
            Value::Text(text) => out.blob(text.as_bytes()),
            Value::Time(time) => time.put(out),
            Value::Tags(meta) => {
                Vec::from_iter(meta.tags.iter().map(|(key, value)| (key.clone(), value.clone()))).put(out)
            }
        }
    }

    fn get(input: &mut Input<'_>) -> Decoded<Value> {
        Ok(match input.byte()? {
            0 => Value::Null,
            1 => Value::Boolean(Stored::get(input)?),
            2 => Value::Integer(Stored::get(input)?),
            3 => Value::Double(Stored::get(input)?),
            4 => Value::text(input.text()?),
            5 => Value::Time(Stored::get(input)?),
            6 => Value::Interval(Stored::get(input)?),
            7 => Value::Tags(Arc::new(Meta::new(None, input.list(Stored::get)?.into_iter().collect()))),
            _ => return Err(Corrupt),
        })
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn get(input: &mut Input<'_>) -> Decoded<(A, B)> {
        Ok((A::get(input)?, B::get(input)?))
    }
}

fn put_all<'a, T: Stored + 'a>(items: impl ExactSizeIterator<Item = &'a T>, out: &mut Vec<u8>) {
    out.count(items.len());
    items.for_each(|item| item.put(out));
}

impl<T: Stored> Stored for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_all(self.iter(), out);
    }

    fn get(input: &mut Input<'_>) -> Decoded<Vec<T>> {
        input.list(T::get)
    }
}

impl<T: Stored> Stored for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_all(self.iter(), out);
    }

    fn get(input: &mut Input<'_>) -> Decoded<Option<T>> {
        Ok(input.list(T::get)?.pop())
    }
}

impl<T: Stored + Ord> Stored for BTreeSet<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_all(self.iter(), out);
    }

    fn get(input: &mut Input<'_>) -> Decoded<BTreeSet<T>> {
        Ok(BTreeSet::from_iter(input.list(T::get)?))
    }
}

impl<K: Stored + Ord, V: Stored> Stored for BTreeMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        out.count(self.len());
        for (key, value) in self {
            key.put(out);
            value.put(out);
        }
    }

    fn get(input: &mut Input<'_>) -> Decoded<BTreeMap<K, V>> {
        Ok(BTreeMap::from_iter(input.list(<(K, V)>::get)?))
    }
}
