//! Which of a graph's nodes run in a row on which stream.
//!
//! A strand is a path through the graph, and stays on one lane. A piece is what a lane runs between two points at
//! which it meets another lane.

/// As many as the runtime has hardware queues by default. Lane 0 is the caller's stream.
pub(super) const LANES: usize = 4;

/// Each piece costs a launch, and from HIP 6.4 on a stream inside the runtime.
pub(super) const MOST_PIECES: usize = 16;

/// The runtime takes linear time to remove one node, so cutting a larger graph would take seconds.
const MOST_NODES: usize = 1 << 15;

/// The predecessors of each node, which all come before it.
pub(super) type Parents = [Vec<usize>];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub lane: usize,
    pub nodes: Vec<usize>,
    /// Earlier pieces of other lanes.
    pub waits: Vec<usize>,
}

/// Pieces in the order of their launch. Where there would be too many, the shortest strands give up their lanes.
pub(super) fn plan(parents: &Parents) -> Vec<Piece> {
    let mut shortest = if parents.len() > MOST_NODES { usize::MAX } else { 1 };
    let strands = strands(parents);
    loop {
        let pieces = pieces(parents, &lanes(parents, &strands, shortest));
        if pieces.len() <= MOST_PIECES {
            return pieces;
        }
        shortest *= 2;
    }
}

/// Each node goes on with the oldest strand that ends at one of its parents, or else starts one.
fn strands(parents: &Parents) -> Vec<Vec<usize>> {
    let (mut strands, mut ends) = (Vec::<Vec<usize>>::new(), vec![None; parents.len()]);
    for (node, parents) in parents.iter().enumerate() {
        let open = parents.iter().filter_map(|&parent| Some((ends[parent]?, parent))).min();
        let strand = open.map_or(strands.len(), |(strand, parent)| {
            ends[parent] = None;
            strand
        });
        strands.resize(strands.len().max(strand + 1), Vec::new());
        strands[strand].push(node);
        ends[node] = Some(strand);
    }
    strands
}

/// A strand takes the lane with the least work at its depth. One of fewer than `shortest` nodes stays with its parent.
fn lanes(parents: &Parents, strands: &[Vec<usize>], shortest: usize) -> Vec<usize> {
    let mut depths = Vec::<usize>::new();
    for parents in parents {
        depths.push(parents.iter().map(|&parent| depths[parent] + 1).max().unwrap_or(0));
    }
    // For each lane, how many nodes it has been given since it was last free, and the depth at which it is again.
    let (mut lanes, mut taken) = (vec![0; parents.len()], [(0, 0); LANES]);
    for strand in strands {
        let (first, last) = (strand[0], strand[strand.len() - 1]);
        let lane = if strand.len() < shortest {
            parents[first].first().map_or(0, |&parent| lanes[parent])
        } else {
            taken.iter_mut().filter(|(_, free)| *free <= depths[first]).for_each(|lane| *lane = (0, 0));
            let lane = (0..LANES).min_by_key(|&lane| taken[lane].0).unwrap_or(0);
            let (load, free) = taken[lane];
            taken[lane] = (load + strand.len(), free.max(depths[last] + 1));
            lane
        };
        strand.iter().for_each(|&node| lanes[node] = lane);
    }
    lanes
}

fn pieces(parents: &Parents, lanes: &[usize]) -> Vec<Piece> {
    let foreign = |node: usize| parents[node].iter().copied().filter(move |&from| lanes[from] != lanes[node]);
    let mut awaited = vec![false; parents.len()];
    (0..parents.len()).flat_map(foreign).for_each(|parent| awaited[parent] = true);

    let (mut pieces, mut piece_of) = (Vec::<Piece>::new(), Vec::new());
    let (mut open, mut seen) = ([None; LANES], [[None; LANES]; LANES]);
    for (node, &lane) in lanes.iter().enumerate() {
        let before = seen[lane];
        for parent in foreign(node) {
            seen[lane][lanes[parent]] = seen[lane][lanes[parent]].max(Some(piece_of[parent]));
        }
        let waits: Vec<usize> = seen[lane]
            .into_iter()
            .zip(before)
            .filter(|(now, then)| now != then)
            .flat_map(|new| new.0)
            .collect();
        let piece = open[lane].filter(|_| waits.is_empty()).unwrap_or_else(|| {
            pieces.push(Piece { lane, nodes: Vec::new(), waits });
            pieces.len() - 1
        });
        pieces[piece].nodes.push(node);
        piece_of.push(piece);
        open[lane] = Some(piece).filter(|_| !awaited[node]);
    }
    pieces
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    /// Each piece's lane, length and waits.
    fn outline(parents: &Parents) -> Vec<(usize, usize, Vec<usize>)> {
        plan(parents).into_iter().map(|piece| (piece.lane, piece.nodes.len(), piece.waits)).collect()
    }

    /// Rounds of fanning out to three nodes and joining them, after a new root.
    fn diamonds(parents: &mut Vec<Vec<usize>>, rounds: usize) {
        parents.push(vec![]);
        for _ in 0..rounds {
            let root = parents.len() - 1;
            parents.extend([vec![root], vec![root], vec![root], vec![root + 1, root + 2, root + 3]]);
        }
    }

    #[test]
    fn independent_chains_share_the_lanes_evenly_and_never_wait() {
        let parents: Vec<_> = (0..512usize).map(|node| node.checked_sub(8).into_iter().collect()).collect();
        assert_eq!(outline(&parents), (0..4).map(|lane| (lane, 128, vec![])).collect::<Vec<_>>());
    }

    #[test]
    fn a_diamond_forks_and_joins() {
        let mut parents = Vec::new();
        diamonds(&mut parents, 1);
        let expected = [(0, 1, vec![]), (0, 1, vec![]), (1, 1, vec![0]), (2, 1, vec![0]), (0, 1, vec![2, 3])];
        assert_eq!(outline(&parents), expected);
    }

    #[test]
    fn a_tangled_graph_keeps_its_long_branches_apart() {
        let mut parents = Vec::new();
        (0..2).for_each(|_| diamonds(&mut parents, 50));
        let lengths: Vec<_> = outline(&parents).into_iter().map(|piece| (piece.1, piece.2)).collect();
        assert_eq!(lengths, [(201, vec![]), (201, vec![])]);
        assert_ne!(plan(&parents)[0].lane, plan(&parents)[1].lane);
    }

    proptest! {
        #[test]
        fn every_node_runs_once_and_after_its_parents(
            picks in prop::collection::vec(prop::collection::vec(1..12usize, 0..4), 0..60)
        ) {
            let back = |(node, picks): (usize, &Vec<usize>)| picks.iter().filter_map(|&by| node.checked_sub(by)).collect();
            let parents: Vec<Vec<usize>> = picks.iter().enumerate().map(back).collect();
            let pieces = plan(&parents);
            prop_assert!(pieces.len() <= MOST_PIECES);
            let (mut lanes, mut done) = (<[BTreeSet<usize>; LANES]>::default(), Vec::<BTreeSet<usize>>::new());
            for piece in &pieces {
                let known = &mut lanes[piece.lane];
                piece.waits.iter().for_each(|&wait| known.extend(&done[wait]));
                for &node in &piece.nodes {
                    prop_assert!(parents[node].iter().all(|parent| known.contains(parent)));
                    known.insert(node);
                }
                done.push(known.clone());
            }
            let mut all: Vec<usize> = pieces.into_iter().flat_map(|piece| piece.nodes).collect();
            all.sort_unstable();
            prop_assert_eq!(all, (0..parents.len()).collect::<Vec<_>>());
        }
    }
}
