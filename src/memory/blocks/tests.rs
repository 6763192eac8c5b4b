use std::cell::Cell;

use proptest::prelude::*;

use super::*;

const QUEUE: QueueId = 3;

#[test]
fn forgetting_accesses_visits_only_the_blocks_whose_work_is_complete() {
    let mut blocks = Blocks::default();
    for seq in (1..=100).rev() {
        let id = blocks.add_segment(Segment::fake(seq * BLOCK_UNIT as u64, BLOCK_UNIT), BLOCK_UNIT);
        blocks.free(id, VectorClock::of(SubmissionId::new(QUEUE, seq)));
    }
    blocks.merge_recently_freed();
    let count_queries = |blocks: &mut Blocks, completed| {
        let queries = Cell::new(0);
        blocks.forget_complete_accesses(|submission| {
            queries.set(queries.get() + 1);
            submission.seq() <= completed
        });
        queries.get()
    };
    assert_eq!(blocks.latest_accesses(), VectorClock::of(SubmissionId::new(QUEUE, 100)));
    assert_eq!(count_queries(&mut blocks, 0), 1);
    // Two queries for each complete block, and one for the first block that is still busy.
    assert_eq!(count_queries(&mut blocks, 7), 2 * 7 + 1);
    assert_eq!(count_queries(&mut blocks, 7), 1);
    assert_eq!(std::iter::from_fn(|| blocks.take(BLOCK_UNIT, BusyOn::Nothing)).count(), 7);
    assert_eq!(std::iter::from_fn(|| blocks.take(BLOCK_UNIT, BusyOn::Queue(QUEUE))).count(), 93);
    assert_eq!(blocks.latest_accesses(), VectorClock::default());
}

#[test]
fn a_delayed_block_is_taken_only_when_no_other_fits() {
    let mut blocks = Blocks::default();
    let first = blocks.add_segment(Segment::fake(0, 2 * BLOCK_UNIT), BLOCK_UNIT);
    blocks.free(first, VectorClock::default());
    let taken =
        [(); 3].map(|()| blocks.take_older(BLOCK_UNIT, BusyOn::Nothing).map(|id| blocks.get(id).address));
    assert_eq!(taken, [Some(BLOCK_UNIT as u64), Some(0), None]);
}

/// The size of each run of neighbours that are not allocated.
fn free_runs(blocks: &Blocks) -> Vec<usize> {
    let mut runs = Vec::new();
    for (_, blocks) in blocks.by_segment() {
        let blocks: Vec<_> = blocks.collect();
        for run in blocks.split(|block| matches!(block.state, BlockState::Allocated { .. })) {
            runs.push(run.iter().map(|block| block.size).sum());
        }
    }
    runs
}

proptest! {
    #[test]
    fn the_indexes_find_what_a_scan_finds(
        steps in prop::collection::vec((0..8, 1..6usize, 0..3u32, any::<prop::sample::Index>()), 1..200)
    ) {
        const SEGMENT_SIZE: usize = 16 * BLOCK_UNIT;
        let mut blocks = Blocks::default();
        let mut live = Vec::new();
        for ((action, units, queue, index), seq) in steps.into_iter().zip(1u64..) {
            let size = units * BLOCK_UNIT;
            let taken = match action {
                0 => {
                    let expected = blocks.recently_freed.last().map(|last| last.id);
                    let taken = blocks.take_last_freed(size, BusyOn::Queue(queue));
                    if let Some(id) = taken {
                        prop_assert_eq!(taken, expected);
                        let accesses = blocks.get(id).accesses.clone();
                        blocks.free(id, accesses);
                        prop_assert_eq!(blocks.take(size, BusyOn::Queue(queue)), taken);
                    }
                    taken
                }
                1..3 => blocks.take(size, BusyOn::Queue(queue)).or_else(|| {
                    Some(blocks.add_segment(Segment::fake(seq * SEGMENT_SIZE as u64, SEGMENT_SIZE), size))
                }),
                3 => {
                    let best_run = free_runs(&blocks).into_iter().filter(|&run| run >= size).min();
                    let taken = blocks.take_any(size);
                    let run_of = |id| {
                        let remainder = blocks.get(id).next.filter(|&next| blocks.is_free(next));
                        size + remainder.map_or(0, |remainder| blocks.get(remainder).size)
                    };
                    prop_assert_eq!(taken.map(run_of), best_run);
                    taken
                }
                4..7 if !live.is_empty() => {
                    let mut accesses = VectorClock::default();
                    for other in 0..units as u32 % 3 {
                        accesses.insert(SubmissionId::new(queue + other, seq));
                    }
                    blocks.free(live.swap_remove(index.index(live.len())), accesses);
                    None
                }
                _ => {
                    let is_complete = |access: SubmissionId| access.queue() == queue && access.seq() + 9 < seq;
                    blocks.merge_recently_freed();
                    blocks.forget_complete_accesses(is_complete);
                    let mut latest = VectorClock::default();
                    for block in blocks.all.iter().filter(|block| block.state == BlockState::Free) {
                        prop_assert!(!block.accesses.ids().iter().any(|&access| is_complete(access)));
                        latest.merge(&block.accesses);
                    }
                    prop_assert_eq!(blocks.latest_accesses(), latest);
                    None
                }
            };
            if let Some(id) = taken {
                prop_assert_eq!(blocks.get(id).size, size);
                blocks.get_mut(id).state = BlockState::Allocated { requested: size, site: Location::caller() };
                live.push(id);
            }
            blocks.assert_consistent();
        }
        let free_segments = free_runs(&blocks).into_iter().filter(|&run| run == SEGMENT_SIZE).count();
        prop_assert_eq!(blocks.remove_free_segments().segments.len(), free_segments);
        blocks.assert_consistent();
    }
}
