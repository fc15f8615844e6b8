//! The dominator tree of a function's blocks, and where a variable needs phis.

/// Blocks are numbered in reverse postorder, so the entry is 0.
pub struct Dominance {
    pub predecessors: Vec<Vec<u32>>,
    /// In reverse postorder.
    pub children: Vec<Vec<u32>>,
    frontiers: Vec<Vec<u32>>,
    /// For each block, the last variable that marked it as written, live and given a phi.
    marks: Vec<[u32; 3]>,
    variable: u32,
    /// Steps taken so far, which only odd nests of loops make large.
    pub work: usize,
}

impl Dominance {
    pub fn of(successors: &[Vec<u32>], max_work: usize) -> Dominance {
        let count = successors.len();
        let mut predecessors = vec![Vec::new(); count];
        for (block, targets) in (0..).zip(successors) {
            targets.iter().for_each(|&target| predecessors[target as usize].push(block));
        }
        let parents = immediate_dominators(successors, &predecessors);
        let (mut children, mut frontiers, mut work) = (vec![Vec::new(); count], vec![Vec::new(); count], 0);
        for block in 1..count as u32 {
            children[parents[block as usize] as usize].push(block);
            for mut runner in predecessors[block as usize].iter().copied() {
                while runner != parents[block as usize]
                    && frontiers[runner as usize].last() != Some(&block)
                    && work < max_work
                {
                    frontiers[runner as usize].push(block);
                    runner = parents[runner as usize];
                    work += 1;
                }
            }
        }
        Dominance { predecessors, children, frontiers, marks: vec![[0; 3]; count], variable: 0, work }
    }

    /// The blocks that need a phi for a variable that these blocks write. With `reads`, the blocks
    /// that read it first, those where it is dead are left out, unless finding them costs too much.
    pub fn phis(
        &mut self,
        writes: &[u32],
        reads: Option<&[u32]>,
        may_be_live: impl Fn(u32) -> bool,
    ) -> Vec<u32> {
        const WRITTEN: usize = 0;
        const LIVE: usize = 1;
        const PHI: usize = 2;
        self.variable += 1;
        let variable = self.variable;
        let mut mark = |block: u32, what: usize| {
            std::mem::replace(&mut self.marks[block as usize][what], variable) != variable
        };
        writes.iter().for_each(|&block| _ = mark(block, WRITTEN));
        let mut is_pruned = false;
        if let Some(reads) = reads {
            let mut allowance = 256 + 32 * (reads.len() + writes.len());
            let mut pending = Vec::from_iter(reads.iter().copied().filter(|&block| mark(block, LIVE)));
            is_pruned = true;
            while let Some(block) = pending.pop().filter(|_| is_pruned) {
                let earlier = &self.predecessors[block as usize];
                is_pruned = earlier.len() <= allowance;
                allowance = allowance.saturating_sub(earlier.len());
                for &from in earlier.iter().filter(|_| is_pruned) {
                    let marks = &mut self.marks[from as usize];
                    if marks[WRITTEN] != variable && std::mem::replace(&mut marks[LIVE], variable) != variable
                    {
                        pending.push(from);
                    }
                }
            }
        }
        let (mut placed, mut pending) = (Vec::new(), writes.to_vec());
        while let Some(block) = pending.pop() {
            self.work += self.frontiers[block as usize].len();
            for &join in &self.frontiers[block as usize] {
                let marks = &mut self.marks[join as usize];
                let is_live = if is_pruned { marks[LIVE] == variable } else { may_be_live(join) };
                if is_live && std::mem::replace(&mut marks[PHI], variable) != variable {
                    self.work += self.predecessors[join as usize].len();
                    placed.push(join);
                    pending.push(join);
                }
            }
        }
        placed
    }
}

/// By semidominators and nearest common ancestors, which stays quick where many blocks share a successor.
fn immediate_dominators(successors: &[Vec<u32>], predecessors: &[Vec<u32>]) -> Vec<u32> {
    const UNSEEN: usize = usize::MAX;
    let count = successors.len();
    let (mut number, mut blocks, mut parents) = (vec![UNSEEN; count], Vec::new(), Vec::new());
    let mut stack = vec![(0, 0)];
    while let Some((block, parent)) = stack.pop() {
        if number[block as usize] == UNSEEN {
            number[block as usize] = blocks.len();
            stack.extend(successors[block as usize].iter().map(|&next| (next, blocks.len())));
            blocks.push(block);
            parents.push(parent);
        }
    }
    let mut semi = Vec::from_iter(0..count);
    let (mut least, mut ancestors, mut path) = (semi.clone(), parents.clone(), Vec::new());
    for node in (1..count).rev() {
        for &from in &predecessors[blocks[node] as usize] {
            let from = number[from as usize];
            let mut top = from;
            while top > node && ancestors[top] > node {
                path.push(top);
                top = ancestors[top];
            }
            while let Some(below) = path.pop() {
                least[below] = least[below].min(least[top]);
                ancestors[below] = ancestors[top];
                top = below;
            }
            semi[node] = semi[node].min(least[from]);
        }
        least[node] = semi[node];
    }
    let mut dominators = vec![0; count];
    for node in 1..count {
        while parents[node] > semi[node] {
            parents[node] = parents[parents[node]];
        }
        dominators[blocks[node] as usize] = blocks[parents[node]];
    }
    dominators
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dominator_is_a_block_without_which_another_cannot_be_reached() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let count = random.u32(2..14);
            let mut successors = vec![Vec::new(); count as usize];
            for block in 1..count {
                successors[random.usize(..block as usize)].push(block);
                successors[block as usize].extend((0..random.u8(..3)).map(|_| random.u32(1..count)));
            }
            let reaches_without = |target: u32, removed: u32| {
                let mut seen = Vec::from_iter([0].into_iter().filter(|&entry| entry != removed));
                for index in 0..count as usize {
                    let next =
                        seen.get(index).map_or(Vec::new(), |&block| successors[block as usize].clone());
                    for block in next {
                        if block != removed && !seen.contains(&block) {
                            seen.push(block);
                        }
                    }
                }
                seen.contains(&target)
            };
            let parents =
                immediate_dominators(&successors, &Dominance::of(&successors, usize::MAX).predecessors);
            for block in 1..count {
                let above = std::iter::successors(Some(block), |&block| {
                    (block != 0).then(|| parents[block as usize])
                });
                let mut found = Vec::from_iter(above);
                found.sort_unstable();
                let expected = Vec::from_iter((0..count).filter(|&removed| !reaches_without(block, removed)));
                assert_eq!(found, expected, "block {block} of {successors:?}");
            }
        }
    }
}
