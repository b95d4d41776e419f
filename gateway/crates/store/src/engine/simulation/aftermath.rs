//! How a fault ends: the process lives on, is killed or loses its power, and the store must come back whole.

use super::model::{Checked, same};
use super::script::{FAULTS, Run};
use crate::disk::WriteFault;
use crate::engine::{OpenError, Urgency};

/// One for the writer to learn of maintenance's failure, one to recover, and some to spare.
const RECOVERY_ROUNDS_MAX: usize = 5;

impl Run {
    /// Arms a fault for one of the next `operations` operations, or for a sync about as far off.
    pub fn arm(&mut self, operations: u64) {
        let fault = FAULTS[self.chance.usize(..4)];
        match self.chance.bool() {
            true => self.world.disk.fail(self.chance.u64(1..operations), fault),
            false => self.world.disk.fail_sync(self.chance.u64(1..12), fault),
        }
    }

    /// A fault at a sync, a recovery, and a power cut during it or just after. Random faults seldom fall so close.
    pub fn strike_twice(&mut self) -> Checked {
        let (after_a_commit, in_sealing) = [(false, false), (true, false), (true, true)][self.chance.usize(..3)];
        if after_a_commit {
            self.send(true, Urgency::Awaited).unwrap()?;
        } else {
            // The commit will have to begin a log.
            self.world.seal();
            self.learn()?;
        }
        self.world.disk.fail_sync(self.chance.u64(1..if after_a_commit { 3 } else { 5 }), WriteFault::Dead);
        self.checkpointed = None;
        if in_sealing {
            self.world.rotate().and_then(|()| self.world.maintain()).unwrap_err();
            self.world.kill();
            self.world.disk.fail_sync(self.chance.u64(1..10), WriteFault::Dead);
            let _ = self.world.recover();
        } else {
            self.send(true, Urgency::Awaited).unwrap_err();
            self.world.disk.heal();
            self.world.wait_for_recovery().unwrap();
            self.learn()?;
            self.senders.give_up();
            if after_a_commit {
                self.send(true, Urgency::Awaited).unwrap()?;
            }
        }
        self.cut_power()
    }

    pub fn cut_power(&mut self) -> Checked {
        self.senders.listen()?;
        self.world.disk.cut_power();
        self.world.new_process();
        self.reopen(true)
    }

    /// Recovery may be struck as well.
    pub fn after_fault(&mut self) -> Checked {
        self.faults += 1;
        self.checkpointed = None;
        self.senders.listen()?;
        match self.chance.u8(..4) {
            0 => {
                self.world.disk.heal();
                self.reopen(false)?;
            }
            1 => {
                self.world.kill();
                self.reopen(true)?;
            }
            _ => return self.cut_power(),
        }
        // What recovery made of the cache must be durable too.
        if self.chance.bool() { self.cut_power() } else { Ok(()) }
    }

    fn reopen(&mut self, is_new_process: bool) -> Checked {
        if self.chance.u8(..5) < 2 {
            self.arm(120);
        }
        match if is_new_process { self.world.recover() } else { self.carry_on().map_err(OpenError::Io) } {
            Ok(()) => {}
            Err(OpenError::Io(_)) if self.world.disk.has_failed() => return self.after_fault(),
            Err(error) => return Err(format!("recovery failed: {error}")),
        }
        if self.world.disk.has_failed() {
            // It got over the fault, or has yet to notice it.
            self.checkpointed = None;
            self.world.disk.heal();
            self.carry_on().map_err(|error| format!("recovery failed: {error}"))?;
        }
        self.world.disk.heal();
        let has_survived = self.checkpointed.is_none_or(|offset| self.world.resumed_from >= offset);
        let resumed_from = self.world.resumed_from;
        same(
            &format!("checkpoint {:?} survives, resuming from {resumed_from}", self.checkpointed),
            has_survived,
            true,
        )?;
        self.check_recovered()
    }

    /// Leaves the running process to mend itself, and to commit what it still holds.
    pub fn carry_on(&mut self) -> std::io::Result<()> {
        let mut was_healthy = false;
        for _ in 0..RECOVERY_ROUNDS_MAX {
            let health = self.world.wait_for_recovery();
            if health.is_err() && self.world.disk.has_failed() {
                return health;
            }
            // A recovery that has only just succeeded may be undone by what the next tick finds.
            if was_healthy && health.is_ok() {
                return Ok(());
            }
            was_healthy = health.is_ok();
        }
        Err(self.world.health().err().unwrap_or_else(|| std::io::Error::other("it fails again and again")))
    }

    /// The commit that was under way is there whole or not at all, and all else is as it was.
    pub fn check_recovered(&mut self) -> Checked {
        self.learn()?;
        self.senders.give_up();
        self.check_cursor()?;
        self.check()
    }
}
