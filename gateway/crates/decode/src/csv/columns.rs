//! What each column of a table is for, told from its title and from all its cells.

use foldhash::{HashMap, HashSet};

use super::header::{Heading, Sample};
use super::naming::{INFLUX_BOOKKEEPING, Naming, is_export};
use super::profile::Profile;
use super::quality::Scheme;
use super::times::Times;
use super::titles::{self, is_among, key, mentions_time, stem_before};

/// What a column's cells are expected to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Numbers,
    /// Notes, in which text is no error even if its sensor keeps numbers.
    Remarks,
    /// Text, even where it spells a number.
    Text,
}

pub struct Series {
    pub column: usize,
    /// Follows the sensor's name; empty for the sensor itself.
    pub name: String,
    pub unit: Option<String>,
    pub content: Content,
    /// The column of its quality.
    pub quality: Option<(usize, Scheme)>,
    /// Whether a bad quality gives a bad reading even beside an empty cell.
    pub is_bad_when_empty: bool,
    /// Whether `1.2 K` is 1200, as it is among numbers without a unit.
    pub abbreviates: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Time,
    Name,
    Value,
    Unit,
    Quality(Scheme),
    Reason,
    /// A cell here means that the row has slipped, as when a decimal comma is not quoted.
    Unnamed,
    /// It counts the rows, though its title does not say so.
    Count,
    /// With the reason.
    Ignored(&'static str),
}

pub struct Columns {
    pub roles: Vec<Role>,
    /// In the order of their columns.
    pub series: Vec<Series>,
    pub naming: Naming,
    pub unit: Option<usize>,
    pub reason: Option<usize>,
}

/// All that is known of a table once it has been read through.
pub struct Findings<'a> {
    pub sample: &'a Sample<'a>,
    pub times: &'a Times,
    pub profiles: &'a [Profile],
    /// Those of each title.
    pub words: &'a [Vec<String>],
    pub is_records: bool,
}

pub fn may_be_quality(title: &str) -> bool {
    stem_before(titles::QUALITY, title).or_else(|| stem_before(titles::STATUS, title)).is_some()
}

impl Columns {
    pub fn assign(findings: &Findings<'_>, naming: Naming) -> Result<Columns, String> {
        let Findings { sample, profiles, .. } = *findings;
        let options = sample.options;
        let chosen = sample.find_all(&options.choices.value_column, "value_column")?;
        let has_own_value = !naming.own_values.is_empty();
        let beside_value = |list| sample.titled(list).find(|&column| has_own_value && !sample.holds_numbers(column));
        let has_one_value = profiles.iter().filter(|profile| profile.numerals > 0).count() == 1;
        let is_of_only_value = |column: &usize| has_one_value && profiles[*column].is_text();
        let unit = beside_value(titles::UNIT).or_else(|| sample.titled(titles::UNIT).find(is_of_only_value));
        let reason = beside_value("reason");
        let is_text_record = findings.is_records && sample.called("sensor").is_some() && !has_own_value;
        let text = sample.called("text").filter(|_| is_export(sample) || is_text_record);

        let mut roles = Vec::from_iter((0..sample.width).map(|column| match column {
            _ if chosen.contains(&column) || naming.own_values.contains(&column) => Role::Value,
            _ if naming.has(column) => Role::Name,
            _ if findings.times.clocks.iter().any(|clock| clock.columns().any(|own| own == column)) => Role::Time,
            _ if Some(column) == unit => Role::Unit,
            _ if Some(column) == reason => Role::Reason,
            _ => findings.other_role(column, &naming),
        }));
        findings.find_qualities(&mut roles, &naming, &chosen)?;
        for (column, role) in roles.iter_mut().enumerate() {
            if !chosen.is_empty() && !chosen.contains(&column) && matches!(role, Role::Value | Role::Unnamed) {
                *role = Role::Ignored("not among the chosen values");
            }
        }

        let values = (0..sample.width).filter(|&column| roles[column] == Role::Value);
        let mut series = Vec::from_iter(values.map(|column| {
            let is_own = naming.own_values.contains(&column) || Some(column) == text;
            let is_remarks = !is_own && !chosen.contains(&column) && profiles[column].is_text();
            Series {
                column,
                name: if is_own { String::new() } else { findings.name(column) },
                unit: sample.heading.unit(column).map(str::to_owned),
                content: match column {
                    _ if Some(column) == text => Content::Text,
                    _ if is_remarks => Content::Remarks,
                    _ => Content::Numbers,
                },
                quality: None,
                is_bad_when_empty: naming.own_values.first().copied().or(text) == Some(column),
                abbreviates: naming.parts.is_empty() && profiles[column].has_bare_numbers,
            }
        }));
        // A file of nothing but text must not be dropped in silence.
        if series.iter().all(|one| one.content == Content::Remarks) {
            series.iter_mut().for_each(|one| one.content = Content::Numbers);
        }
        findings.attach_qualities(&roles, &mut series);
        tell_twins_apart(&mut series, sample.heading);

        if series.is_empty() {
            Err(format!("no column holds values: give {}", options.setting("value_column")))
        } else if has_own_value && naming.parts.is_empty() && options.sensor.is_empty() {
            let has_labels = series.iter().any(|one| one.content == Content::Remarks);
            let other = if has_labels { format!(" or {}", options.setting("name_column")) } else { String::new() };
            Err(format!("nothing names the sensor of the `value` column: give {}{other}", options.setting("sensor")))
        } else {
            Ok(Columns { roles, series, naming, unit, reason })
        }
    }
}

