//! A selector prepared for many names, so that a name is tried only against the patterns that it may match.
//!
//! Each pattern with a `*` is filed under one gram, a few bytes of its fixed text: the one that the fewest patterns
//! share. A name's own grams lead to its candidates. At worst a name is tried against each pattern twice.

use foldhash::{HashMap, HashSet};

use super::{Pattern, Selector};

const GRAM_BYTES_MAX: usize = 4;
/// Up to this many patterns, trying each is quicker than looking up a name's grams.
const UNINDEXED_MAX: usize = 4;

/// Its length, then its bytes.
type Gram = u64;

fn gram(bytes: &[u8]) -> Gram {
    bytes.iter().fold(bytes.len() as u64, |gram, byte| gram << 8 | u64::from(*byte))
}

/// Grams that every match holds, each with its length.
fn grams(pattern: &Pattern) -> impl Iterator<Item = (Gram, usize)> {
    let texts = pattern.0.split('*').filter(|text| !text.is_empty());
    let windows = texts.flat_map(|text| text.as_bytes().windows(text.len().min(GRAM_BYTES_MAX)));
    windows.map(|window| (gram(window), window.len()))
}

#[derive(Debug, Default)]
pub struct Matcher {
    everything: bool,
    names: HashSet<Box<str>>,
    wildcards: Vec<Pattern>,
    /// Indices into `wildcards`. Empty if there are few of them.
    by_gram: HashMap<Gram, Vec<usize>>,
    /// Of the grams in `by_gram`.
    gram_lengths: Vec<usize>,
}

impl Matcher {
    pub fn new(selector: &Selector) -> Matcher {
        if selector.is_all() {
            return Matcher { everything: true, ..Matcher::default() };
        }
        let mut matcher = Matcher::default();
        let distinct: HashSet<&Pattern> = selector.0.iter().collect();
        for pattern in distinct.into_iter().filter(|pattern| pattern.can_match_a_name()) {
            if pattern.is_exact() {
                matcher.names.insert(pattern.0.as_str().into());
            } else {
                matcher.wildcards.push(pattern.with_single_stars());
            }
        }
        if matcher.wildcards.len() > UNINDEXED_MAX {
            matcher.index();
        }
        matcher
    }

    fn index(&mut self) {
        let mut uses = HashMap::<Gram, usize>::default();
        for (gram, _) in self.wildcards.iter().flat_map(grams) {
            *uses.entry(gram).or_default() += 1;
        }
        for (index, pattern) in self.wildcards.iter().enumerate() {
            // A short gram is in many names, however few patterns have it.
            let commonness = |(gram, length): &(Gram, usize)| uses[gram] << (2 * (GRAM_BYTES_MAX - length));
            let (rarest, length) = grams(pattern).min_by_key(commonness).expect("stars alone select everything");
            self.by_gram.entry(rarest).or_default().push(index);
            if !self.gram_lengths.contains(&length) {
                self.gram_lengths.push(length);
            }
        }
    }

    /// The same as [`Selector::matches`], for a sensor's name.
    pub fn matches(&self, name: &str) -> bool {
        self.everything || self.names.contains(name) || self.matches_wildcard(name)
    }

    fn matches_wildcard(&self, name: &str) -> bool {
        let try_all = || self.wildcards.iter().any(|pattern| pattern.matches(name));
        if self.by_gram.is_empty() {
            return try_all();
        }
        for (tried, pattern) in self.candidates(name).enumerate() {
            // A name that repeats a gram leads to the same candidates again and again.
            if tried == self.wildcards.len() {
                return try_all();
            }
            if pattern.matches(name) {
                return true;
            }
        }
        false
    }

    fn candidates(&self, name: &str) -> impl Iterator<Item = &Pattern> {
        let windows = self.gram_lengths.iter().flat_map(|length| name.as_bytes().windows(*length));
        let indices = windows.filter_map(|window| self.by_gram.get(&gram(window))).flatten();
        indices.map(|index| &self.wildcards[*index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matcher_agrees_with_its_selector() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut text = |letters: &[char], length_max: usize| -> String {
            (0..random.usize(1..=length_max)).map(|_| letters[random.usize(..letters.len())]).collect()
        };
        let mut matched = 0;
        for round in 0..400 {
            let patterns = (0..round % 20).map(|_| Pattern(text(&['a', 'b', 'c', 'ö', '/', '*', '*'], 9)));
            let selector = Selector(patterns.collect());
            let matcher = Matcher::new(&selector);
            for _ in 0..50 {
                let name = text(&['a', 'b', 'c', 'ö', '/'], 12);
                assert_eq!(matcher.matches(&name), selector.matches(&name), "{name} {selector:?}");
                matched += usize::from(matcher.matches(&name));
            }
        }
        assert!((2000..18_000).contains(&matched), "{matched} of 20,000 names matched");
    }

    #[test]
    fn a_matcher_tries_few_of_a_thousand_patterns() {
        let selector = Selector((0..1000).map(|machine| Pattern(format!("*/machine{machine}/*"))).collect());
        let matcher = Matcher::new(&selector);
        for machine in (0..5000).step_by(7) {
            let name = format!("plant/line3/machine{machine}/p1");
            assert_eq!(matcher.matches(&name), machine < 1000);
            assert!(matcher.candidates(&name).count() < 10, "{name}");
        }
    }
}
