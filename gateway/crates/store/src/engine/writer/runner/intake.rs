//! Takes one job into the pending frame, so that whatever goes wrong with it harms no other.
//!
//! After a panic, nothing that admission holds in memory is trusted. The pending frame is rolled back to where the job
//! began, and is committed for the jobs before it. Admission is then made anew from the tables, and a batch is admitted
//! once more without the message that met the bug.

use std::io;
use std::ops::Range;

use millrace_derive::Origin;
use millrace_model::{Batch, Panic, Receipt, catch_panic};

use super::Runner;
use super::sources::origin_of;
use super::waiter::{Waiter, WaitingBatch};
use crate::engine::admission::{Admission, AdmissionError, BatchAttempt};
use crate::engine::inlet::{StoreError, Submission, Urgency};
use crate::engine::shared::{Call, Job};
use crate::engine::signal::{Prepared, Wave};

/// Each panic costs a commit and a new admission. A batch that has more is rejected whole.
const PANICS_IN_A_BATCH_MAX: usize = 8;

/// The inner error concerns one job. The outer one is the store's.
type Contained<T, E> = io::Result<Result<T, E>>;

impl Runner {
    /// Returns whether to go on.
    pub fn take(&mut self, job: Job) -> io::Result<bool> {
        match job {
            Job::Stop => return Ok(false),
            Job::Batch(submission, prepared) => self.take_batch(submission, prepared)?,
            Job::Features { features, generation, ended } => {
                if self.writer.is_some() && generation == self.shared.generation() {
                    self.advance(ended);
                    // The waveforms are stored, so features that meet a bug can be worked out again.
                    let _ = self.contain(|admission| admission.features(&features))?;
                }
            }
            Job::Call { call, asked, is_alone } => {
                if is_alone && let Err(error) = self.commit() {
                    self.waiters.push(Waiter::Call(call(None)));
                    return Err(error);
                }
                self.advance(asked);
                self.take_call(call)?;
                if is_alone {
                    self.commit()?;
                }
            }
        }
        Ok(true)
    }

    fn take_call(&mut self, call: Call) -> io::Result<()> {
        if self.writer.is_none() {
            call(None)(Err(self.refusal()));
            return Ok(());
        }
        // A call that panics is dropped, which answers it.
        if let Ok(reply) = self.contain(|admission| call(Some(admission)))? {
            self.waiters.push(Waiter::Call(reply));
            self.pacing.note_awaited();
        }
        Ok(())
    }

    pub(super) fn take_batch(&mut self, submission: Submission, prepared: Option<Prepared>) -> io::Result<()> {
        let Submission { batch, source, new_sensors_max, urgency, reply, mut room } = submission;
        let reservation = room.reservation.take();
        let allowed = new_sensors_max.saturating_sub(source.sensors_created());
        let mut quota = allowed;
        let admitted = self.admit(&batch, &origin_of(&source, batch.is_backfill), prepared.as_ref(), &mut quota);
        let in_flight = prepared.map(|prepared| prepared.in_flight);

        let receipt = match admitted {
            Ok(Ok(receipt)) => receipt,
            Ok(Err(refusal)) => {
                if let Some(in_flight) = in_flight {
                    in_flight.abandon();
                }
                let _ = reply.send(Err(refusal));
                return Ok(());
            }
            Err(error) => {
                // It is told of the store's failure with all the others.
                let receipt = Receipt::default();
                self.waiters.push(Waiter::Batch(WaitingBatch { receipt, source, reply, in_flight, reservation }));
                return Err(error);
            }
        };

        // New sensors count at once, since the source's next batch may be admitted before this one commits.
        source.count_created(allowed - quota);
        if urgency == Urgency::Awaited {
            self.pacing.note_awaited();
        }
        self.waiters.push(Waiter::Batch(WaitingBatch { receipt, source, reply, in_flight, reservation }));
        Ok(())
    }

    /// `quota` counts down the sensors that the batch's source may still create.
    fn admit(
        &mut self,
        batch: &Batch,
        origin: &Origin,
        prepared: Option<&Prepared>,
        quota: &mut u64,
    ) -> Contained<Receipt, StoreError> {
        let is_outdated = prepared.is_some_and(|prepared| prepared.generation != self.shared.generation());
        if self.writer.is_none() || is_outdated {
            return Ok(Err(self.refusal()));
        }
        if let Err(reason) = self.shared.limits.check_batch(batch) {
            return Ok(Ok(self.reject_whole(batch, reason)));
        }
        let waves: &[Wave] = match prepared.map(Prepared::waves).transpose() {
            Ok(waves) => waves.unwrap_or_default(),
            Err(refusal) => return Ok(Err(refusal)),
        };
        self.advance(self.shared.arrival(batch));
        self.observe_sources();

        let shared_state = self.shared.shared_state.clone();
        let mut left_out: Vec<(Range<usize>, AdmissionError)> = Vec::new();
        loop {
            let mut attempt = BatchAttempt { batch, waves, left_out: &left_out, quota: *quota, item: None };
            let admit = |admission: &mut Admission| {
                admission.deriver.set_origin(origin.clone());
                let admitted = admission.batch(&shared_state, &mut attempt);
                admission.deriver.set_origin(Origin::Unchanged);
                admitted
            };
            let panic = match self.contain(admit)? {
                Ok(admitted) => {
                    *quota = attempt.quota;
                    return Ok(admitted);
                }
                Err(panic) => panic,
            };
            if let Some(prepared) = prepared {
                prepared.in_flight.abandon();
            }
            match attempt.item.filter(|_| left_out.len() < PANICS_IN_A_BATCH_MAX) {
                Some(item) => left_out.push(failed_message(batch, item, panic)),
                None => return Ok(Ok(self.reject_whole(batch, AdmissionError::BatchPanicked(panic)))),
            }
        }
    }

    fn reject_whole(&self, batch: &Batch, reason: AdmissionError) -> Receipt {
        let mut receipt = batch.receipt.clone();
        receipt.reject(None, reason);
        receipt.rejected += batch.len().saturating_sub(1) as u64;
        receipt.offset = self.writer.as_ref().map_or(0, |writer| writer.admission.pending.last);
        receipt
    }

    /// Runs `work`, and undoes it if it panics.
    fn contain<T>(&mut self, work: impl FnOnce(&mut Admission) -> T) -> Contained<T, Panic> {
        let admission = &mut self.writer.as_mut().expect("a job is only admitted while there is a writer").admission;
        let savepoint = admission.pending.savepoint(admission.waves.as_ref());
        let panic = match catch_panic(|| work(admission)) {
            Ok(result) => return Ok(Ok(result)),
            Err(panic) => panic,
        };
        self.shared.count_panic();
        admission.pending.roll_back(savepoint, &mut admission.waves);
        self.commit()?;
        let settings = self.shared.settings.lock().clone();
        if let Some(writer) = &mut self.writer {
            writer.renew_admission(settings, self.reached)?;
        }
        Ok(Err(panic))
    }
}

/// The items of the message that holds item number `item`, and why they are rejected.
fn failed_message(batch: &Batch, item: usize, panic: Panic) -> (Range<usize>, AdmissionError) {
    let mut message = 0..batch.len();
    let mut sensor = "";
    for (index, other) in batch.items().enumerate() {
        if index == item {
            sensor = other.sensor();
        }
        if other.ends_message && index < item {
            message.start = index + 1;
        } else if other.ends_message {
            message.end = index + 1;
            break;
        }
    }
    (message, AdmissionError::MessagePanicked { sensor: sensor.to_owned(), panic })
}