impl Findings<'_> {
    /// The role of a column that nothing has claimed.
    fn other_role(&self, column: usize, naming: &Naming) -> Role {
        let sample = self.sample;
        let title = sample.title(column);
        let is_long = !naming.parts.is_empty() && !naming.own_values.is_empty();
        let is_bookkeeping = is_long && is_among(titles::BOOKKEEPING, title)
            || INFLUX_BOOKKEEPING.contains(&title) && sample.called("_time").is_some()
            || ["state", "kind", "gateway", "silent"].contains(&title) && is_export(sample)
            || is_among("serialnumber", title) && !self.is_records;
        if self.times.is_time[column] {
            Role::Ignored("another time")
        } else if self.is_row_number(column) {
            Role::Ignored("row numbers")
        } else if self.is_leading_count(column) {
            Role::Count
        } else if is_bookkeeping {
            Role::Ignored("the table's own bookkeeping")
        } else if sample.heading.has_titles() && title.is_empty() && self.borrowed_name(column).is_none() {
            Role::Unnamed
        } else {
            Role::Value
        }
    }

    fn is_row_number(&self, column: usize) -> bool {
        let title = self.sample.title(column);
        let profile = &self.profiles[column];
        let is_first = column == 0 && !self.is_records;
        let is_counter = is_among(titles::COUNTER, title) && profile.counts_rows();
        is_first && titles::FIRST_ROW_NUMBER.contains(&&*title.to_lowercase())
            || title.starts_with("__index_level_")
            || is_among(titles::ROW_NUMBER, title) && !profile.is_text()
            || is_counter && (is_first || profile.counts_from_start())
            || key(title) == "id" && profile.only_rises()
    }

    /// Some loggers write their own name above the row numbers.
    fn is_leading_count(&self, column: usize) -> bool {
        let has_other_numbers = || self.profiles[1..].iter().any(|profile| profile.numerals > 0);
        column == 0 && !self.is_records && self.profiles[0].counts_from_start() && has_other_numbers()
    }

    /// For a column of data without a title: what stands above or below that, or above its own time.
    fn borrowed_name(&self, column: usize) -> Option<String> {
        let heading = self.sample.heading;
        let clock = self.times.clocks[self.times.owners[column]].first;
        let is_paired = self.times.clocks.len() > 1 && column == clock + 1 && !mentions_time(heading.title(clock));
        let of_clock = Some(heading.title(clock)).filter(|title| is_paired && !title.is_empty());
        let of_row = || heading.name_rows().map(|(row, _)| row.words(column)).find(|cell| !cell.is_empty());
        of_clock.or_else(|| of_row().filter(|_| self.sample.is_mostly_filled(column))).map(str::to_owned)
    }

    fn name(&self, column: usize) -> String {
        let title = self.sample.title(column);
        let says_nothing = title.is_empty() || self.times.clocks.len() > 1 && is_among(titles::VALUE, title);
        let borrowed = says_nothing.then(|| self.borrowed_name(column)).flatten();
        borrowed.unwrap_or_else(|| if title.is_empty() { (column + 1).to_string() } else { title.to_owned() })
    }

    fn find_qualities(&self, roles: &mut [Role], naming: &Naming, chosen: &[usize]) -> Result<(), String> {
        let sample = self.sample;
        let choices = &sample.options.choices;
        let stated = sample.find_all(choices.quality_column.as_slice(), "quality_column")?;
        let is_free = |column: &usize| !chosen.contains(column) && !naming.own_values.contains(column);
        let titled =
            (0..sample.width).filter(|&column| roles[column] == Role::Value && may_be_quality(sample.title(column)));
        let mut candidates =
            if choices.quality_column.is_some() { stated.clone() } else { titled.filter(is_free).collect() };
        // Beside the code of OPC, a historian's own says the same in a way of its own.
        if let Some(&opc) = candidates.iter().find(|&&column| key(sample.title(column)) == "opcquality") {
            for other in
                candidates.extract_if(.., |column| *column != opc && is_among(titles::QUALITY, sample.title(*column)))
            {
                roles[other] = Role::Ignored("another quality");
            }
        }
        let is_measured = |column: &usize| {
            roles[*column] == Role::Value && !candidates.contains(column) && !self.profiles[*column].is_text()
        };
        let measured = Vec::from_iter((0..sample.width).filter(is_measured));
        for &column in &candidates {
            let is_sure = stated.contains(&column);
            if let Some(scheme) = self.scheme(column, is_sure, naming, &measured)? {
                roles[column] = Role::Quality(scheme);
            }
        }
        if !choices.good_quality.is_empty() && !roles.iter().any(|role| matches!(role, Role::Quality(_))) {
            return Err(format!("no column holds qualities: give {}", sample.options.setting("quality_column")));
        }
        Ok(())
    }

    /// How to read a column that may be a quality. `None` if it is a series like any other.
    fn scheme(
        &self,
        column: usize,
        is_sure: bool,
        naming: &Naming,
        measured: &[usize],
    ) -> Result<Option<Scheme>, String> {
        let options = self.sample.options;
        let title = self.sample.title(column);
        let Some(codes) = &self.profiles[column].codes else { return Ok(None) };
        let is_called_quality = stem_before(titles::QUALITY, title).is_some();
        let has_stem = !stem(title).is_empty();
        let has_subject = match has_stem {
            true => self.subject(column, measured.iter().copied()).is_some(),
            false => !naming.own_values.is_empty() || measured.len() == 1 && !naming.parts.is_empty(),
        };
        // `Air Quality` beside no `Air` is a measurement, and a `Status` beside many columns is a machine's.
        let applies = has_subject || !has_stem && (is_called_quality || measured.len() == 1);
        if !is_sure && !applies {
            return Ok(None);
        } else if !options.choices.good_quality.is_empty() {
            return Ok(Some(Scheme::Listed));
        } else if !(is_sure || is_called_quality && has_subject) {
            return Ok(codes.proven());
        }
        let ask = |codes: &str| {
            format!(
                "the quality in column {} has the codes {codes}, which makers use in different ways: give {} with those \
                 that mean good, or {} as none",
                self.sample.heading.label(column),
                options.setting("good_quality"),
                options.setting("quality_column")
            )
        };
        match codes.of_quality(&key(title)).map_err(|codes| ask(&codes))? {
            None if is_sure => Err(ask("of a measurement")),
            Some(Scheme::Words) if !is_sure && (self.is_records || has_stem) && !codes.has_verdicts() => Ok(None),
            scheme => Ok(scheme),
        }
    }

    /// Which of `values` a column such as `Oil_Quality` speaks of.
    fn subject(&self, quality: usize, values: impl Iterator<Item = usize>) -> Option<usize> {
        let stem = stem(self.sample.title(quality));
        let is_subject = |column: &usize| {
            self.words[*column]
                .strip_prefix(&stem[..])
                .is_some_and(|rest| rest.first().is_none_or(|next| is_among(titles::VALUE, next)))
        };
        values.filter(|_| !stem.is_empty()).filter(is_subject).min_by_key(|column| column.abs_diff(quality))
    }

    /// One column of qualities speaks of the whole row. Of several, each speaks of its subject or of the value before it.
    fn attach_qualities(&self, roles: &[Role], series: &mut [Series]) {
        let schemes = roles.iter().enumerate().filter_map(|(column, role)| match role {
            Role::Quality(scheme) => Some((column, *scheme)),
            _ => None,
        });
        let qualities = Vec::from_iter(schemes);
        for &(column, scheme) in &qualities {
            let columns = || series.iter().map(|one| one.column);
            let before = || columns().rfind(|&value| value < column).filter(|_| qualities.len() > 1);
            let subject = self.subject(column, columns()).or_else(before);
            for one in series.iter_mut().filter(|one| subject.is_none_or(|subject| subject == one.column)) {
                one.quality.get_or_insert((column, scheme));
                one.is_bad_when_empty |= subject.is_some() && one.content == Content::Numbers;
            }
        }
    }
}

