//! Small histories, each with a twin that differs in one answer, so that every checker is seen
//! both to accept and to reject.

use std::time::Duration;

use nearby_proto::model::{Condition, Consistency, Expiry, Outcome, Outcome::*};

use super::{Breach, check};
use crate::{history::*, spot::Spot};

const FLEET: Collection = Collection {
    kind: Kind::Steady,
    round: 0,
};

/// The spot about `km` north of the origin.
fn at(km: u32) -> Spot {
    Spot::near(f64::from(km) / 111.195, 0.0)
}

fn seen(km: u32) -> Seen {
    Seen {
        spot: at(km),
        tag: None,
    }
}

fn put(id: u32, km: u32) -> Write {
    Write::new(FLEET.key(id), Change::put(at(km)))
}

fn put_with(km: u32, tag: Option<Tag>, expiry: Expiry) -> Write {
    let change = Change::Put {
        spot: at(km),
        tag,
        expiry,
        condition: Condition::Always,
    };
    Write::new(FLEET.key(0), change)
}

fn done(write: Write, outcome: Outcome, was_km: Option<u32>) -> Op {
    Op::Write(write, Answer::Ok(Reply::Written(outcome, was_km.map(at))))
}

fn created(id: u32, km: u32) -> Op {
    done(put(id, km), Created, None)
}

fn moved(from_km: u32, to_km: u32) -> Op {
    done(put(0, to_km), Updated, Some(from_km))
}

fn unknown(write: Write) -> Op {
    Op::Write(write, Answer::Unknown("timed out".into()))
}

fn get(km: Option<u32>) -> Op {
    Op::Get(FLEET.key(0), Consistency::Lease, Answer::Ok(km.map(seen)))
}

fn within(km: u32) -> Search {
    Search::new(Circle {
        collection: FLEET,
        centre: at(0),
        radius_m: f64::from(km) * 1000.0,
    })
}

fn listed(search: Search, hits: &[(u32, u32)]) -> Op {
    let listing = Listing {
        hits: hits.iter().map(|(id, km)| (*id, seen(*km))).collect(),
        has_gaps: false,
    };
    Op::Search(search, Answer::Ok(listing))
}

fn records(timed: impl IntoIterator<Item = (u64, u64, Op)>) -> Vec<Record> {
    let record = |(began, ended, op)| Record {
        via: Via::Sdk,
        began: Duration::from_secs(began),
        ended: Duration::from_secs(ended),
        op,
    };
    timed.into_iter().map(record).collect()
}

fn judge(timed: impl IntoIterator<Item = (u64, u64, Op)>) -> Option<Breach> {
    check(&records(timed)).first().map(|found| found.breach)
}

/// Judges operations that run one after another, two seconds apart.
fn in_turn(ops: impl IntoIterator<Item = Op>) -> Option<Breach> {
    judge(
        (0..)
            .zip(ops)
            .map(|(turn, op)| (2 * turn, 2 * turn + 1, op)),
    )
}

const NO_ORDER: Option<Breach> = Some(Breach::NotLinearizable);

#[test]
fn an_acknowledged_write_is_not_lost() {
    let then = |last| in_turn([created(0, 1), moved(1, 2), last]);
    assert_eq!(then(get(Some(2))), None);
    assert_eq!(then(get(Some(1))), NO_ORDER);
    assert_eq!(then(get(None)), NO_ORDER);
    assert_eq!(then(moved(1, 3)), NO_ORDER);
}

#[test]
fn reads_during_a_write_do_not_go_back() {
    let reads = |first, second| {
        judge([
            (0, 1, created(0, 1)),
            (2, 9, moved(1, 2)),
            (3, 4, listed(within(9), &[(0, first)])),
            (5, 6, get(Some(second))),
        ])
    };
    assert_eq!(reads(1, 2), None);
    assert_eq!(reads(2, 1), NO_ORDER);
}

#[test]
fn a_search_may_miss_a_move_only_until_a_get_or_its_answer_has_shown_it() {
    let after = |witness, answered| {
        judge([
            (0, 1, created(0, 20)),
            (2, answered, moved(20, 1)),
            (3, 4, witness),
            (6, 7, listed(within(9), &[])),
        ])
    };
    let search = || listed(within(30), &[(0, 1)]);
    assert_eq!(after(search(), 9), None);
    assert_eq!(after(search(), 5), Some(Breach::Gap));
    assert_eq!(after(get(Some(1)), 9), Some(Breach::Gap));
}

#[test]
fn a_stale_read_may_be_old_but_not_invented() {
    let stale = |km| Op::Get(FLEET.key(0), Consistency::Stale, Answer::Ok(Some(seen(km))));
    let then = |km| in_turn([created(0, 1), moved(1, 2), stale(km)]);
    assert_eq!(then(1), None);
    assert_eq!(then(3), Some(Breach::Phantom));
}

#[test]
fn an_unknown_write_takes_effect_at_any_time_but_once() {
    let start = [(0, 1, created(0, 1)), (2, 3, unknown(put(0, 2)))];
    let then = |first, second| {
        let reads = [(500, 501, get(Some(first))), (900, 901, get(Some(second)))];
        judge(start.clone().into_iter().chain(reads))
    };
    assert_eq!(then(1, 1), None);
    assert_eq!(then(1, 2), None);
    assert_eq!(then(2, 1), NO_ORDER);
    let undone = [unknown(put(0, 1)), moved(1, 2), get(Some(1))];
    assert_eq!(in_turn(undone), NO_ORDER);
}

