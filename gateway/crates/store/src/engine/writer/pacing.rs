//! When to commit: at once for an alert or a waiting sender, but not so often that small syncs wear the flash out.
//!
//! Commits are group commits: one sync serves all that has gathered. Those smaller than a page draw on a token bucket.
//! This module only says when a commit is due, and reads no clock.

use std::ops::Range;
use std::time::Duration;

use crate::disk::PAGE_BYTES;
use crate::engine::maintenance::SpaceNeeded;
use crate::engine::settings::StoreSettings;

/// A commit stops gathering at any of these, which bounds its memory and an alert's wait.
const FRAME_BYTES_MAX: u64 = 192 << 10;
const SAMPLE_BYTES_MAX: u64 = 512 << 10;
const WAITERS_MAX: usize = 4096;
/// The burst is for a sender that sends a backlog one message at a time, and waits for each.
const SMALL_SYNCS_BURST: f64 = 5000.0;

/// What has gathered since the last commit.
#[derive(Clone, Copy, Debug)]
pub struct Gathered {
    pub need: SpaceNeeded,
    pub has_events: bool,
    pub has_alert: bool,
    pub waiters: usize,
}

impl Gathered {
    pub fn is_full(&self) -> bool {
        self.need.frame_bytes >= FRAME_BYTES_MAX
            || self.need.sample_bytes >= SAMPLE_BYTES_MAX
            || self.waiters >= WAITERS_MAX
    }

    fn is_small(&self) -> bool {
        self.need.frame_bytes + self.need.sample_bytes < PAGE_BYTES
    }
}

/// Each sync costs the flash a page, so a commit smaller than that needs a token.
struct TokenBucket {
    per_second: f64,
    left: f64,
    /// The uptime at which `left` was right.
    at: Duration,
}

impl TokenBucket {
    /// The uptime from which one more is allowed.
    fn next(&self) -> Duration {
        let wait_seconds = (1.0 - self.left) / self.per_second;
        self.at + Duration::from_secs_f64(wait_seconds.clamp(0.0, 3600.0))
    }

    fn spend(&mut self, tokens: usize, uptime: Duration) {
        let earned = uptime.saturating_sub(self.at).as_secs_f64() * self.per_second;
        let available = (self.left + earned).min(SMALL_SYNCS_BURST);
        self.left = (available - tokens as f64).max(0.0);
        self.at = uptime;
    }
}

/// All its times are uptimes.
pub struct Pacing {
    sync_interval: Duration,
    small_syncs: TokenBucket,
    /// How many senders wait for the next commit.
    awaiting: usize,
    /// When the oldest uncommitted event was admitted.
    gathering_since: Option<Duration>,
    last_commit_time: Duration,
}

impl Pacing {
    pub fn new(settings: &StoreSettings) -> Pacing {
        let per_second = settings.small_syncs_per_second;
        Pacing {
            sync_interval: settings.sync_interval.0,
            small_syncs: TokenBucket { per_second, left: SMALL_SYNCS_BURST, at: Duration::ZERO },
            awaiting: 0,
            gathering_since: None,
            last_commit_time: Duration::ZERO,
        }
    }

    pub fn note_awaited(&mut self) {
        self.awaiting += 1;
    }

    pub fn note_gathering(&mut self, uptime: Duration) {
        self.gathering_since.get_or_insert(uptime);
    }

    /// Until when a turn that starts now takes jobs that come during it.
    ///
    /// On a slow disk they should share the sync. On a quick one they would hold up those before them, and all senders
    /// would fall into step, so that the writer idles while they decode.
    pub fn latecomers_until(&self, uptime: Duration) -> Duration {
        uptime + self.last_commit_time / 4
    }

    pub fn note_commit(&mut self, gathered: &Gathered, during: Range<Duration>) {
        self.last_commit_time = during.end.saturating_sub(during.start);
        if gathered.is_small() {
            // A crowd uses the burst up sooner, since it loses little by sharing a commit.
            self.small_syncs.spend(self.awaiting.max(1), during.start);
        }
    }

    pub fn note_all_answered(&mut self) {
        self.awaiting = 0;
        self.gathering_since = None;
    }

    /// While small commits are being held back, when the next is allowed.
    ///
    /// Senders will be waiting by then. A writer that sleeps just so long need not be woken by the first of them.
    pub fn next_small_commit(&self, uptime: Duration) -> Option<Duration> {
        Some(self.small_syncs.next()).filter(|next| *next > uptime)
    }

    /// When to commit, if anything waits.
    pub fn commit_due(&self, gathered: &Gathered) -> Option<Duration> {
        const AT_ONCE: Duration = Duration::ZERO;
        if !gathered.has_events {
            return (gathered.waiters > 0).then_some(AT_ONCE);
        }
        let latest = self.gathering_since? + self.sync_interval;
        let due = if gathered.has_alert || gathered.is_full() {
            AT_ONCE
        } else if self.awaiting == 0 {
            latest
        } else if gathered.is_small() {
            self.small_syncs.next().min(latest)
        } else {
            AT_ONCE
        };
        Some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many small commits in a row need not wait, if each has that many senders waiting and others that are not.
    fn burst(awaiting: usize, lazy: usize) -> usize {
        let mut pacing = Pacing::new(&StoreSettings::default());
        let need = SpaceNeeded { frame_bytes: 100, sample_bytes: 0 };
        let gathered = Gathered { need, has_events: true, has_alert: false, waiters: awaiting + lazy };
        let commit_at_once = |_: &usize| {
            (0..awaiting).for_each(|_| pacing.note_awaited());
            pacing.note_gathering(Duration::ZERO);
            let is_due = pacing.commit_due(&gathered) == Some(Duration::ZERO);
            pacing.note_commit(&gathered, Duration::ZERO..Duration::ZERO);
            pacing.note_all_answered();
            is_due
        };
        (0..10_000).take_while(commit_at_once).count()
    }

    #[test]
    fn the_next_small_commit_is_foreseen_once_the_burst_is_spent() {
        let mut pacing = Pacing::new(&StoreSettings::default());
        let need = SpaceNeeded { frame_bytes: 100, sample_bytes: 0 };
        let gathered = Gathered { need, has_events: true, has_alert: false, waiters: 1 };
        let now = Duration::from_secs(7);
        assert_eq!(pacing.next_small_commit(now), None);
        (0..5000).for_each(|_| pacing.note_commit(&gathered, now..now));
        let foreseen = now + Duration::from_millis(10);
        assert_eq!([now, foreseen].map(|uptime| pacing.next_small_commit(uptime)), [Some(foreseen), None]);
        pacing.note_awaited();
        pacing.note_gathering(now);
        assert_eq!(pacing.commit_due(&gathered), Some(foreseen));
    }

    #[test]
    fn the_burst_lasts_for_so_many_acknowledgements() {
        assert_eq!([burst(1, 0), burst(1, 200), burst(10, 0)], [5000, 5000, 500]);
    }
}
