//! Keeps the archives of hourly rows within their share of the budget.
//!
//! An archive is a file of evicted rollups that the base lists, and it never changes. To drop some of its rows, the
//! others are taken back into the base, and the file is removed once that base is saved.

use std::collections::BTreeMap;
use std::io;

use super::Maintenance;
use crate::stream::files::Name;
use crate::tables::Base;

impl Maintenance {
    /// Archives may hold several parts of one hour, so they can outgrow the table that they are a copy of. Then the
    /// cut-offs move. Returns the archives that the base has taken back, to be removed once it is saved.
    pub(super) fn fit_archives(&self, base: &mut Base) -> io::Result<Vec<Name>> {
        let share = self.budget.limits.hour_bytes_max;
        let room = 2 * share;
        let mut merged = Vec::new();
        let archive_bytes: u64 = self.archive_bytes_by_newest_hour(base).values().sum();
        if archive_bytes > room {
            // The oldest may be mostly before the cut-off, which is no reason to lose the rest of it.
            let oldest = hour_archives(base).into_iter().filter(|(newest, _)| base.cutoff.keeps(*newest)).min();
            let has_been_cut = base.cutoff.hour > i32::MIN;
            if has_been_cut && let Some((_, name)) = oldest {
                merged.extend(self.merge_into_base(base, name)?);
            }
            let uncut = base.cutoff;
            base.cutoff.cut_hours(self.archive_bytes_by_newest_hour(base), room, self.present()?);
            if base.cutoff != uncut {
                base.cutoff.hour_bytes_max = share;
            }
        }
        // One row from a clock that was ahead would otherwise keep its whole archive until that time has come.
        for (newest, name) in hour_archives(base) {
            if base.cutoff.skipped().contains(&newest) {
                merged.extend(self.merge_into_base(base, name)?);
            }
        }
        Ok(merged)
    }

    fn archive_bytes_by_newest_hour(&self, base: &Base) -> BTreeMap<i32, u64> {
        let mut bytes = BTreeMap::new();
        for (newest, name) in hour_archives(base).into_iter().filter(|(newest, _)| base.cutoff.keeps(*newest)) {
            *bytes.entry(newest).or_default() += self.shared_state.volume.allocated_bytes(&name.to_string());
        }
        bytes
    }

    /// Takes the rows of an archive that are still kept back into the base, unless all are, or it is damaged.
    fn merge_into_base(&self, base: &mut Base, name: Name) -> io::Result<Option<Name>> {
        let Ok(mut archive) = Base::read_archive(&self.shared_state.volume, name, &base.tables.amendments)? else {
            return Ok(None);
        };
        let rows = archive.rollups.hours.len();
        archive.rollups.cut(&base.cutoff);
        // A new archive at the same offset could take the name of this one while the stored base still needs it.
        let is_at_base = matches!(name, Name::Hours(offset, _) if offset == base.tables.offset);
        if archive.rollups.hours.len() == rows || is_at_base {
            return Ok(None);
        }
        base.rollups.merge(archive.rollups);
        base.archives.retain(|kept| *kept != name);
        Ok(Some(name))
    }
}

/// Each with its newest hour.
fn hour_archives(base: &Base) -> Vec<(i32, Name)> {
    let with_newest = |&name: &Name| match name {
        Name::Hours(_, newest) => Some((newest as i32, name)),
        _ => None,
    };
    base.archives.iter().filter_map(with_newest).collect()
}
