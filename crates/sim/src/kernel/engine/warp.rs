//! Computes the results of warp functions: shuffles, votes, matches and reductions.

use super::abi::Request;

/// What a shuffle reads from a lane that takes no part, which CUDA leaves undefined. As a float the value is NaN.
const UNDEFINED: u64 = u64::MAX;

/// The call that a thread waits in.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub request: Request,
    pub mask: u64,
    pub value: u64,
    /// The lane that a shuffle reads.
    pub source: u64,
}

/// The state of a warp's lanes. Each field is a bit mask.
#[derive(Clone, Copy, Default)]
pub(super) struct Warp {
    /// Not yet exited.
    pub live: u64,
    /// Waiting in a warp function that takes a mask.
    pub in_warp_call: u64,
    pub at_barrier: u64,
    /// Waiting in `__activemask`.
    pub in_activemask: u64,
}

/// The indices of the set bits.
pub(super) fn lanes(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if set == 0 {
            return None;
        }
        let lane = set.trailing_zeros() as usize;
        set &= set - 1;
        Some(lane)
    })
}

/// Calls `answer` with each lane of `group` and that lane's result. All the lanes made the same kind of call.
pub(super) fn complete(calls: &[Call], group: u64, mut answer: impl FnMut(usize, u64)) {
    let first = calls[group.trailing_zeros() as usize];
    let values = || lanes(group).map(|lane| calls[lane].value as i64);
    let holding =
        |value| lanes(group).filter(|&lane| calls[lane].value == value).fold(0, |set, lane| set | 1 << lane);
    let common = match first.request {
        Request::Shuffle => {
            for lane in lanes(group) {
                let source = calls[lane].source;
                answer(lane, if group >> source & 1 != 0 { calls[source as usize].value } else { UNDEFINED });
            }
            return;
        }
        Request::MatchAny => {
            for lane in lanes(group) {
                answer(lane, holding(calls[lane].value));
            }
            return;
        }
        Request::MatchAll if holding(first.value) == group => group,
        Request::Ballot => holding(1),
        Request::All => u64::from(holding(1) == group),
        Request::Add => values().sum::<i64>() as u64,
        Request::Min => values().fold(i64::MAX, i64::min) as u64,
        Request::Max => values().fold(i64::MIN, i64::max) as u64,
        Request::And => values().fold(-1, |all, value| all & value) as u64,
        Request::Or => values().fold(0, |all, value| all | value) as u64,
        Request::Xor => values().fold(0, |all, value| all ^ value) as u64,
        _ => 0,
    };
    for lane in lanes(group) {
        answer(lane, common);
    }
}

/// What error messages call a request.
pub(super) fn name(request: Request) -> &'static str {
    match request {
        Request::SyncWarp => "`__syncwarp`",
        Request::Shuffle => "a shuffle",
        Request::Ballot | Request::All => "a vote",
        Request::MatchAny | Request::MatchAll => "a match",
        Request::Add | Request::Min | Request::Max | Request::And | Request::Or | Request::Xor => {
            "a warp reduction"
        }
        Request::Gather => "`mma`, `ldmatrix` or another matrix instruction",
        Request::ActiveMask => "`__activemask`",
        Request::GridBarrier => "`grid_group::sync`",
        _ => "`__syncthreads`",
    }
}
