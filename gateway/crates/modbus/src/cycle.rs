//! One pass over a device's requests: retries, finding the point that a device refuses, and knowing when to stop.
//!
//! It ends with bytes or a reason for each point. What they mean is `device`'s business.

use std::sync::Arc;
use std::time::Duration;

use millrace_model::Reason;
use millrace_status::Source;
use tokio::time::{Instant, sleep};

use super::backoff::{Backoff, REST_PER_WASTE};
use super::error::PollError;
use super::link::Link;
use super::plan::{Limits, Plan, Request};
use super::point::Point;
use super::{Extent, LinkSettings};

/// A refusal may have been a passing one, so requests that were split are tried whole again this often.
const REJOIN_INTERVAL: Duration = Duration::from_secs(600);
const BUSY_PAUSE: Duration = Duration::from_millis(50);
/// Being busy is no error, so it gets these on top of `retries`.
const BUSY_RETRIES: u32 = 2;
/// A device that stops answering in mid-cycle is given up on after this many requests in a row.
const UNANSWERED_MAX: u32 = 2;

/// A point's bytes as they came in the last pass, or why they did not.
pub struct Cells {
    pub bytes: Vec<u8>,
    pub missing: Option<Reason>,
}

/// A request, and how it has fared.
struct Step {
    request: Request,
    error: Option<PollError>,
    /// A live device may ignore one request, and each try then costs a timeout.
    backoff: Backoff,
    resting_until: Option<Instant>,
}

impl From<Request> for Step {
    fn from(request: Request) -> Step {
        Step { request, error: None, backoff: Backoff::default(), resting_until: None }
    }
}

pub struct Cycle {
    /// One for each point.
    pub cells: Vec<Cells>,
    unit_id: u8,
    plan: Plan,
    steps: Vec<Step>,
    split_at: Option<Instant>,
    backoff_max: Duration,
    source: Arc<Source>,
}

impl Cycle {
    pub fn new(link: &LinkSettings, unit_id: u8, points: &[Point], limits: Limits, source: Arc<Source>) -> Cycle {
        let plan = Plan::new(points, limits);
        let steps = plan.requests().into_iter().map(Step::from).collect();
        let cells = points.iter().map(|point| Cells { bytes: vec![0; point.memory_bytes()], missing: None }).collect();
        Cycle { cells, unit_id, plan, steps, split_at: None, backoff_max: link.backoff_max.0, source }
    }

    /// Fills [`Cycle::cells`]. It is an error if the device did not answer at all, or the link would not open.
    pub async fn run(&mut self, link: &mut Link, retries: u32) -> Result<(), PollError> {
        if self.split_at.is_some_and(|split_at| split_at.elapsed() >= REJOIN_INTERVAL) {
            self.split_at = None;
            self.steps = self.plan.requests().into_iter().map(Step::from).collect();
        }
        self.cells.iter_mut().for_each(|cells| cells.missing = None);
        let mut index = 0;
        let mut answered = false;
        let mut unanswered = 0;
        let mut given_up = None;
        while let Some(step) = self.steps.get(index) {
            let started = Instant::now();
            let resting = step.error.as_ref().filter(|_| step.resting_until.is_some_and(|until| started < until));
            if let Some(reason) = given_up.or(resting.map(PollError::reason)) {
                self.mark_missing(index, reason);
                index += 1;
                continue;
            }
            let retries = if unanswered > 0 || step.backoff.is_failing() { 0 } else { retries };
            match self.ask(link, step.request.extent, retries).await {
                Ok(reply) => {
                    answered = true;
                    unanswered = 0;
                    self.take_reply(index, &reply);
                }
                Err(error) if error.is_refusal() => {
                    answered = true;
                    unanswered = 0;
                    if error.may_concern_one_point()
                        && let Some(parts) = self.plan.split(&self.steps[index].request)
                    {
                        self.steps.splice(index..=index, parts.into_iter().map(Step::from));
                        self.split_at.get_or_insert_with(Instant::now);
                        // The first of the smaller requests is asked next.
                        continue;
                    }
                    self.fail(index, error);
                }
                Err(error) if !answered || matches!(error, PollError::Unreachable(_)) => {
                    self.start_afresh_after(index);
                    return Err(error);
                }
                Err(error) => {
                    unanswered += 1;
                    given_up = (unanswered == UNANSWERED_MAX).then_some(error.reason());
                    self.fail(index, error);
                    let step = &mut self.steps[index];
                    let rest = step.backoff.after_failure(started.elapsed() * REST_PER_WASTE, self.backoff_max);
                    step.resting_until = Some(Instant::now() + rest);
                }
            }
            index += 1;
        }
        Ok(())
    }

    async fn ask(&self, link: &mut Link, extent: Extent, retries: u32) -> Result<Vec<u8>, PollError> {
        let mut tries = 0;
        loop {
            let error = match link.read(self.unit_id, extent).await {
                Ok(reply) => {
                    self.source.saw(1, extent.reply_bytes() as u64);
                    return Ok(reply);
                }
                Err(error) => error,
            };
            self.source.count(error.counter(), 1);
            tries += 1;
            if error.is_busy() && tries <= retries + BUSY_RETRIES {
                sleep(BUSY_PAUSE).await;
            } else if !error.is_worth_a_retry() || tries > retries {
                return Err(error);
            }
        }
    }

    fn take_reply(&mut self, index: usize, reply: &[u8]) {
        let request = self.steps[index].request.clone();
        debug_assert!(reply.len() >= request.extent.memory_bytes(), "the link lets no short reply through");
        for piece in &self.plan.pieces[request.pieces.clone()] {
            let start = usize::from(piece.extent.address - request.extent.address) * piece.extent.table.cell_bytes();
            let bytes = piece.extent.memory_bytes();
            self.cells[piece.point].bytes[piece.first_byte..][..bytes].copy_from_slice(&reply[start..][..bytes]);
        }
        self.steps[index] = request.into();
    }

    fn mark_missing(&mut self, index: usize, reason: Reason) {
        for piece in &self.plan.pieces[self.steps[index].request.pieces.clone()] {
            self.cells[piece.point].missing = Some(reason);
        }
    }

    fn fail(&mut self, index: usize, error: PollError) {
        self.mark_missing(index, error.reason());
        let step = &mut self.steps[index];
        if step.error.as_ref() != Some(&error) {
            self.source.error(format_args!("{}: {error}", step.request.extent));
        }
        step.error = Some(error);
    }

    /// The next pass starts with another request, in case it is only this one that the device ignores.
    fn start_afresh_after(&mut self, index: usize) {
        self.steps.rotate_left(index + 1);
        self.steps.iter_mut().for_each(|step| *step = step.request.clone().into());
    }
}
