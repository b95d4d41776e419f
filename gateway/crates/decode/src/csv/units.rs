//! Units as they stand in cells and under titles. A list tells `12 bar` from `12 pallets`.

const PREFIXES: [(&str, i32); 9] =
    [("", 0), ("k", 3), ("M", 6), ("G", 9), ("h", 2), ("m", -3), ("µ", -6), ("μ", -6), ("n", -9)];
/// These take a prefix.
const METRIC: &str = "W Wh VA VAh var VAr VAR varh VArh V A Ah Hz Pa bar g m s l L J N Nm Ω S B b lx Sv";
const OTHERS: &str = "% ‰ ° °c °f ℃ ℉ ºc ºf c f k degc degf deg celsius rh %rh %h %rf rpm u cpm psi psig psia barg \
    ppm ppb db dba dbm min h hr d t cm in ft mil ips gal gpm cfm lpm lux ohm volt volts mv amp amps kw kwh mph kn \
    inhg mmhg ntu ph us um ug kib mib gib 1 sec bil";

fn is_metric(unit: &str) -> bool {
    METRIC.split(' ').any(|metric| metric == unit)
}

/// Each way to read a unit as a power of ten and a unit without a prefix.
fn prefixed(unit: &str) -> impl Iterator<Item = (i32, &str)> {
    let stripped = PREFIXES.iter().filter_map(move |(prefix, power)| Some((*power, unit.strip_prefix(prefix)?)));
    stripped.filter(|(_, base)| base.split('/').next().is_some_and(is_metric))
}

pub fn is_unit(text: &str) -> bool {
    let is_simple = |part: &str| {
        let part = part.trim_end_matches(['²', '³', '2', '3']).trim_end_matches('^');
        let plain = part.replace(' ', "").to_lowercase();
        prefixed(part).next().is_some() || OTHERS.split(' ').any(|other| other == plain)
    };
    text.len() <= 16 && text != "1" && text.split('/').all(is_simple)
}

/// The power of ten that turns a number in `from` into one in `to`, if they differ only in their prefix.
pub fn power_between(from: &str, to: &str) -> Option<i32> {
    prefixed(from).find_map(|(power, base)| Some(power - prefixed(to).find(|(_, other)| *other == base)?.0))
}

/// A dashboard's short forms of large numbers, as in `1.2 K`.
pub fn power_of_count(word: &str) -> Option<i32> {
    [("K", 3), ("Mil", 6), ("Bil", 9)].into_iter().find(|(short, _)| *short == word).map(|(_, power)| power)
}

/// In decimal, so that 1.1 kW is exactly 1100 W.
pub fn times_ten_to(value: f64, power: i32) -> f64 {
    format!("{value}e{power}").parse().unwrap_or(value)
}

/// `41.5 °C` as its number and its unit.
pub fn split_cell(cell: &str) -> Option<(&str, &str)> {
    let mut letters = cell.char_indices().filter(|(_, c)| c.is_alphabetic() || "%‰°℃℉".contains(*c));
    let is_exponent = |at: usize| {
        cell[at..].strip_prefix(['e', 'E']).is_some_and(|rest| rest.starts_with(|c: char| !c.is_alphabetic()))
    };
    let (at, _) = letters.find(|(at, _)| !is_exponent(*at))?;
    let number = cell[..at].trim_end();
    (number.ends_with(|c: char| c.is_ascii_digit()) && is_unit(&cell[at..])).then(|| (number, &cell[at..]))
}

/// `Acceleration x (m/s^2)` as its name and what stands in the brackets.
pub fn split_title(title: &str) -> (&str, Option<&str>) {
    let bracketed = title.strip_suffix([')', ']']).and_then(|rest| rest.rsplit_once(['(', '[']));
    match bracketed.filter(|(_, unit)| is_unit(unit.trim())) {
        Some((name, unit)) => (name.trim_end(), Some(unit.trim())),
        None => (title, None),
    }
}

pub fn without_brackets(cell: &str) -> &str {
    cell.trim().trim_matches(['[', ']', '(', ')'])
}
