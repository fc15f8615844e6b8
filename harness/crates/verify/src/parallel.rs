//! Runs independent pieces of work on several threads.

use std::sync::atomic::{AtomicUsize, Ordering};

pub struct Pool {
    pub threads: usize,
}

impl Pool {
    /// The most items that a thread takes at a time.
    const BATCH: usize = 32;

    /// Freeing a program's graphs takes long enough to be worth sharing.
    pub fn free<T: Send>(&self, items: &mut [Option<T>]) {
        std::thread::scope(|scope| {
            let mut shares = items.chunks_mut(items.len().div_ceil(self.threads.max(1)).max(Self::BATCH));
            let (own, free) = (shares.next(), |share: &mut [Option<T>]| share.fill_with(|| None));
            shares.for_each(|share| _ = scope.spawn(move || free(share)));
            own.into_iter().for_each(free);
        });
    }

    /// The results are in the order of the items.
    pub fn map<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let threads = self.threads.min(items.len());
        if threads <= 1 {
            return items.iter().map(work).collect();
        }
        let size = (items.len() / (16 * threads)).clamp(1, Self::BATCH);
        let next = AtomicUsize::new(0);
        let take_batches = || {
            let starts = std::iter::repeat_with(|| next.fetch_add(size, Ordering::Relaxed));
            let batch = |start: usize| (start, Vec::from_iter(items[start..].iter().take(size).map(&work)));
            Vec::from_iter(starts.take_while(|&start| start < items.len()).map(batch))
        };
        let mut batches = std::thread::scope(|scope| {
            let others = Vec::from_iter((1..threads).map(|_| scope.spawn(take_batches)));
            let mut batches = take_batches();
            for other in others {
                batches.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            batches
        });
        batches.sort_unstable_by_key(|&(start, _)| start);
        let mut all = Vec::with_capacity(items.len());
        batches.into_iter().for_each(|(_, results)| all.extend(results));
        all
    }
}
