//! Edges that run one task for each entry of the config. A reload restarts only the entries that changed.

use futures_util::future::join_all;
use millrace_net::Task;

pub(super) struct EntryTasks<Settings>(Vec<(Settings, Task)>);

impl<Settings> Default for EntryTasks<Settings> {
    fn default() -> EntryTasks<Settings> {
        EntryTasks(Vec::new())
    }
}

impl<Settings: Clone + PartialEq> EntryTasks<Settings> {
    /// Old tasks end before new ones start, since a changed entry may need the same serial port or session.
    pub async fn reconcile(&mut self, wanted: &[Settings], start: impl Fn(&Settings) -> Task) {
        let mut running = std::mem::take(&mut self.0);
        let mut unchanged = Vec::new();
        for settings in wanted {
            let index = running.iter().position(|(old, _)| old == settings);
            unchanged.push(index.map(|index| running.swap_remove(index)));
        }
        EntryTasks(running).stop().await;
        for (settings, entry) in wanted.iter().zip(unchanged) {
            self.0.push(entry.unwrap_or_else(|| (settings.clone(), start(settings))));
        }
    }

    pub async fn stop(self) {
        join_all(self.0.into_iter().map(|(_, task)| task.stop())).await;
    }
}