#[test]
fn a_refused_write_never_appears() {
    let refused = Op::Write(put(0, 1), Answer::Refused("no leader".into()));
    assert_eq!(in_turn([refused.clone(), get(None)]), None);
    assert_eq!(in_turn([refused, get(Some(1))]), Some(Breach::Phantom));
}

#[test]
fn a_search_has_no_ghosts_doubles_or_gaps() {
    let delete = done(Write::new(FLEET.key(1), Change::Delete), Deleted, Some(3));
    let found = |hits: &[_]| {
        judge([
            (0, 1, created(0, 1)),
            (0, 1, created(1, 3)),
            (2, 3, delete.clone()),
            (4, 7, moved(1, 2)),
            (5, 6, listed(within(9), hits)),
        ])
    };
    assert_eq!(found(&[(0, 1)]), None);
    assert_eq!(found(&[(0, 2)]), None);
    assert_eq!(found(&[(0, 2), (1, 3)]), NO_ORDER);
    assert_eq!(found(&[(0, 1), (0, 2)]), Some(Breach::Double));
    assert_eq!(found(&[]), Some(Breach::Gap));
}

#[test]
fn a_search_keeps_to_its_order_circle_and_limit() {
    let found = |km, limit, hits: &[_]| {
        let search = Search {
            limit,
            ..within(km)
        };
        in_turn([created(0, 1), created(1, 3), listed(search, hits)])
    };
    let inexact = Some(Breach::Inexact);
    assert_eq!(found(2, None, &[(0, 1)]), None);
    assert_eq!(found(9, Some(1), &[(0, 1)]), None);
    assert_eq!(found(9, Some(1), &[(1, 3)]), Some(Breach::Gap));
    assert_eq!(found(9, Some(2), &[(0, 1)]), Some(Breach::Gap));
    assert_eq!(found(9, Some(1), &[(0, 1), (1, 3)]), inexact);
    assert_eq!(found(9, None, &[(1, 3), (0, 1)]), inexact);
    assert_eq!(found(2, None, &[(0, 1), (1, 3)]), inexact);
}

#[test]
fn a_filter_sees_the_attributes_that_a_move_kept() {
    let odd = Search {
        odd_only: true,
        ..within(9)
    };
    let left_out = |tag| {
        let tagged = done(put_with(1, Some(Tag(tag)), Expiry::Keep), Created, None);
        in_turn([tagged, moved(1, 2), listed(odd, &[])])
    };
    assert_eq!(left_out(2), None);
    assert_eq!(left_out(3), Some(Breach::Gap));
}

#[test]
fn an_object_expires_neither_early_nor_late() {
    let found = |second, km| {
        let put = done(put_with(1, None, Expiry::AfterMs(10_000)), Created, None);
        judge([(0, 1, put), (second, second, get(km))])
    };
    assert_eq!(found(10, Some(1)), None);
    assert_eq!(found(10, None), None);
    assert_eq!(found(9, None), NO_ORDER);
    assert_eq!(found(12, Some(1)), NO_ORDER);
}

#[test]
fn a_count_lies_between_what_must_and_what_may_match() {
    let counted = |count| {
        judge([
            (0, 1, created(0, 1)),
            (0, 1, created(1, 2)),
            (0, 1, created(2, 3)),
            (2, 3, done(put(2, 30), Updated, Some(3))),
            (4, 7, moved(1, 20)),
            (5, 6, Op::Count(within(9).circle, Answer::Ok(count))),
        ])
    };
    let wrong = Some(Breach::WrongCount);
    assert_eq!([0, 1, 2, 3].map(counted), [wrong, None, None, wrong]);
}

#[test]
fn a_request_id_takes_effect_once() {
    let named = |km| Write {
        request_id: Some(7),
        ..put(0, km)
    };
    let first = done(named(1), Created, None);
    let then = |repeat, km| {
        let ops = [unknown(named(1)), first.clone(), moved(1, 2), repeat];
        in_turn(ops.into_iter().chain([get(Some(km))]))
    };
    let repeat = Some(Breach::Repeat);
    assert_eq!(then(first.clone(), 2), None);
    assert_eq!(then(first.clone(), 1), NO_ORDER);
    assert_eq!(then(done(named(1), Updated, Some(2)), 1), repeat);
    assert_eq!(then(done(named(3), Created, None), 2), repeat);
    let conflict = |km| Op::Write(named(km), Answer::Ok(Reply::Conflict));
    assert_eq!(then(conflict(3), 2), None);
    assert_eq!(then(conflict(1), 2), repeat);
}

#[test]
fn an_older_observation_is_ignored_even_after_a_delete() {
    let observed = |km, at_ms| Write {
        observed_at_ms: Some(at_ms),
        ..put(0, km)
    };
    let replay = |outcome| {
        in_turn([
            done(observed(1, 200), Created, None),
            done(Write::new(FLEET.key(0), Change::Delete), Deleted, Some(1)),
            done(observed(2, 100), outcome, None),
        ])
    };
    assert_eq!(replay(Outdated), None);
    assert_eq!(replay(Created), NO_ORDER);
}

#[test]
fn a_long_history_is_cut_down_to_the_operations_that_show_the_fault() {
    let mut ops = vec![created(0, 0)];
    for km in 1..200 {
        ops.extend([
            moved(km - 1, km),
            get(Some(if km == 120 { 50 } else { km })),
        ]);
    }
    let history = records(
        (0..)
            .zip(ops)
            .map(|(turn, op)| (2 * turn, 2 * turn + 1, op)),
    );
    let evidence = &check(&history)[0].evidence;
    assert!(evidence.len() <= 6, "{evidence:#?}");
    assert_eq!(evidence.first(), Some(&history[99].describe(None)));
    assert_eq!(evidence.last(), Some(&history[240].describe(None)));
}
