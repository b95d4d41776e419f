//! Makes the process's size follow the budget, by having the C allocator give freed memory back to the system.
//!
//! Left alone, glibc keeps what is freed in an arena for each thread, and raises the size from which it maps a block
//! up to 32 MiB. A query's small blocks then stay resident beside the next import's large ones. Without the trimming,
//! a large GROUP BY left about 100 MiB resident in each arena. Other C libraries need neither of these calls.

use std::time::Duration;

use crate::Memory;

/// Work drops its reservation and its memory at about the same time, in either order.
const FREEING_TIME: Duration = Duration::from_millis(10);

/// Call it before a second thread starts.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in
        [(libc::M_ARENA_MAX, 2), (libc::M_MMAP_THRESHOLD, 1 << 20), (libc::M_TRIM_THRESHOLD, 4 << 20)]
    {
        // SAFETY: it takes two numbers, and changes only how later blocks are placed.
        #[expect(unsafe_code, reason = "glibc has no safe interface")]
        unsafe {
            libc::mallopt(setting, value);
        }
    }
}

fn trim() {
    // SAFETY: it takes a number, locks each arena, and touches only blocks that are free.
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "glibc has no safe interface")]
    unsafe {
        libc::malloc_trim(0);
    }
}

impl Memory {
    /// Gives free pages back to the system whenever much of the budget has been released. It never ends.
    pub async fn trim_allocator(self) {
        loop {
            self.much_released().await;
            tokio::time::sleep(FREEING_TIME).await;
            let _ = tokio::task::spawn_blocking(trim).await;
        }
    }
}