fn stem(quality_title: &str) -> Vec<String> {
    let stem = stem_before(titles::QUALITY, quality_title);
    stem.or_else(|| stem_before(titles::STATUS, quality_title)).unwrap_or_default()
}

/// Columns with one title are named by the heading's other rows, or else counted.
fn tell_twins_apart(series: &mut [Series], heading: &Heading) {
    let mut named = Vec::from_iter(series.iter_mut().filter(|one| !one.name.is_empty()));
    let distinct = |names: &[String]| HashSet::from_iter(names).len();
    let mut names = Vec::from_iter(named.iter().map(|one| one.name.clone()));
    for (row, is_above) in heading.name_rows() {
        let longer = Vec::from_iter(named.iter().zip(&names).map(|(one, name)| {
            // A cell above may be merged over several columns, and then stands in the first.
            let first = if is_above { 1 } else { one.column };
            match (first..=one.column).rev().map(|column| row.words(column)).find(|cell| !cell.is_empty()) {
                Some(cell) if is_above => format!("{cell}/{name}"),
                Some(cell) => format!("{name}/{cell}"),
                None => name.clone(),
            }
        }));
        if distinct(&longer) > distinct(&names) {
            names = longer;
        }
    }
    count_twins(&mut names);
    named.iter_mut().zip(names).for_each(|(one, name)| one.name = name);
}

/// The second `Temp` becomes `Temp (2)`.
pub(crate) fn count_twins(names: &mut [String]) {
    let mut taken = HashSet::from_iter(names.iter().cloned());
    let mut counts = HashMap::<String, usize>::default();
    for name in names {
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        while *count > 1 {
            let counted = format!("{name} ({count})");
            if taken.insert(counted.clone()) {
                *name = counted;
                break;
            }
            *count += 1;
        }
    }
}
