//! The delay before another try.

use std::time::Duration;

/// Doubles from `first` to `most`. Each delay is cut by up to half at random, so that a fleet does not retry in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    most: Duration,
    ceiling: Duration,
}

impl Backoff {
    pub fn new(first: Duration, most: Duration) -> Backoff {
        let first = first.min(most);
        Backoff { first, most, ceiling: first }
    }

    pub fn next_delay(&mut self) -> Duration {
        let delay = self.ceiling.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.ceiling = self.ceiling.saturating_mul(2).min(self.most);
        delay
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Call it after a success.
    pub fn reset(&mut self) {
        self.ceiling = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_most_and_start_over() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        for _ in 0..2 {
            for ceiling_s in [1.0, 2.0, 4.0, 5.0, 5.0] {
                assert!((ceiling_s / 2.0..=ceiling_s).contains(&backoff.next_delay().as_secs_f64()));
            }
            backoff.reset();
        }
    }
}
