use proptest::prelude::*;

use super::*;

/// Enough addresses for the spans to outgrow the array.
const ADDRESSES: u64 = 300;

fn is_joined(spans: Spans<'_, u8>) -> bool {
    spans.is_sorted_by(|left, right| left.end < right.start || left.value != right.value)
}

proptest! {
    #[test]
    fn a_map_agrees_with_a_value_for_every_address(
        steps in prop::collection::vec(
            (0..ADDRESSES, prop_oneof![20 => 1..6u64, 1 => 1..ADDRESSES], 0..3u8, 0..16),
            1..200,
        )
    ) {
        let mut map = RangeMap::<u8>::default();
        let mut model = [0u8; 2 * ADDRESSES as usize];
        for (start, len, add, then) in steps {
            let range = start..start + len;
            let mut changed = Vec::new();
            map.update_with_ranges(&range, |part, value| {
                changed.extend(part.map(|address| (address, *value)));
                *value = (*value + add) % 3;
            });
            changed.sort_unstable();
            prop_assert!(changed.into_iter().eq(range.clone().map(|address| (address, model[address as usize]))));
            for address in range.clone() {
                model[address as usize] = (model[address as usize] + add) % 3;
            }
            let near = start.saturating_sub(5)..range.end;
            match then {
                0 => {
                    map.compact(|_| (), |left, right| left == right);
                    prop_assert!(map.spans().all(|span| span.value != 0) && is_joined(map.spans()));
                }
                1 => {
                    map.join_around(&near);
                    prop_assert!(is_joined(map.overlapping(&(near.start.saturating_sub(1)..near.end + 1))));
                }
                2 => {
                    map.clear(&near);
                    model[near.start as usize..near.end as usize].fill(0);
                    prop_assert!(map.overlapping(&near).next().is_none());
                }
                _ => {}
            }
            let mut seen = Vec::new();
            map.visit(&(1..2 * ADDRESSES), |part, value| seen.extend(part.map(|_| value.copied().unwrap_or(0))));
            prop_assert_eq!(&seen[..], &model[1..]);
            prop_assert!(map.spans().is_sorted_by(|left, right| left.end <= right.start));
            prop_assert_eq!(map.spans().count(), map.len());
            let expected: Vec<_> = map.spans().filter(|span| span.start < range.end && start < span.end).collect();
            prop_assert!(map.overlapping(&range).eq(expected.iter().copied()));
            prop_assert_eq!(map.overlapping(&range).has_more_than(2), expected.len() > 2);
        }
    }
}
