//! Making a correction: it is planned beside the writer, and then commits as a few events.
//!
//! 1. `request` checks what was asked.
//! 2. `plan` reads the selected readings at one offset, off the writer's thread. Each sensor's are summed up by `subject`.
//! 3. The plan catches up with the stream: mostly on its own, and the last few events on the writer's thread.
//! 4. Admission turns it into events, which have a commit of their own. A crash leaves all of them or none.
//!
//! A dry run ends after the second step. How the events take effect is in `stream::amendments` and `tables::correction`.

mod plan;
mod request;
mod subject;

use millrace_model::Offset;
use serde::Serialize;
use utoipa::ToSchema;

pub(super) use self::plan::CorrectionPlan;
use super::{EditError, Engine, StoreError};
use crate::tables::Correction;

/// A plan is made again if eviction or a deletion overtakes it.
const ATTEMPTS_MAX: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Corrected {
    /// Answers from this offset on show the correction. After a dry run, the offset that the counts reflect.
    #[schema(value_type = u64)]
    pub offset: Offset,
    pub readings: u64,
    pub sensors: usize,
}

impl Engine {
    /// Withdraws, rescales or renames stored readings. A dry run only says how many, or why not.
    pub async fn correct(&self, correction: Correction, is_dry_run: bool) -> Result<Corrected, EditError> {
        // One plan is in memory at a time, and no note changes under it.
        let mut turn = self.edit_turn().await;
        for _ in 0..ATTEMPTS_MAX {
            let (engine, correction) = (self.clone(), correction.clone());
            let planning = tokio::task::spawn_blocking(move || (engine.plan_correction(correction), turn));
            let plan;
            (plan, turn) = planning.await.map_err(|error| StoreError::Unavailable(error.to_string()))?;
            let outcome = match plan {
                Ok(plan) if is_dry_run => Ok(plan.extent()),
                Ok(plan) => self.commit_correction(plan).await,
                Err(error) => Err(error),
            };
            if !matches!(outcome, Err(EditError::Overtaken)) {
                return outcome;
            }
        }
        Err(EditError::Overtaken)
    }

    /// It blocks.
    pub(super) fn plan_correction(&self, correction: Correction) -> Result<CorrectionPlan, EditError> {
        let reader = self.reader();
        let evicted = reader.evicted_up_to()?;
        match CorrectionPlan::new(&reader, correction, &self.shared.limits) {
            // A file that was being read has gone.
            Err(EditError::Store(_)) if reader.evicted_up_to()? > evicted => Err(EditError::Overtaken),
            outcome => outcome,
        }
    }

    pub(super) async fn commit_correction(&self, mut plan: CorrectionPlan) -> Result<Corrected, EditError> {
        let reader = self.reader();
        let commit = self.call_alone(move |admission| {
            plan.catch_up(&reader)?;
            admission.correct(plan)
        });
        commit.await?.0
    }
}
